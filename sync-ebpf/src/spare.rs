//! Spares for the hooks that can be preempted.
//!
//! The kernel skips a program that is running on the same CPU, and one that has been preempted
//! counts as running. So each such hook has a second program at its point, which runs right after
//! the first and does the work if that was skipped.

use hmtt_hook_abi::Config;

use crate::shared::{self, outbox};
use crate::thread_notes::{self, Note};

/// `with_spare! { #[program(kind)] fn name(context: Context, is_spare) { … } }` defines the programs `name`
/// and `name_spare`.
macro_rules! with_spare {
    (
        $(#[doc = $doc:literal])*
        #[program($kind:ident)]
        fn $name:ident($context:ident: $type:ty, $is_spare:pat) $body:block
    ) => {
        $(#[doc = $doc])*
        #[$kind]
        pub fn $name($context: $type) -> u32 {
            let $is_spare = false;
            let () = $body;
            $crate::spare::note_run();
            0
        }

        #[$kind]
        pub fn ${concat($name, _spare)}($context: $type) -> u32 {
            if $crate::spare::is_needed() {
                let $is_spare = true;
                let () = $body;
            }
            0
        }
    };
}
pub(crate) use with_spare;

#[inline(always)]
pub fn note_run() {
    if shared::enabled(Config::SPARES) {
        thread_notes::swap(Note::HookRan, true);
    }
}

#[inline(always)]
pub fn is_needed() -> bool {
    let was_skipped = !thread_notes::swap(Note::HookRan, false);
    if was_skipped {
        shared::increment(outbox!(made_up));
    }
    was_skipped
}
