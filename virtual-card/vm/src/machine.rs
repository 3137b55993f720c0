//! The virtual machine, as QEMU's arguments.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use hmtt_vm_abi::{FACTS, GuestFacts, LOW_MEMORY, THREAD_WINDOW, WINDOW};
use rustix::process::{Resource, getrlimit};

use crate::qemu::Version;
use crate::{Error, Kernel, Result};

#[derive(Clone, Debug)]
pub struct Machine {
    pub kernel: Kernel,
    pub cpus: u16,
    /// In bytes: whole MiB, as [`Self::usable_memory`] gives them.
    pub memory: u64,
    pub clock: Clock,
    /// An image that the guest sees as `/dev/nvme0n1`. What the guest writes to it is not kept.
    pub disk: Option<PathBuf>,
    /// `hmtt_shim.ko` for this kernel, through which markers are then written.
    pub marker_module: Option<PathBuf>,
    pub qemu_arguments: Vec<OsString>,
    pub kernel_arguments: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// The host's time, with CPUs that run at once. The card cannot follow those.
    Host,
    /// An instruction takes a nanosecond, CPUs run in turn, and waiting takes the host's time.
    Instructions,
    /// The same, but a waiting guest skips to its next timer, so the host's time plays no part.
    InstructionsOnly,
}

impl Machine {
    const MIN_MEMORY: u64 = 256 << 20;
    const MAX_MEMORY: u64 = 256 << 30;

    /// Rounds a size down to whole MiB, if a guest can have that much.
    pub fn usable_memory(size: u64) -> Result<u64> {
        match size {
            ..Self::MIN_MEMORY => {
                Err(Error::TooLittleMemory { mebibytes: size >> 20, least: Self::MIN_MEMORY >> 20 })
            }
            Self::MIN_MEMORY..=Self::MAX_MEMORY => Ok(size >> 20 << 20),
            _ => Err(Error::TooMuchMemory { most_gibibytes: Self::MAX_MEMORY >> 30 }),
        }
    }

    /// All that the guest can see, which must be the same when a saved guest is restored.
    pub(crate) fn hardware(&self, qemu: &Version) -> Vec<OsString> {
        let clock = match self.clock {
            Clock::Host => "-accel tcg,thread=multi",
            Clock::Instructions => "-accel tcg,thread=single -icount shift=0",
            Clock::InstructionsOnly => {
                "-accel tcg,thread=single -icount shift=0,sleep=off -seed 1 -rtc clock=vm"
            }
        };
        // Without fast strings, copies go by words: QEMU runs `rep movsb` a byte at a time. The
        // short forms come with 8.0, and Linux 6.1's `memmove` runs wild on FSRM without ERMS.
        let short_strings = if qemu.number >= (8, 0) { ",-fsrm,-fsrs,-fsrc,-fzrm" } else { "" };
        // On the family that QEMU 11.1 names by itself, Linux clears pages without `rep stos`.
        let model = "family=15,model=107,stepping=1";
        let words = format!(
            "-nodefaults -no-user-config -no-reboot -display none -serial chardev:console {clock} \
             -machine q35,max-ram-below-4g={LOW_MEMORY},sata=off,smbus=off,i8042=off \
             -cpu max,{model},-erms,-la57{short_strings} {} -m {}M \
             -device virtio-serial-pci,id=virtio-serial,max_ports=3,ioeventfd=off \
             -device virtserialport,nr=1,chardev=control -device virtserialport,nr=2,chardev=streams \
             -fsdev local,id=host,path=/,security_model=none,multidevs=remap \
             -device virtio-9p-pci,id=virtio-9p,fsdev=host,mount_tag=host,ioeventfd=off \
             -device pcie-root-port,id=files,addr=1e.0 -machine memory-backend=ram",
            self.processors(),
            self.memory >> 20
        );
        let mut arguments: Vec<OsString> = words.split(' ').map(OsString::from).collect();
        arguments.extend(["-kernel".into(), self.kernel.image.clone().into()]);
        arguments.extend(["-append".into(), self.command_line().into()]);
        if let Some(disk) = &self.disk {
            let mut drive = OsString::from("if=none,id=disk,format=raw,snapshot=on,file.filename=");
            drive.push(escaped(disk));
            let device = "nvme,drive=disk,serial=hmtt";
            arguments.extend(["-drive".into(), drive, "-device".into(), device.into()]);
        }
        arguments.extend_from_slice(&self.qemu_arguments);
        arguments
    }

    /// With the stand-ins of [`Self::processors`], which are numbered last.
    pub(crate) fn emulated_cpus(&self) -> u16 {
        if self.clock == Clock::Host { self.cpus } else { 2 * self.cpus - 1 }
    }

    /// Before 8.1, QEMU lets one CPU run up to the next timer and leaves the one after it no time,
    /// so a busy CPU starves its neighbour for ever. So between each two stands a CPU that the kernel
    /// never starts. QEMU runs them in the order of these arguments.
    fn processors(&self) -> String {
        let (cpus, all) = (self.cpus, self.emulated_cpus());
        if cpus == all {
            return format!("-smp {cpus}");
        }
        let cores = (1..cpus).flat_map(|core| [cpus + core - 1, core]);
        let device =
            |core| format!(" -device max-x86_64-cpu,socket-id=0,core-id={core},thread-id=0");
        format!("-smp 1,maxcpus={all},cores={all}{}", cores.map(device).collect::<String>())
    }

    fn command_line(&self) -> String {
        let mut line = String::from(
            "console=ttyS0 quiet panic=-1 oops=panic nokaslr mitigations=off tsc=reliable \
             no_timer_check nowatchdog cryptomgr.notests init_on_alloc=1",
        );
        if self.clock != Clock::Host {
            line += &self.reservations();
            // The guest looks for its plugged-in device itself, which spares it the ACPI interpreter.
            line += " acpi_mask_gpe=0x01";
            line += &format!(" tsc_early_khz=1000000 nr_cpus={}", self.cpus);
        }
        if !self.memory_is_a_file() {
            line += " hmtt_private_memory=1";
        }
        self.kernel_arguments.iter().fold(line, |line, argument| line + " " + argument)
    }

    /// For the window, and the guest's facts behind it.
    fn reservations(&self) -> String {
        let (start, end) = (WINDOW.base.0, FACTS.0 + GuestFacts::ROOM as u64);
        if self.marker_module.is_some() {
            return format!(" memmap={}${start} hmtt_window={}@{start}", end - start, WINDOW.size);
        }
        // The hooks read their half of the window through the direct map, which keeps a crash
        // kernel's memory. Programs map theirs from /dev/mem, which refuses RAM.
        let middle = THREAD_WINDOW.0;
        format!(" crashkernel={}@{start} memmap={}${middle}", middle - start, end - middle)
    }

    /// Saved guests and the file service need that, but `ulimit -f` may forbid so large a file.
    pub(crate) fn memory_is_a_file(&self) -> bool {
        getrlimit(Resource::Fsize).current.is_none_or(|limit| limit >= self.memory)
    }

    /// QEMU cannot save an NVMe controller, and may not be able to save a device of the user's.
    pub(crate) fn can_be_saved(&self) -> bool {
        self.disk.is_none() && self.qemu_arguments.is_empty() && self.memory_is_a_file()
    }

    pub(crate) fn modules(&self) -> &'static [&'static str] {
        if self.disk.is_some() { &["nvme"] } else { &[] }
    }
}

/// In QEMU's options a comma ends a value, unless it is doubled.
fn escaped(path: &Path) -> OsString {
    let parts: Vec<&[u8]> = path.as_os_str().as_bytes().split(|&byte| byte == b',').collect();
    OsString::from_vec(parts.join(&b",,"[..]))
}
