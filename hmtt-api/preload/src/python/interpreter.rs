//! Finds out whether the process has a CPython that can be read, and each thread's state in it.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};
use core::{mem, ptr};

use hmtt_runtime::{record, variable, weak};

use super::code;
use super::layout::{DESTRUCTOR, INTERPRETER, LAYOUTS, Layout, SIZES, read};

const FINAL_RELEASE: u8 = 0xf0;

static LAYOUT: AtomicPtr<Layout> = AtomicPtr::new(ptr::null_mut());
static MAIN_INTERPRETER: AtomicUsize = AtomicUsize::new(0);
static END_CODE: AtomicUsize = AtomicUsize::new(0);

/// Only while the process starts.
pub fn find() {
    let (code_type, version) = (weak!("PyCode_Type"), weak!("Py_Version"));
    let wants_native = variable(c"HMTT_SITES").is_some_and(|it| it.eq_ignore_ascii_case(b"native"));
    if code_type == 0 || wants_native {
        return;
    }
    // SAFETY: where it exists, it is a number.
    let version = if version == 0 { 0 } else { unsafe { read::<u32>(version, 0) } };
    let [major, minor, _, release] = version.to_be_bytes();
    let is_it = |(own, layout): &&(u8, Layout)| {
        (major, minor, release) == (3, *own, FINAL_RELEASE)
            // SAFETY: a type is longer than that. Builds without the lock, or that list their
            // objects, have larger headers and so fail this.
            && unsafe { read::<[usize; 2]>(code_type, SIZES) } == [layout.instructions, 2]
    };
    let Some((_, layout)) = LAYOUTS.iter().find(is_it).filter(|_| !functions().contains(&0)) else {
        record(|thread| thread.note_other_python(version));
        return;
    };
    // SAFETY: the interpreter itself writes to its types, and has not begun to run.
    let destructor = unsafe { AtomicUsize::from_ptr((code_type + DESTRUCTOR) as *mut usize) };
    END_CODE.store(destructor.load(Relaxed), Relaxed);
    destructor.store(end_code as *const () as usize, Release);
    LAYOUT.store(ptr::from_ref(layout).cast_mut(), Release);
}

/// The next code object may get the same address, and must not get this one's name.
extern "C" fn end_code(object: usize) {
    code::forget(object);
    // SAFETY: it is the type's own destructor.
    unsafe { mem::transmute::<usize, extern "C" fn(usize)>(END_CODE.load(Relaxed))(object) }
}

#[inline(always)]
pub fn is_followed() -> bool {
    !LAYOUT.load(Relaxed).is_null()
}

#[inline(always)]
fn functions() -> [usize; 3] {
    // It has lost its underscore in 3.13.
    let is_ending = weak!("_Py_IsFinalizing").max(weak!("Py_IsFinalizing"));
    [weak!("PyGILState_GetThisThreadState"), is_ending, weak!("PyInterpreterState_Main")]
}

/// This thread's state in the main interpreter, unless that is ending and may have freed it.
#[inline(always)]
pub fn thread_state() -> Option<(usize, &'static Layout)> {
    // SAFETY: there is a layout only if the functions exist. Each reads a variable, at any time and
    // without the lock. A state begins with its neighbours and its interpreter.
    unsafe {
        let layout = LAYOUT.load(Acquire).as_ref()?;
        let [own_state, is_ending, main] =
            functions().map(|it| mem::transmute::<usize, extern "C" fn() -> usize>(it));
        let state = Some(own_state()).filter(|state| *state != 0 && is_ending() as u32 == 0)?;
        let interpreter = read::<usize>(state, INTERPRETER);
        if interpreter != MAIN_INTERPRETER.load(Relaxed) {
            MAIN_INTERPRETER.store(main(), Relaxed);
        }
        (interpreter == MAIN_INTERPRETER.load(Relaxed)).then_some((state, layout))
    }
}
