//! Whose work a CPU does, by what its task has entered.

use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Task {
    /// A thread of the daemon, or the idle task while another waits in hidden work.
    pub is_hidden_whole: bool,
    /// From a block of the shim up to the next one of the program, so with all that the kernel does between.
    in_shim: bool,
    /// In a hidden function of the kernel: the stack pointer after its return.
    returns_with: Option<u64>,
    /// How many regions are open, from the outermost selected one on.
    pub regions: u32,
}

impl Task {
    #[inline(always)]
    pub fn is_hidden(&self) -> bool {
        self.is_hidden_whole || self.is_in_hidden_work()
    }

    fn is_in_hidden_work(&self) -> bool {
        self.in_shim || self.returns_with.is_some()
    }

    pub fn enter_shim(&mut self) {
        self.in_shim = true;
    }

    /// At its first instruction, when the return address is on top of the stack.
    pub fn enter_hidden_function(&mut self, stack_pointer: u64) {
        self.returns_with.get_or_insert(stack_pointer + 8);
    }

    #[inline(always)]
    pub fn enter_kernel_block(&mut self, stack_pointer: u64) {
        self.returns_with.take_if(|expected| *expected == stack_pointer);
    }

    pub fn leave_hidden_work(&mut self) {
        (self.in_shim, self.returns_with) = (false, None);
    }
}

/// Those that are on no CPU, by their address in the kernel. Most have nothing to remember.
#[derive(Default)]
pub struct Sleepers {
    tasks: FxHashMap<u64, Task>,
    in_hidden_work: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Tracer,
    Idle,
    KernelThread,
    Program,
}

impl Sleepers {
    /// Then a guest that is idle waits for the daemon or the host, which takes a real program no time.
    pub fn any_in_hidden_work(&self) -> bool {
        self.in_hidden_work > 0
    }

    /// Puts `running` to sleep as `last`, and wakes `next` in its place.
    pub fn switch(&mut self, running: &mut Task, last: u64, (next, kind): (u64, Kind)) {
        let leaving = Task { is_hidden_whole: false, ..*running };
        if leaving != Task::default() {
            self.in_hidden_work += usize::from(leaving.is_in_hidden_work());
            let stale = self.tasks.insert(last, leaving);
            self.in_hidden_work -= usize::from(stale.is_some_and(|it| it.is_in_hidden_work()));
        }
        *running = self.tasks.remove(&next).unwrap_or_default();
        self.in_hidden_work -= usize::from(running.is_in_hidden_work());
        running.is_hidden_whole =
            kind == Kind::Tracer || kind == Kind::Idle && self.any_in_hidden_work();
    }

    /// For when blocks are no longer seen, and so no return would be.
    pub fn leave_hidden_work(&mut self) {
        self.tasks.values_mut().for_each(Task::leave_hidden_work);
        self.in_hidden_work = 0;
    }
}
