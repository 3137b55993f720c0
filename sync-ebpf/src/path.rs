//! Spells out the paths of mapped and cached files, each once.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use hmtt_hook_abi::failure::DEEP_PATH;
use hmtt_hook_abi::{Area, FileVersion, KERNEL_SPACE, PathPart, kind};

use crate::kernel::{self, AGAIN, DONE, field};
use crate::shared::{layout, machine};
use crate::{failure, record, task};

const SPELLED_SLOTS: u32 = 4096;

/// The keys of the names that the daemon knows, each in the slot that it hashes to.
#[map]
static SPELLED: Array<u64> = Array::with_max_entries(SPELLED_SLOTS, 0);

/// The key under which the daemon files the name of a thing with this identity.
#[inline(always)]
pub fn key_of(identity: u64) -> u64 {
    mix(identity, machine!(name_epoch)) | Area::NAMED
}

/// Where to note the key once its name has been sent. `None` if that has been done.
#[inline(always)]
pub fn unless_spelled(key: u64) -> Option<&'static mut u64> {
    let slot = SPELLED.get_ptr_mut((key >> 32) as u32 % SPELLED_SLOTS)?;
    // SAFETY: the slot belongs to an array map, and a race only spells a name twice.
    Some(unsafe { &mut *slot }).filter(|spelled| **spelled != key)
}

/// A value for [`Area::name`], which is first spelled out if the daemon does not know it.
///
/// It lies on the deepest chain of calls, for all of which Linux 6.1 allows 512 bytes of stack. So
/// what it does before the path is in functions whose frames have gone by then.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_area_name(vma: u64) -> u64 {
    let key = hmtt_name_key(vma);
    let Some(spelled) = unless_spelled(key) else { return key };
    let space = hmtt_area_space(vma);
    if hmtt_file_version(key, vma, space) == 0 {
        return key;
    }
    let file = field!(vma, vma_file);
    let (mount, dentry) = (field!(file, file_mount), field!(file, file_dentry));
    let mut path =
        Path { key, mount, dentry, space: space.into(), depth: kernel::unknown(0), complete: 0 };
    if file == 0 {
        let name = field!(field!(vma, vma_private), special_name);
        path.complete = hmtt_path_part(key, 0, PathPart::SPECIAL, name, space);
    } else {
        kernel::repeat(2 * PathPart::MAX_DEPTH, &mut path, climb);
    }
    if path.complete != 0 {
        *spelled = key;
    } else if path.depth >= PathPart::MAX_DEPTH.into() {
        failure::note(DEEP_PATH);
    }
    key
}

/// The same for one of a file's paths within its file system. 0 if it has none.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_inode_name(inode: u64) -> u64 {
    let alias = field!(inode, inode_names);
    if alias == 0 {
        return 0;
    }
    let dentry = alias - layout!(dentry_alias);
    let place = mix(mix(dentry, field!(dentry, dentry_parent)), field!(dentry, dentry_hash));
    let key = key_of(mix(place, field!(inode, inode_number)));
    let Some(spelled) = unless_spelled(key) else { return key };
    let (space, zero) = (KERNEL_SPACE.into(), kernel::unknown(0));
    let mut path = Path { key, mount: zero, dentry, space, depth: zero, complete: 0 };
    kernel::repeat(PathPart::MAX_DEPTH, &mut path, climb);
    if path.complete != 0 {
        *spelled = key;
    }
    key
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_name_key(vma: u64) -> u64 {
    let file = field!(vma, vma_file);
    // The kernel reuses these objects, so their addresses alone do not tell files apart.
    let mut identity = field!(vma, vma_private);
    if file != 0 {
        let (dentry, inode) = (field!(file, file_dentry), field!(file, file_inode));
        let place = mix(mix(field!(file, file_mount), dentry), field!(dentry, dentry_hash));
        identity = mix(place, field!(inode, inode_number));
        if has_versions(vma) {
            identity = mix(mix(identity, field!(inode, inode_size)), field!(inode, inode_seconds));
            identity = mix(identity, field!(inode, inode_nanos as u32).into());
        }
    }
    key_of(identity)
}

/// Shared data changes all the time, and each version would be a new name.
#[inline(always)]
fn has_versions(vma: u64) -> bool {
    field!(vma, vma_flags) & (Area::EXECUTE | Area::MAY_SHARE) != Area::MAY_SHARE
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_area_space(vma: u64) -> u32 {
    task::space_id(field!(vma, vma_mm))
}

/// Sends the version of the area's file, if it has one. Returns 0 if that record is lost.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_file_version(key: u64, vma: u64, space: u32) -> u64 {
    let file = field!(vma, vma_file);
    if file == 0 || !has_versions(vma) {
        return 1;
    }
    let inode = field!(file, file_inode);
    record::send(kind::FILE, space, 0, false, |file: &mut FileVersion| {
        file.key = key;
        file.inode = field!(inode, inode_number);
        file.size = field!(inode, inode_size);
        file.modified_seconds = field!(inode, inode_seconds);
        file.modified_nanos = field!(inode, inode_nanos as u32).into();
    })
    .into()
}

#[inline(always)]
fn mix(hash: u64, value: u64) -> u64 {
    (hash.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

struct Path {
    key: u64,
    mount: u64,
    dentry: u64,
    /// The one that is in doubt if a part is lost.
    space: u64,
    depth: u64,
    complete: u64,
}

extern "C" fn climb(_: u32, path: &mut Path) -> u64 {
    let mut at_root = path.mount == machine!(root_mount) && path.dentry == machine!(root_dentry);
    let mut name = field!(path.dentry, dentry_name);
    if !at_root && path.dentry == field!(path.mount, vfsmount_root) {
        let mount = path.mount - layout!(mount_vfsmount);
        let parent = field!(mount, mount_parent);
        if parent != mount {
            path.dentry = field!(mount, mount_point);
            path.mount = parent + layout!(mount_vfsmount);
            return AGAIN;
        }
        at_root = true;
    }
    if at_root {
        name = 0;
    }
    let parent = field!(path.dentry, dentry_parent);
    let last = at_root || parent == path.dentry;
    let role = if last { PathPart::ROOT } else { PathPart::INNER };
    let sent = hmtt_path_part(path.key, path.depth as u32, role, name, path.space as u32);
    if last || sent == 0 {
        path.complete = sent;
        return DONE;
    }
    path.dentry = parent;
    // Not `+= 1`: a counter that it can follow keeps the verifier from seeing that the loop ends.
    path.depth += sent;
    AGAIN
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_path_part(key: u64, depth: u32, role: u32, name: u64, space: u32) -> u64 {
    record::send(kind::PATH_PART, space, 0, false, |part: &mut PathPart| {
        (part.key, part.depth, part.role) = (key, depth, role);
        kernel::copy_text(&mut part.name, name);
    })
    .into()
}
