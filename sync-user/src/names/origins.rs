//! Carries each stack's modules from the daemon to the sink. An event cannot: it is made to be stored.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use hmtt_protocol::event::{Body, Event, ProgramEvent, StackId};
use rustc_hash::FxHashMap;

use super::Module;

/// The module of each frame.
pub type Origins = Vec<Option<Arc<Module>>>;

fn under_way() -> MutexGuard<'static, FxHashMap<StackId, Origins>> {
    static STACKS: LazyLock<Mutex<FxHashMap<StackId, Origins>>> = LazyLock::new(Mutex::default);
    STACKS.lock().expect("no holder panics")
}

/// Holds the modules until a sink has taken them.
pub fn attach(stack: StackId, origins: Origins) {
    if origins.iter().any(Option::is_some) {
        under_way().insert(stack, origins);
    }
}

/// Those of the stacks that `events` define.
pub fn take(events: &[Event]) -> impl Iterator<Item = (StackId, Origins)> {
    events.iter().filter_map(|event| match &event.body {
        Body::Program(ProgramEvent::Stack { stack, .. }) => under_way().remove_entry(stack),
        _ => None,
    })
}
