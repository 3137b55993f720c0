//! What the guest, the virtual card's plugin, the host and the scorer agree on.
//!
//! Nothing comes in or goes out: these are layouts and addresses. One build of `hmtt` is all of those
//! parties, so any of it may change, except for the words of a [`Truth`] and its legend, which captures store.

mod allocator;
mod detail;
mod doorbell;
mod facts;
mod legend;
mod memory;
mod message;
mod selection;
mod truth;

pub use allocator::{HeapCall, HeapFunction};
pub use detail::Origin;
pub use doorbell::Doorbell;
pub use facts::{GuestFacts, KernelLayout, Landmark, Milestone};
pub use legend::Definition;
pub use memory::{FACTS, HIGH_MEMORY_START, LOW_MEMORY, THREAD_WINDOW, WINDOW};
pub use message::{MOST_STALL_NS, Message, UPPER_SHIFT, USES_AN_ENTRY};
pub use selection::Selection;
pub use truth::{Cause, HeapObject, Memory, TRUTH_FILE, Truth};
