//! Says in which part of the trace the kernel read a tag, and any that are missing before it.

use super::place::{Interval, Place};
use super::spool::Spool;
use super::tag_order::{KernelTag, MAX_OVERTAKERS};
use crate::error::Result;

pub(super) struct Bounds {
    pub own: Interval,
    pub missing: Interval,
}

impl Bounds {
    /// `is_reordered` says that some tag of the trace was overtaken.
    ///
    /// Missing tags were lost in the breaks since the previous tag. Without a break they are only
    /// known to lie between the two tags. So it is too if the card reorders tags, since one may
    /// then have been read before the break that it was lost in.
    pub fn of(tags: &mut Spool<KernelTag>, index: usize, is_reordered: bool) -> Result<Self> {
        if let Some(shared) = around_loss(tags, index, is_reordered)? {
            return Ok(Self { own: shared, missing: shared });
        }
        let step = Step::to(tags, index)?;
        let own = Interval { earliest: step.tag.earliest, latest: step.tag.slot.place };
        let missing = if step.has_break && !is_reordered {
            step.tag.slot.recent_breaks
        } else {
            Interval { earliest: step.since, ..own }
        };
        Ok(Self { own, missing })
    }
}

/// From one tag to the next by number.
struct Step {
    tag: KernelTag,
    /// The previous tag was read no earlier than this.
    since: Place,
    has_break: bool,
    skips_numbers: bool,
}

impl Step {
    fn to(tags: &mut Spool<KernelTag>, index: usize) -> Result<Self> {
        let previous = if index > 0 { tags.get(index - 1)? } else { None };
        let tag = tags.get(index)?.expect("the index is that of a tag");
        Ok(Self {
            tag,
            since: previous.map_or(Place::default(), |previous| previous.earliest),
            has_break: tag.slot.breaks > previous.map_or(0, |previous| previous.slot.breaks),
            skips_numbers: previous.is_some_and(|previous| tag.number > previous.number + 1),
        })
    }
}

/// When tags change places and one of them is lost, the numbers skip a little before or after the
/// break: `4 6 (break) 7`. The tags between the skip and the break are then in other tags' slots,
/// so all of them, and the missing ones, share one interval. Returns it, if `index` is among them.
fn around_loss(
    tags: &mut Spool<KernelTag>,
    index: usize,
    is_reordered: bool,
) -> Result<Option<Interval>> {
    let reach = MAX_OVERTAKERS as usize + 1;
    let (first, last) = (index.saturating_sub(reach), (index + reach).min(tags.len() - 1));
    let mut breaks = |index| tags.get(index).map(|tag| tag.map_or(0, |tag| tag.slot.breaks));
    if breaks(last)? == if first > 0 { breaks(first - 1)? } else { 0 } {
        return Ok(None);
    }
    let (mut start, mut end, mut is_suspect) = (None, None, false);
    for near in first..=last {
        let step = Step::to(tags, near)?;
        if step.has_break || step.skips_numbers {
            start.get_or_insert((near, step.since));
            end = Some((near, step.tag.slot.place));
            is_suspect |= step.skips_numbers && (is_reordered || !step.has_break);
        }
    }
    let (Some((start, earliest)), Some((end, latest))) = (start, end) else { return Ok(None) };
    let is_among = is_suspect && start < end && (start..=end).contains(&index);
    Ok(is_among.then_some(Interval { earliest, latest }))
}
