//! The rules for a frame that no process has.

use hmtt_protocol::Op;

use super::judge::{Judge, Lasts, Verdict};
use super::owner::{Class, Made, Owner};
use crate::compile::{KernelUse, NamedUse};
use crate::lines::Line;
use crate::names::{Source, kernel};
use crate::replay::{FormerOwner, Next};

/// The kernel has copied a page within so long of taking it away.
const MOVING_MS: u32 = 2;

impl Judge<'_> {
    /// The kernel still reads a page that it has unmapped, to move it or to swap it out.
    pub fn read_of_free_frame(&mut self) -> Verdict {
        let (frames, line) = (&self.state.frames, Line::at(self.record.word));
        // Otherwise the kernel may have taken the frame for itself.
        let sees_kernel = self.names.session().is_some_and(|it| it.has_kernel_frames);
        let former = frames.former_owners(self.frame).filter(|_| sees_kernel);
        let now = self.state.milliseconds(self.record.cycle);
        // The pages of a process that ends are taken away too.
        let is_moving = |it: &FormerOwner| {
            it.taken_away.is_some_and(|then| now <= then + MOVING_MS)
                && self.state.areas.has_process(it.page.process)
        };
        // A line may be written back before it is copied.
        let may_be_meant = |it: &&FormerOwner| it.dirty.contains(line) || is_moving(it);
        let last = former.and_then(|all| all.known.iter().rfind(may_be_meant));
        let verdict = self.unowned(false);
        let last = last.filter(|it| verdict.owner.class == Class::Kernel && !it.page.is_file());
        let is_moved = last.is_some_and(is_moving);
        match (frames.next(self.frame), last) {
            _ if frames.purposes.contains_key(&self.frame) => verdict,
            (Some(Next::Perhaps(next)), _) if !is_moved => self.preparation(next),
            (None | Some(Next::Perhaps(_)), Some(last)) => {
                self.among([last.page].into_iter().collect(), is_moved, Made::Otherwise(None))
            }
            _ => verdict,
        }
    }

    /// No known process can have made the access. It is the kernel's, if no other process can have.
    pub fn unowned(&self, is_file: bool) -> Verdict {
        let (verdict, activity) = (self.kernel(is_file), &self.state.activity);
        let has_own_use = self.state.frames.purposes.contains_key(&self.frame);
        let may_be_a_process = (verdict.owner.mapping == Some(kernel::PAGE_CACHE) || !has_own_use)
            && match self.is_eviction() {
                true => !activity.knows_all_owners(),
                false => activity.may_run_unfollowed() || activity.may_run_unlisted(None),
            };
        // Whether a holder of a file's page counts depends on who runs.
        let lasts = if is_file { Lasts::UntilSwitch } else { Lasts::WhileUnowned };
        Verdict { lasts, ..if may_be_a_process { Verdict::UNKNOWN } else { verdict } }
    }

    /// The frame's use is the present one, or else the one that may have left the line dirty, or else the next.
    pub fn kernel(&self, is_file: bool) -> Verdict {
        let frames = &self.state.frames;
        let former = self.former_use().map(|it| it.named);
        let named = match (frames.purposes.get(&self.frame), frames.next(self.frame)) {
            (Some(KernelUse::Tracer), _) => {
                return Verdict::without_page(Owner { class: Class::Tracer, ..Owner::UNKNOWN });
            }
            (Some(&(KernelUse::Fixed(named) | KernelUse::Taken(named))), _) => Some(named),
            (None, Some(Next::Kernel(next))) => former.or(Some(next)),
            (None, _) => former,
        };
        let NamedUse { kind, name } = match named {
            Some(named) if !is_file || named.kind == kernel::PAGE_CACHE => named,
            _ => NamedUse::of(if is_file { kernel::PAGE_CACHE } else { kernel::OTHER }),
        };
        let is_walk = kind == kernel::TABLES && self.record.op() == Op::Read;
        Verdict::without_page(Owner {
            class: Class::Kernel,
            source: if is_walk { Source::PageWalk } else { Source::Cpu },
            mapping: Some(kind),
            kernel_name: Some(name),
            has_variables: self.names.kernel_variables.lie_in(self.frame),
            ..Owner::UNKNOWN
        })
    }
}
