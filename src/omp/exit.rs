//! Whether the process has begun to exit.
//!
//! A library is unregistered in the same way by `dlclose` and by `exit`, but after `exit` its destructor functions
//! and other threads may still run regions. Only an exit handler of our own can tell the two apart.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

#[expect(improper_ctypes, reason = "C never calls the argument")]
unsafe extern "C" {
    fn __cxa_atexit(handler: extern "C" fn(fn()), argument: fn(), owner: *const c_void) -> c_int;
    fn __cxa_finalize(owner: *const c_void);
}

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_EXITING_THREAD: Cell<bool> = const { Cell::new(false) };
    static IS_REPLACING_HANDLER: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn has_begun() -> bool {
    HAS_BEGUN.load(SeqCst)
}

/// Such a thread may find libomp and the drivers shut down at any moment.
#[inline]
pub(super) fn is_another_thread_exiting() -> bool {
    has_begun() && !IS_EXITING_THREAD.get()
}

/// Says that this thread is ending the process.
pub(super) fn begin() {
    IS_EXITING_THREAD.set(true);
    HAS_BEGUN.store(true, SeqCst);
}

/// Makes `on_exit` run ahead of every exit handler that exists now, in place of that of any earlier call. It has to
/// call [`begin`].
pub(super) fn run_first(on_exit: fn()) {
    #[expect(improper_ctypes_definitions, reason = "C never calls the argument")]
    extern "C" fn handler(on_exit: fn()) {
        if !IS_REPLACING_HANDLER.get() {
            on_exit();
        }
    }
    if has_begun() {
        return;
    }
    let owner = (&raw const HAS_BEGUN).cast();
    IS_REPLACING_HANDLER.set(true);
    // SAFETY: the first call runs and removes only the handlers of `owner`, which no loaded file has as its
    // handle. C only passes the argument on, and this library is never unloaded.
    unsafe {
        __cxa_finalize(owner);
        __cxa_atexit(handler, on_exit, owner);
    }
    IS_REPLACING_HANDLER.set(false);
}
