//! When accesses are recorded, and when the card follows the guest at all. Times are the guest's.

use hmtt_vm_abi::Selection;

/// The card follows the guest for this long after it has recorded, since translating all code twice more
/// costs about as much. So a short pause leaves the caches warm.
const GRACE_NS: u64 = 50_000_000;
/// And for this long before `--skip` ends. A guest that is not followed is seen only at its timer's ticks.
const LEAD_NS: u64 = 12_000_000;
const NEVER: u64 = u64::MAX;

pub struct Attention {
    selection: Selection,
    /// From which the selection's times count.
    origin: Option<u64>,
    threads_in_region: u64,
    was_wanted: bool,
    follows_until: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Verdict {
    pub records: bool,
    pub follows: bool,
    /// Unless something happens before.
    pub holds_until: u64,
}

impl Attention {
    pub fn new(selection: Selection) -> Self {
        Self { selection, origin: None, threads_in_region: 0, was_wanted: false, follows_until: 0 }
    }

    pub fn skips_the_start(&self) -> bool {
        self.selection.region.is_some() || self.selection.skip_ns > LEAD_NS
    }

    pub fn selects(&self, region: u64) -> bool {
        self.selection.region == Some(region)
    }

    pub fn start_program(&mut self, now: u64) {
        if self.selection.region.is_none() {
            self.origin.get_or_insert(now);
        }
    }

    pub fn enter_region(&mut self, now: u64) {
        self.threads_in_region += 1;
        self.origin.get_or_insert(now);
    }

    pub fn leave_region(&mut self) {
        self.threads_in_region -= 1;
    }

    /// `is_allowed` says that the program runs, and has not paused the card.
    pub fn judge(&mut self, now: u64, is_allowed: bool) -> Verdict {
        let Selection { region, skip_ns, length_ns } = self.selection;
        let start = self.origin.map_or(NEVER, |origin| origin.saturating_add(skip_ns));
        let (lead, end) =
            (start.saturating_sub(LEAD_NS), start.saturating_add(length_ns.unwrap_or(NEVER)));
        let is_open = is_allowed && (region.is_none() || self.threads_in_region > 0);
        let is_wanted = is_open && (lead..end).contains(&now);
        if std::mem::replace(&mut self.was_wanted, is_wanted) && !is_wanted {
            self.follows_until = now + GRACE_NS;
        }
        let changes = [lead, start, end, self.follows_until].into_iter().filter(|time| *time > now);
        Verdict {
            records: is_wanted && now >= start,
            follows: is_wanted || now < self.follows_until,
            holds_until: changes.min().unwrap_or(NEVER),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Each time at which something changes, in milliseconds, with whether it records and follows then.
    fn course(attention: &mut Attention, mut now: u64) -> Vec<(u64, bool, bool)> {
        let mut course = Vec::new();
        while now < 10_000 * MS {
            let Verdict { records, follows, holds_until } = attention.judge(now, true);
            course.push((now / MS, records, follows));
            now = holds_until;
        }
        course
    }

    #[test]
    fn the_card_follows_from_a_little_before_a_stretch_to_a_little_after() {
        let selection = Selection { region: None, skip_ns: 100 * MS, length_ns: Some(20 * MS) };
        let mut attention = Attention::new(selection);
        attention.start_program(1000 * MS);
        let expected = [
            (1000, false, false),
            (1088, false, true),
            (1100, true, true),
            (1120, false, true),
            (1170, false, false),
        ];
        assert_eq!(course(&mut attention, 1000 * MS), expected);
    }

    #[test]
    fn times_count_from_a_region_which_lasts_until_its_last_thread_has_left() {
        let selection = Selection { region: Some(7), skip_ns: 0, length_ns: Some(500 * MS) };
        let mut attention = Attention::new(selection);
        attention.start_program(0);
        assert_eq!(course(&mut attention, 0), [(0, false, false)]);
        (0..2).for_each(|_| attention.enter_region(1000 * MS));
        attention.leave_region();
        assert!(attention.judge(1499 * MS, true).records);
        assert!(!attention.judge(1499 * MS, false).records);
        assert!(!attention.judge(1500 * MS, true).records);
        attention.leave_region();
        assert!(!attention.judge(1400 * MS, true).records);
    }
}
