//! How `hmtt run` comes by a kernel and its programs on each distribution.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::Value;

use super::system::{Rebuilt, System, program, write};
use crate::support::{Case, Need, cases, fails, hmtt, json, succeeds};

const GUEST: Need = Need::Guest("6.1");
const APT: Need = Need::Program("apt-get");

pub fn cases() -> Vec<Case> {
    cases![
        arch_traces_on_its_own_kernel_with_zstd_modules: [Need::Root, GUEST, Need::Seconds(30)],
        ubuntu_gets_its_packages_as_its_image_is_unreadable: [Need::Root, GUEST, APT],
        debian_gets_whole_and_split_packages_and_no_false_advice: [Need::Root, GUEST, APT],
        the_default_kernel_stays_until_it_is_gone: [Need::Root, GUEST],
        each_unfit_kernel_is_named_with_its_reason: [Need::Root, GUEST],
        a_vital_module_that_does_not_load_is_named: [Need::Root, GUEST],
        each_distribution_gets_its_own_commands: [Need::Root, GUEST],
    ]
}

fn all(_: &str, _: &mut Vec<u8>) -> bool {
    true
}

fn forbid(path: &Path) {
    fs::set_permissions(path, Permissions::from_mode(0o000)).unwrap();
}

fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    while let Some(start) = bytes.windows(old.len()).position(|window| window == old) {
        bytes[start..][..new.len()].copy_from_slice(new);
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in {text}"));
}

/// Its status depends on whether this machine allows the hooks.
fn doctor(system: &System) -> Value {
    let output = system.hmtt("doctor --json").output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

fn arch_traces_on_its_own_kernel_with_zstd_modules(folder: &Path) {
    let arch = System::new(folder, "ID=arch\n");
    Rebuilt::new("6.1.9-arch1-1").install(&arch, all);
    forbid(&arch.root.join("boot"));
    let guest = &doctor(&arch)["guest"];
    let finding = "Linux 6.1.9-arch1-1 from /usr/lib/modules/6.1.9-arch1-1/vmlinuz";
    assert!(guest["ok"] == true && guest["finding"] == finding, "{guest}");

    let mut run = arch.hmtt("run --memory 256M --llc 256K --truth -o cap -- busybox sh -c");
    run.arg("busybox seq 20000 | busybox sort >/dev/null; busybox cat /proc/mounts");
    assert_has(&succeeds(&mut run), &["files / virtiofs"]);
    let accuracy = &json(hmtt().arg("info").arg(arch.root.join("cap")))["accuracy"];
    let [checked, right] = ["checked", "right"].map(|key| accuracy[key].as_u64().unwrap());
    assert!(checked > 10_000 && right * 100 > checked * 99, "{accuracy}");
}

fn ubuntu_gets_its_packages_as_its_image_is_unreadable(folder: &Path) {
    let ubuntu = System::new(folder, "ID=ubuntu\nID_LIKE=debian\n");
    let (kernel, packages) = (Rebuilt::new("6.8.0-31-generic"), folder.join("packages"));
    let image = "boot/vmlinuz-6.8.0-31-generic";
    kernel.install(&ubuntu, all);
    fs::rename(kernel.module_folder(&ubuntu.root).join("vmlinuz"), ubuntu.root.join(image))
        .unwrap();
    forbid(&ubuntu.root.join(image));

    let package = |part: &str| packages.join(format!("linux-{part}-6.8.0-31-generic"));
    write(&package("image-unsigned").join(image), kernel.image());
    kernel.write_modules(&package("modules"), |name, _| name != "virtiofs");
    kernel.write_modules(&package("modules-extra"), |name, _| name == "virtiofs");
    for other in ["5.15.0-9-generic", "6.11.0-2-generic", "6.8.0-1005-aws"] {
        for part in ["image", "modules"] {
            fs::create_dir(packages.join(format!("linux-{part}-{other}"))).unwrap();
        }
    }
    ubuntu.add_apt(&packages);
    let before_update = [&format!("/{image} is unreadable; apt offers none"), "apt-get update"];
    assert_has(&fails(&mut ubuntu.hmtt("setup")), &before_update);

    succeeds(ubuntu.command("apt-get").arg("update"));
    let mounts = succeeds(&mut ubuntu.hmtt("boot --memory 256M -- busybox cat /proc/mounts"));
    assert_has(&mounts, &["files / virtiofs"]);
    let cached = format!("cache/hmtt/kernels/6.8.0-31-generic/{image}");
    assert_has(&succeeds(&mut ubuntu.hmtt("setup --check")), &[&cached]);
}

fn debian_gets_whole_and_split_packages_and_no_false_advice(folder: &Path) {
    let (debian, packages) = (System::new(folder, "ID=debian\n"), folder.join("packages"));
    let whole = Rebuilt::new("6.12.9+deb13-amd64");
    let package = packages.join("linux-image-6.12.9+deb13-amd64");
    write(&package.join("boot/vmlinuz-6.12.9+deb13-amd64"), whole.image());
    whole.write_modules(&package.join("usr"), all);
    for split in ["7.2.12+deb13-amd64", "7.10.1+deb13-amd64"].map(Rebuilt::new) {
        let package = |part| packages.join(format!("linux-{part}-{}/usr", split.release));
        fs::create_dir_all(package("image")).unwrap();
        write(&split.module_folder(&package("binary")).join("vmlinuz"), split.image());
        split.write_modules(&package("modules"), all);
    }
    debian.add_apt(&packages);
    succeeds(debian.command("apt-get").arg("update"));

    let guest = doctor(&debian)["guest"].to_string();
    assert_has(&guest, &["Linux 6.12.9+deb13-amd64 is not in the cache", "`hmtt setup`"]);
    let message = fails(&mut debian.hmtt("setup --kernel 6.1"));
    assert_has(&message, &["no Linux 6.1 ", "apt offers only 6.12, 7.2, 7.10"]);
    assert_has(&succeeds(&mut debian.hmtt("setup")), &["boot/vmlinuz-6.12.9+deb13-amd64"]);
    assert_has(&succeeds(&mut debian.hmtt("setup --kernel 7")), &["boot/vmlinuz-7.10.1+deb13"]);

    fs::remove_file(packages.join("linux-modules-7.2.12+deb13-amd64.deb")).unwrap();
    let message = fails(&mut debian.hmtt("setup --kernel 7.2"));
    assert_has(&message, &["cannot download Linux 7.2.12", "apt-get update"]);
    assert!(!debian.root.join("cache/hmtt/kernels/7.2.12+deb13-amd64").exists());
}

fn the_default_kernel_stays_until_it_is_gone(folder: &Path) {
    let fedora = System::new(folder, "ID=fedora\n");
    let [old, first, new] = ["6.9.1-1.fc44", "6.10.1-1.fc44", "7.0.1-1.fc44"].map(Rebuilt::new);
    let cached = Rebuilt::new("6.12.9-amd64");
    let cache = fedora.root.join("cache/hmtt/kernels");
    old.install(&fedora, all);
    first.install(&fedora, all);
    assert_has(&succeeds(&mut fedora.hmtt("setup")), &[first.release]);

    new.install(&fedora, all);
    write(&cache.join("6.12.9-amd64/boot/vmlinuz-6.12.9-amd64"), cached.image());
    assert_has(&succeeds(&mut fedora.hmtt("setup --kernel 7")), &[new.release]);
    assert_has(&succeeds(&mut fedora.hmtt("setup")), &[first.release]);

    // The cache comes before the host.
    fs::remove_dir_all(first.module_folder(&fedora.root)).unwrap();
    let output = fedora.hmtt("setup").output().unwrap();
    let warning = String::from_utf8_lossy(&output.stderr);
    assert_has(&warning, &["6.10.1-1.fc44/vmlinuz is gone", "now runs Linux 6.12.9-amd64"]);
    assert!(fedora.hmtt("setup").output().unwrap().stderr.is_empty());
}

fn each_unfit_kernel_is_named_with_its_reason(folder: &Path) {
    let fedora = System::new(folder, "ID=fedora\n");
    Rebuilt::new("5.14.0-1").install(&fedora, all);
    Rebuilt::new("6.2.0").install(&fedora, |name, _| name != "virtio_console");
    Rebuilt::new("6.3.0").install(&fedora, |name, _| !["virtiofs", "9p"].contains(&name));
    Rebuilt::new("6.4.0").install(&fedora, |_, bytes| {
        replace(bytes, b".BTF\0", b".old\0");
        true
    });
    let plain = Rebuilt::new("6.5.0");
    plain.install(&fedora, all);
    let config = plain.config().replace("CONFIG_DEBUG_INFO_BTF=y", "");
    write(&plain.module_folder(&fedora.root).join("config"), config);
    let bare = Rebuilt::new("6.6.0");
    write(&fedora.root.join("boot/vmlinuz-6.6.0"), bare.image());
    write(&fedora.root.join("boot/config-6.6.0"), bare.config());
    write(&fedora.root.join("boot/vmlinuz-text"), "no kernel");
    let reasons = [
        "Linux 5.14.0-1 is older than 6.1",
        "Linux 6.2.0 has no module virtio_console",
        "Linux 6.3.0 has no module virtiofs or 9p",
        "Linux 6.4.0 shows no sign of BTF",
        "Linux 6.5.0 lacks CONFIG_DEBUG_INFO_BTF",
        "Linux 6.6.0 has no modules",
        "/boot/vmlinuz-text is not an x86 kernel",
        "there is no apt",
    ];
    assert_has(&fails(&mut fedora.hmtt("run -o cap -- busybox true")), &reasons);

    write(&fedora.root.join("boot/config-6.6.0"), bare.config().replace("=m\n", "=y\n"));
    assert_eq!(succeeds(&mut fedora.hmtt("setup")), "/boot/vmlinuz-6.6.0\n");
}

fn a_vital_module_that_does_not_load_is_named(folder: &Path) {
    let arch = System::new(folder, "ID=arch\n");
    Rebuilt::new("6.1.9-arch1-1").install(&arch, |name, bytes| {
        if name == "virtio_console" {
            replace(bytes, b"SMP preempt", b"SMP another");
            // Or the kernel would object to the signature first.
            replace(bytes, b"~Module signature", b"~module signature");
        }
        true
    });
    let message = fails(&mut arch.hmtt("boot --memory 256M -- busybox true"));
    assert_has(&message, &["virtio_console did not load: invalid module format", "version magic"]);
}

fn each_distribution_gets_its_own_commands(folder: &Path) {
    let system = System::new(folder, "");
    let remove = |name| fs::remove_file(system.root.join("bin").join(name)).unwrap();
    let assert_advice = |arguments: &str, advice: [&str; 7]| {
        let ids = ["debian", "ubuntu", "fedora", "centos", "arch", "opensuse", "nixos"];
        for (id, advice) in ids.into_iter().zip(advice) {
            write(&system.root.join("etc/os-release"), format!("ID={id}\n"));
            assert_has(&fails(&mut system.hmtt(arguments)), &[advice]);
        }
    };
    let kernel = [
        "`sudo apt-get update` and then `hmtt setup`",
        "`sudo apt-get update` and then `hmtt setup`",
        "`sudo dnf install kernel-core kernel-modules`,",
        "`sudo dnf install kernel-core kernel-modules` on release 10 or later",
        "`sudo pacman -S --needed linux`",
        "`sudo zypper install kernel-default`",
        "what Debian calls linux-image-amd64",
    ];
    assert_advice("setup", kernel);

    Rebuilt::new("6.12.1").install(&system, all);
    succeeds(&mut system.hmtt("setup"));
    remove("modprobe");
    let managers = ["apt-get", "apt-get", "dnf", "dnf", "pacman", "zypper", "Debian calls"];
    assert_advice("setup", managers);
    assert_has(&fails(&mut system.hmtt("setup")), &["modprobe is missing", " kmod"]);

    system.add_programs(&["modprobe"]);
    fs::rename(system.root.join("bin/busybox"), system.root.join("bin/busybox-static")).unwrap();
    fs::copy(program("sh"), system.root.join("bin/busybox")).unwrap();
    succeeds(&mut system.hmtt("setup"));
    remove("busybox-static");
    let busybox = [
        "`sudo apt-get install busybox-static`",
        "`sudo apt-get install busybox-static`",
        "`sudo dnf install busybox`",
        "`sudo dnf install busybox` with EPEL",
        "`sudo pacman -S --needed busybox`",
        "`sudo zypper install busybox-static`",
        "what Debian calls busybox-static",
    ];
    assert_advice("setup", busybox);

    remove("qemu-system-x86_64");
    let qemu = [
        "`sudo apt-get install qemu-system-x86`",
        "`sudo apt-get install qemu-system-x86`",
        "`sudo dnf install qemu-system-x86-core`",
        "build QEMU with `--enable-plugins",
        "`sudo pacman -S --needed qemu-system-x86`",
        "`sudo zypper install qemu-x86`",
        "what Debian calls qemu-system-x86",
    ];
    assert_advice("setup", qemu);
}
