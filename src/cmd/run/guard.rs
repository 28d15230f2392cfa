//! Keeps a kernel, which on the host is any C function, from spoiling the command's result.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::cmd::failure::Exit;
use crate::runtime;

static IS_RUNNING: AtomicBool = AtomicBool::new(false);

/// While it lives, a crash or an `exit` is the kernel's failure.
pub struct Guard {
    /// Where stdout went, while what kernels print goes to stderr instead.
    stdout: Option<OwnedFd>,
}

extern "C" fn on_exit() {
    if IS_RUNNING.load(SeqCst) {
        let _ = writeln!(io::stderr(), "error: the kernel called exit, so it has no result");
        // SAFETY: this ends the process, which was ending anyway.
        unsafe { libc::_exit(Exit::DeviceFailed as i32) }
    }
}

impl Guard {
    pub fn new(keeps_stdout_clean: bool) -> Self {
        runtime::catch_host_faults();
        IS_RUNNING.store(true, SeqCst);
        let stdout = keeps_stdout_clean.then(|| io::stdout().as_fd().try_clone_to_owned().ok()).flatten();
        // SAFETY: the handler is a plain function, and both descriptors are open.
        unsafe {
            libc::atexit(on_exit);
            stdout.iter().for_each(|_| _ = libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO));
        }
        Self { stdout }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        IS_RUNNING.store(false, SeqCst);
        // SAFETY: a null stream means all of C's streams, and the saved descriptor is open.
        unsafe {
            // A thread that faulted inside `printf` still holds the stream's lock.
            if !runtime::host_has_faulted() {
                libc::fflush(std::ptr::null_mut());
            }
            self.stdout.iter().for_each(|stdout| _ = libc::dup2(stdout.as_raw_fd(), libc::STDOUT_FILENO));
        }
    }
}
