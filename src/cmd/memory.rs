//! Ends the program with a message and an exit code where Rust would abort it for lack of memory.
//!
//! The allocator cannot do that itself, as some callers handle a refusal, and stable Rust has no hook for the others.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::failure::Exit;

const MESSAGE: &str =
    "error: out of memory; raise the limit (ulimit -v or -d), or read fewer files at once\n";
const DOCUMENT: &str = "{\"schema\":1,\"error\":{\"exit\":2,\"message\":\"out of memory\",\"help\":null}}\n";

static HAS_REFUSED: AtomicBool = AtomicBool::new(false);
static WANTS_JSON: AtomicBool = AtomicBool::new(false);

/// The system's allocator, which remembers that it has refused.
pub struct Allocator;

fn noted(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        HAS_REFUSED.store(true, Relaxed);
    }
    block
}

// SAFETY: every call goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: by the caller's promise.
        noted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: by the caller's promise.
        noted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: by the caller's promise.
        noted(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: by the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Under a limit on addresses, glibc's heap for a further thread may not fit, and each block then takes a system call.
pub(super) fn keep_to_one_heap() {
    // SAFETY: the call takes plain numbers.
    #[cfg(target_env = "gnu")]
    let _ = unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

pub(super) fn catch_exhaustion(wants_json: bool) {
    WANTS_JSON.store(wants_json, Relaxed);
    // SAFETY: the handler calls only async-signal-safe functions.
    unsafe { libc::signal(libc::SIGABRT, on_abort as *const () as usize) };
}

extern "C" fn on_abort(signal: c_int) {
    // SAFETY: these calls are async-signal-safe, and the texts are constants.
    unsafe {
        if !HAS_REFUSED.load(Relaxed) {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
            return;
        }
        if WANTS_JSON.swap(false, Relaxed) {
            libc::write(libc::STDOUT_FILENO, DOCUMENT.as_ptr().cast(), DOCUMENT.len());
        }
        libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
        libc::_exit(Exit::BadInput as c_int);
    }
}
