//! What a stack allocates: what a container says, or else what the pointer that gets it points to.

use std::ops::ControlFlow::{self, Break, Continue};

use hmtt_protocol::event::{Elements, TypeIndex};
use iced_x86::Register;

use super::containers::{Role, is_plumbing};
use super::flow::{Fate, Place};
use super::function::Function;
use super::instructions::{is_call, shift};
use super::program::Program;

/// They return the start of the new object.
const ALLOCATORS: [&str; 24] = [
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "aligned_alloc",
    "memalign",
    "valloc",
    "pvalloc",
    "mmap",
    "mmap64",
    "mremap",
    NEW,
    NEW_ARRAY,
    OUT_PARAMETER,
    "xmalloc",
    "xcalloc",
    "xrealloc",
    "g_malloc",
    "g_malloc0",
    "g_malloc_n",
    "g_malloc0_n",
    "g_realloc",
    "__rustc::__rust_alloc",
    "__rustc::__rust_alloc_zeroed",
];
const NEW: &str = "operator new";
const NEW_ARRAY: &str = "operator new[]";
const OUT_PARAMETER: &str = "posix_memalign";
/// `new[]` may keep the count in so many bytes before the elements.
const COOKIES: [i64; 4] = [8, 16, 32, 64];

/// Whether a frame without debug information is one that hands the object on as it is.
pub fn is_allocator(function: &str) -> bool {
    let name = function.split('(').next().unwrap_or_default();
    ALLOCATORS.contains(&name) || is_plumbing(function)
}

/// What the frames so far have shown.
#[derive(Clone, Copy, Default)]
pub struct Search {
    /// The last one returns the address of this byte of the object.
    returned: Option<i64>,
    /// A container's word, which one further out may correct.
    pub found: Option<Elements>,
    is_past_containers: bool,
}

/// What one frame says: the answer, or that the next must be asked.
pub type Caller = ControlFlow<Option<Elements>>;

impl Program {
    /// Takes in the stack's next frame, whose call has this byte of the file. `None` if the debug
    /// information does not cover it.
    pub fn caller(&mut self, offset: u64, search: &mut Search) -> Option<Caller> {
        let (function, position) = self.instruction_at(offset)?;
        let call = Some(&function.instructions[position]).filter(|it| is_call(it))?;
        for inlined in function.calls_at(call.ip()) {
            let role = if search.is_past_containers { Role::Other } else { self.role(inlined) };
            match (role, search.found) {
                (Role::Plumbing, _) => {}
                (Role::Array(None) | Role::Single(None), _) => return Some(Break(search.found)),
                // The compiler keeps one copy of the code for all types of a size, under any of their names.
                (Role::Array(Some(element)), Some(inner))
                    if self.size(element) == self.size(inner.element) =>
                {
                    search.found = Some(Elements { element, ..inner });
                }
                (_, Some(_)) => return Some(Break(search.found)),
                (Role::Array(Some(element)), None) => {
                    search.found = declared(element, true, search)
                }
                (Role::Single(Some(element)), None) => {
                    return Some(Break(declared(element, false, search)));
                }
                (Role::Other, None) => search.is_past_containers = true,
            }
        }
        Some(if search.is_past_containers {
            self.follow_call(&function, position, search)
        } else {
            Continue(())
        })
    }

    fn size(&self, index: TypeIndex) -> u64 {
        self.table.get(index).size
    }

    fn follow_call(&mut self, function: &Function, call: usize, search: &mut Search) -> Caller {
        let callee = self.callee(&function.instructions[call]).unwrap_or_default();
        let Some(offset) = search.returned.take().or(ALLOCATORS.contains(&&*callee).then_some(0))
        else {
            return Break(None);
        };
        let place = match callee == OUT_PARAMETER {
            true => {
                first_argument(function, call).map(|(base, distance)| Place::Memory(base, distance))
            }
            false => Some(Place::Register(Register::RAX)),
        };
        let Some(place) = place else { return Break(None) };
        let Fate { mut targets, returned } = self.follow(function, call, (place, offset));
        if let Place::Memory(base, distance) = place {
            targets.extend(self.stored(function, call, (base, distance), 0).map(|it| (it, offset)));
        }
        let own = function.calls_at(function.instructions[call].ip()).last();
        let result = own.and_then(|own| self.type_of(own)).and_then(|it| self.target((it, 0)));
        targets.extend(result.zip(returned));

        // A pointer to bytes says nothing, and one to a base class or a first member not all.
        let is_start = |at: i64| {
            at == offset || callee == NEW_ARRAY && COOKIES.contains(&at.wrapping_sub(offset))
        };
        let starts = targets.iter().filter(|&&(index, at)| self.size(index) > 1 && is_start(at));
        let weight = |&&(index, at): &&(TypeIndex, i64)| {
            (self.table.has_members(index), self.size(index), at.wrapping_neg())
        };
        let Some(&(element, start)) = starts.max_by_key(weight) else {
            // A wrapper, such as an `operator new` of the program's own.
            *search = Search { returned, ..Search::default() };
            return if returned.is_some() { Continue(()) } else { Break(None) };
        };
        let size = self.size(element) as i64;
        let is_header = first_argument(function, call)
            .is_some_and(|(_, more)| more == size && callee == "malloc")
            || targets.iter().any(|&(other, at)| {
                at == start.wrapping_add(size) && self.size(other) != size as u64
            });
        let may_repeat = callee != NEW && !is_header;
        Break(start.try_into().ok().map(|start| Elements {
            element,
            start,
            may_repeat,
            is_inferred: true,
        }))
    }
}

fn declared(element: TypeIndex, may_repeat: bool, search: &Search) -> Option<Elements> {
    let start = search.returned.unwrap_or(0).try_into().ok()?;
    Some(Elements { element, start, may_repeat, is_inferred: false })
}

/// As a register and what was added to it last.
fn first_argument(function: &Function, call: usize) -> Option<(Register, i64)> {
    let (mut position, mut sum) = (call, None);
    let mut register = Register::RDI;
    while let Some(writer) = function.last_writer(position, register)
        && let Some((_, from, more)) = shift(&function.instructions[writer])
    {
        (position, register, sum) = (writer, from, Some((from, more)));
        if more != 0 || from == Register::RSP {
            break;
        }
    }
    sum
}
