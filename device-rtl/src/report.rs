//! Messages from the device: failures, `assert`, the `error` directive, and the trace of a debug build.

use core::ffi::{CStr, c_char};
use core::ptr::with_exposed_provenance_mut;

use crate::settings::Failure;
use crate::{Opaque, arch};

const FATAL: i32 = 2;

/// Prints a format whose arguments are this team, this thread and one string.
///
/// # Safety
/// `text` is a C string.
unsafe fn print(format: &CStr, text: *const c_char) {
    // As all take 8 bytes, both vendors lay them out alike. NVIDIA's `printf` misreads `%zu`.
    let arguments = [arch::block_id() as usize, arch::thread_id() as usize, text.expose_provenance()];
    // SAFETY: by the caller's promise.
    unsafe { arch::vprintf(format.as_ptr(), arguments.as_ptr().cast()) };
}

/// Ends the kernel with a message, in the words that NVIDIA's driver uses.
///
/// # Safety
/// The pointers are C strings.
#[cfg_attr(feature = "gpu", unsafe(export_name = "__assert_fail"))]
#[inline(never)]
unsafe extern "C" fn assert_fail(
    claim: *const c_char,
    file: *const c_char,
    line: u32,
    function: *const c_char,
) -> ! {
    #[cfg(feature = "nvptx")]
    {
        unsafe extern "C" {
            /// The driver's, and the only output that it still delivers after a trap.
            fn __assertfail(
                claim: *const c_char,
                file: *const c_char,
                line: u32,
                function: *const c_char,
                _: usize,
            );
        }
        // SAFETY: by the caller's promise.
        unsafe { __assertfail(claim, file, line, function, size_of::<c_char>()) };
    }
    #[cfg(not(feature = "nvptx"))]
    {
        let format = c"%s:%llu: %s: block: [%llu,0,0], thread: [%llu,0,0] Assertion `%s` failed.\n";
        let [file, function, claim] = [file, function, claim].map(<*const c_char>::expose_provenance);
        let arguments =
            [file, line as usize, function, arch::block_id() as usize, arch::thread_id() as usize, claim];
        let stream = crate::print::Stream::Errors;
        // SAFETY: by the caller's promise.
        unsafe {
            crate::print::to_ring(arch::settings(), stream, format.as_ptr(), arguments.as_ptr().cast())
        };
    }
    arch::trap()
}

/// Ends the kernel, and leaves the words to the host. An image that can print or assert costs NVIDIA's driver
/// milliseconds at its first launch.
#[inline(never)]
pub fn fail(failure: Failure) -> ! {
    let word = with_exposed_provenance_mut::<u32>(arch::settings().failure as usize);
    if !word.is_null() {
        // SAFETY: the host keeps this word, and reads it only after a kernel has ended.
        unsafe { word.write_volatile(failure as u32) };
        arch::fence_system();
    }
    arch::trap()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __kmpc_error(_: Opaque, severity: i32, message: *const c_char) {
    let message = if message.is_null() { c"an error directive was reached".as_ptr() } else { message };
    // SAFETY: clang passes a C string.
    unsafe {
        if severity == FATAL {
            assert_fail(message, c"omp".as_ptr(), 0, c"error directive".as_ptr());
        }
        print(c"warning: team %llu, thread %llu: %s\n", message);
    }
}

#[cfg(feature = "gpu")]
#[unsafe(no_mangle)]
extern "C" fn __cxa_pure_virtual() {
    fail(Failure::PureVirtualCall);
}

/// The debug build calls this at the start of each entry point.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn omptgt_trace(entry_point: *const c_char) {
    // SAFETY: the build passes a C string.
    unsafe { print(c"omptgt: team %llu, thread %llu: %s\n", entry_point) };
}
