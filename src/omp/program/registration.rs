//! The calls with which a program or library starts and ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::entry_point::or_abort;
use super::library::Library;
use super::process::{self, PROCESS};
use super::{background, calls};
use crate::omp::abi::{Descriptor, libomp};
use crate::omp::settings::Offload;
use crate::omp::tools::ompt;
use crate::omp::{exit, report};
use crate::runtime::Result;

/// Reads the settings and finds libomp, and tells whether offload is on.
pub fn start() -> bool {
    libomp::bind();
    PROCESS.settings.offload != Offload::Disabled
}

/// Takes in the images and entries of a program or library, and numbers the devices that they fit.
///
/// Drivers start here, before the program's own exit handlers are set up, and so outlive those.
///
/// # Safety
/// The descriptor is the linker's, and its file stays mapped until it has been unregistered.
pub unsafe fn register(descriptor: &Descriptor) -> Result<()> {
    if !start() {
        return Ok(());
    }
    // SAFETY: `unregister` unloads it before its file can go.
    let library = Arc::new(unsafe { Library::read(descriptor)? });
    PROCESS.last_unused.lock().take();
    PROCESS.drop_unregistered(|old| old.is(descriptor) || !old.is_mapped());
    {
        let mut libraries = PROCESS.libraries.lock();
        libraries.push(library.clone());
        PROCESS.update_requirements(&libraries)?;
    }
    let refusal = PROCESS.add_devices_for(&library).err();
    let is_first = PROCESS.generation.fetch_add(1, SeqCst) == 0;
    // Connecting makes libomp ask for the number of devices, which is not yet the program asking.
    ompt::connect();
    PROCESS.pending_warnings.lock().extend(refusal.map(|error| format!("{}: {error}", library.file)));
    // Later, another thread may be opening it, and need the loader's lock that this one holds.
    if is_first {
        PROCESS.start_likely_gpu(library);
    }
    PROCESS.announce_devices();
    Ok(())
}

/// Unloads what [`register`] took in. At exit it stays, for destructor functions and threads that still run.
pub fn unregister(descriptor: &Descriptor) {
    if calls::is_inconsistent() {
        return;
    }
    background::stop();
    or_abort(|| {
        PROCESS.devices().into_iter().try_for_each(|device| PROCESS.queued.finish(device))?;
        let (mut libraries, is_exit) = (PROCESS.libraries.lock(), exit::has_begun());
        let gone: Vec<_> = libraries.iter().filter(|library| library.is(descriptor)).cloned().collect();
        gone.iter().for_each(|library| library.is_registered.store(false, SeqCst));
        libraries.retain(|library| is_exit || !library.is(descriptor));
        let was_last = libraries.iter().all(|library| !library.is_registered.load(SeqCst));
        PROCESS.update_requirements(&libraries)?;
        drop(libraries);
        for library in gone {
            if is_exit {
                library.run_destructors();
            } else if !library.unload(&PROCESS.regions) {
                *PROCESS.last_unused.lock() = Some(library);
            }
        }
        if was_last {
            PROCESS.devices().into_iter().for_each(|device| ompt::finalize_device(&device.tracer));
        }
        Ok(())
    });
}

/// Takes the flags of a `requires` directive that its compiler does not put among the entries.
pub fn add_requirements(flags: u64) {
    PROCESS.requirements[1].fetch_or(flags, SeqCst);
}

/// Gives every device of the machine a number, also those that no image fits.
pub fn offer_all_devices() {
    if start() {
        ompt::connect();
        PROCESS.wants_all_devices.store(true, SeqCst);
    }
}

/// The number of devices, which is also the host's number.
pub fn device_count() -> i32 {
    PROCESS.print_pending_warnings();
    PROCESS.host_number()
}

/// Prints the profile and writes the trace. It is for when every user of this library has been finalised.
pub fn finish() {
    if let Some(profile) = process::reporting().and_then(|process| process.profile.as_ref()) {
        report::print(profile.report(PROCESS.settings.rank));
    }
    process::finish_trace();
}
