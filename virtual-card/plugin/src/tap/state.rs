//! What the plugin interface has no call for in all versions: a CPU's registers, and ending its turn.

use std::ffi::{CStr, c_int, c_void};

/// The address of a CPU's `CPUX86State`, which translated code keeps in `rbp`. In every QEMU, that
/// begins with the general registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct State(*mut u64);

pub const RAX: u8 = 0;
pub const RCX: u8 = 1;
pub const RDX: u8 = 2;
pub const RBX: u8 = 3;
pub const RSP: u8 = 4;
pub const RSI: u8 = 6;
pub const RDI: u8 = 7;
/// The instruction pointer follows them, and a QEMU has 16 or 32.
pub const AFTER_REGISTERS: [u8; 2] = [16, 32];

impl State {
    /// # Safety
    /// `rbp` must be what translated code had there. Only callbacks may use the result.
    pub unsafe fn from_rbp(rbp: usize) -> Self {
        Self(rbp as *mut u64)
    }

    /// Where `rdtsc` puts the lower and the upper half.
    pub fn clock_registers(self) -> [u64; 2] {
        [RAX, RDX].map(|it| self.read(it))
    }

    pub fn read(self, register: u8) -> u64 {
        // SAFETY: the state is far longer than 256 words, and lasts as long as QEMU. While a callback
        // runs, no CPU does.
        unsafe { self.0.add(register.into()).read() }
    }

    /// Translated code sees it only if it has not loaded the register since its last call of a helper.
    pub fn write(self, register: u8, value: u64) {
        // SAFETY: as above, and a general register may hold any value.
        unsafe { self.0.add(usize::from(register) % 16).write(value) }
    }
}

/// Two of QEMU's own functions. A QEMU that is built with modules, as distributions do, exports them.
#[derive(Clone, Copy)]
pub struct TurnEnder {
    get_cpu: extern "C" fn(c_int) -> *mut c_void,
    exit: unsafe extern "C" fn(*mut c_void),
}

impl TurnEnder {
    pub fn find() -> Option<Self> {
        let find = |name: &CStr| {
            // SAFETY: the name is a C string.
            Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
                .filter(|it| !it.is_null())
        };
        let functions = [find(c"qemu_get_cpu")?, find(c"cpu_exit")?];
        // SAFETY: these are their signatures in every QEMU.
        unsafe {
            let get_cpu = std::mem::transmute::<*mut c_void, extern "C" fn(c_int) -> *mut c_void>(
                functions[0],
            );
            let exit =
                std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*mut c_void)>(functions[1]);
            Some(Self { get_cpu, exit })
        }
    }

    /// QEMU goes on to the next CPU after this block.
    pub fn end_turn(self, cpu: u32) {
        let cpu = (self.get_cpu)(cpu as c_int);
        if !cpu.is_null() {
            // SAFETY: it is a CPU, and the call is meant for any thread at any time.
            unsafe { (self.exit)(cpu) };
        }
    }
}
