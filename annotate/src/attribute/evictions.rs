//! The rule for a write-back.

use super::judge::{Judge, MAX_CANDIDATES, Verdict};
use super::last_store::LastStore;
use super::owner::{Class, Made, ObjectSource, Pages};
use crate::compile::MappedPage;
use crate::lines::Line;
use crate::replay::{FormerUse, Next, State};

impl Judge<'_> {
    /// The line may be dirty from a holder that can write, from a former owner, or from the kernel's
    /// preparing the frame. With none of these, it is the kernel's doing in a holder's page.
    ///
    /// The time of the last store rules out those that had left by then, or were yet to come.
    pub fn eviction(&mut self) -> Verdict {
        let State { frames, activity, areas, .. } = self.state;
        let (line, store) = (Line::at(self.record.word), self.last_store);
        let all_former = frames.former_owners(self.frame);
        if all_former.is_some_and(|all| all.forgotten.contains(line)) {
            return Verdict::UNKNOWN;
        }
        let former = all_former.into_iter().flat_map(|all| &all.known);
        let former =
            former.filter(|it| it.dirty.contains(line) && !LastStore::is_after(store, it.until));
        let writers = self.holders().filter(|holder| areas.may_write(holder));
        let writers: Pages = writers.map(|holder| holder.page).collect();
        let mut pages = writers.clone();
        let mut is_before_next = false;
        // The oldest comes last. A process has an anonymous frame at one address at a time.
        for owner in former.clone().rev() {
            if LastStore::is_before(store, owner.until) {
                is_before_next = true;
                pages.retain(|page| page.process != owner.page.process || page.is_file());
            }
            if !pages.iter().any(|page| page.is_same_page(owner.page)) {
                pages.push(owner.page);
            }
        }
        LastStore::narrow(store, &mut pages);
        let is_present = |page: &MappedPage| writers.iter().any(|it| it.is_same_page(*page));
        let mut present = pages.iter().filter(|page| is_present(page)).count();
        let made_by =
            |page: &MappedPage| match former.clone().find(|it| it.page.is_same_page(*page)) {
                Some(owner) if !is_present(page) => Made::Otherwise(owner.thread),
                _ => self.made(*page),
            };
        let made = pages
            .iter()
            .map(made_by)
            .reduce(|one, other| if one == other { one } else { Made::Otherwise(None) });
        let former_use = self.former_use();
        is_before_next |= LastStore::is_before(store, former_use.map(|it| it.until));
        let may_be_kernels = former_use.is_some();
        let mut may_be_preparation = false;
        match (self.next_owner().filter(|_| !is_before_next), frames.next(self.frame)) {
            (None, Some(Next::Perhaps(next)))
                if pages.is_empty() && !may_be_kernels && self.is_free() =>
            {
                return self.preparation(next);
            }
            (Some(next), _) if pages.is_empty() && !may_be_kernels => {
                return self.preparation(next);
            }
            (Some(next), _) if !pages.iter().any(|page| page.is_same_page(next)) => {
                pages.push(next);
                may_be_preparation = true;
            }
            _ => {}
        }
        let is_file = self.holders().next().is_some_and(|holder| holder.page.is_file());
        if pages.is_empty() && !is_file {
            pages.extend(self.holders().map(|holder| holder.page));
            present = pages.len();
        }
        let Some(&first) = pages.first() else { return self.unowned(is_file) };
        // A process whose events are missing may have got the frame meanwhile.
        let is_cut_short = self.holders().count() > MAX_CANDIDATES;
        if is_cut_short || (present == 0 || is_file) && !activity.is_complete() {
            return Verdict::UNKNOWN;
        }
        let mut verdict = self.among(
            pages,
            !may_be_kernels || present > 0,
            made.unwrap_or_else(|| self.made(first)),
        );
        if verdict.owner.class == Class::Ambiguous && may_be_preparation {
            verdict.owner.objects = ObjectSource::Nowhere;
            verdict.owner.mapping = None;
        } else if verdict.owner.class == Class::Attributed {
            verdict.owner.objects = match present {
                _ if may_be_preparation => ObjectSource::Candidates,
                0 => ObjectSource::FormerPage,
                1 => ObjectSource::Page,
                _ => ObjectSource::Candidates,
            };
        }
        verdict
    }

    /// What the kernel had the frame for, if this is a write-back that may be of then.
    pub fn former_use(&self) -> Option<FormerUse> {
        let former = self.state.frames.former_owners(self.frame)?.kernel?;
        let is_dirty = self.is_eviction() && former.dirty.contains(Line::at(self.record.word));
        (is_dirty && !LastStore::is_after(self.last_store, Some(former.until))).then_some(former)
    }
}
