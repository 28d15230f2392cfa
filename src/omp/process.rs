//! What the whole process shares: the registered programs and libraries, and the numbers of the devices.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use parking_lot::{Mutex, RwLock};

use super::abi::Descriptor;
use super::device::Device;
use super::library::Library;
use super::profile::Profile;
use super::settings::{Offload, Settings};
use super::{libomp, ompt, report};
use crate::compat::{self, Vendor};
use crate::runtime::{DeviceInfo, Error, ErrorKind, Result, Runtime};
use crate::text::{self, printable};

const REVERSE_OFFLOAD: u64 = 0x2;
const UNIFIED_ADDRESS: u64 = 0x4;
const UNIFIED_MEMORY: u64 = 0x8;
/// The clauses of `requires` on which all files of a program must agree.
const SHARED_CLAUSES: [(u64, &str); 3] = [
    (REVERSE_OFFLOAD, "reverse_offload"),
    (UNIFIED_ADDRESS, "unified_address"),
    (UNIFIED_MEMORY, "unified_shared_memory"),
];
/// What clang passes when a construct has no `device` clause.
const DEFAULT_DEVICE: i64 = -1;
/// `omp_initial_device`, for a routine.
const INITIAL_DEVICE: i32 = -1;

pub(super) struct Process {
    id: u32,
    pub settings: Settings,
    pub runtime: Runtime,
    pub profile: Option<Profile>,
    /// A device keeps its number for good, even after the library that asked for it is gone.
    devices: RwLock<Vec<&'static Device>>,
    libraries: Mutex<Vec<Arc<Library>>>,
    /// Counts registrations, so that a device sees at a glance whether it has loaded them all.
    pub generation: AtomicU64,
    requirements: AtomicU64,
    /// Why a library found no device. It is said once the program asks for one, not at start-up.
    unsaid: Mutex<Vec<String>>,
}

pub(super) static PROCESS: LazyLock<Process> = LazyLock::new(|| {
    let settings = report::or_abort(Settings::from_env);
    report::set_info(settings.info);
    if settings.profile || settings.trace.is_some() {
        // SAFETY: the library is never unloaded. The program's own handlers come later, and so run earlier.
        unsafe { libc::atexit(write_reports) };
    }
    Process {
        id: std::process::id(),
        runtime: Runtime::new(settings.runtime.clone()),
        profile: settings.profile.then(Profile::default),
        settings,
        devices: RwLock::default(),
        libraries: Mutex::default(),
        generation: AtomicU64::new(0),
        requirements: AtomicU64::new(0),
        unsaid: Mutex::default(),
    }
});

extern "C" fn write_reports() {
    // A forked child inherits this handler, and its parent's records.
    if std::process::id() != PROCESS.id {
        return;
    }
    if let Some(profile) = &PROCESS.profile {
        report::print(profile);
    }
    if let (Some(path), Some(trace)) = (&PROCESS.settings.trace, &PROCESS.settings.runtime.trace) {
        let own_path = |path: &str| path.replace("%p", &PROCESS.id.to_string()).into();
        let path = path.to_str().map_or_else(|| path.clone(), own_path);
        let write = |mut file| trace.write(&mut file).and_then(|()| Write::flush(&mut file));
        if let Err(error) = File::create(&path).map(BufWriter::new).and_then(write) {
            report::warn(format_args!(
                "cannot write the trace to {}: {error}",
                printable(&path.to_string_lossy())
            ));
        }
    }
}

/// Takes in the images and entries of a program or library, and numbers the devices that they fit.
///
/// Drivers start here, before the program's own exit handlers are set up, and so outlive those.
pub fn register(descriptor: &Descriptor) -> Result<()> {
    let process = &*PROCESS;
    libomp::bind();
    if process.settings.offload == Offload::Disabled {
        return Ok(());
    }
    let library = Arc::new(Library::read(descriptor)?);
    {
        let mut libraries = process.libraries.lock();
        libraries.push(library.clone());
        process.requirements.store(agreed_requirements(&libraries)?, SeqCst);
    }
    let refusal = process.find_devices(&library).err();
    process.generation.fetch_add(1, SeqCst);
    // Connecting makes libomp ask for the number of devices, which is not yet the program asking.
    ompt::connect();
    process.unsaid.lock().extend(refusal.map(|error| format!("{}: {error}", library.file)));
    process.devices().into_iter().for_each(ompt::initialize_device);
    Ok(())
}

/// Unloads what [`register`] took in.
pub fn unregister(descriptor: &Descriptor) {
    let process = &*PROCESS;
    let mut libraries = process.libraries.lock();
    let gone: Vec<_> = libraries.extract_if(.., |library| library.is(descriptor)).collect();
    let was_last = libraries.is_empty();
    process.requirements.store(agreed_requirements(&libraries).unwrap_or(0), SeqCst);
    drop(libraries);
    gone.iter().for_each(|library| library.unload());
    if was_last {
        process.devices().into_iter().for_each(ompt::finalize_device);
    }
}

fn agreed_requirements(libraries: &[Arc<Library>]) -> Result<u64> {
    let each =
        || libraries.iter().flat_map(|library| library.requirements().map(move |flags| (library, flags)));
    for (flag, clause) in SHARED_CLAUSES {
        let [with, without] =
            [true, false].map(|wanted| each().find(|(_, flags)| (flags & flag != 0) == wanted));
        if let Some(((with, _), (without, _))) = with.zip(without) {
            let (with, without) = (&with.file, &without.file);
            let message =
                format!("a file of {with} has `requires {clause}`, and a file of {without} does not");
            return Err(Error::invalid(message));
        }
    }
    Ok(each().fold(0, |all, (_, flags)| all | flags))
}

/// The number of devices, which is also the host's number.
pub fn device_count() -> i32 {
    PROCESS.explain_refusals();
    PROCESS.host_number()
}

impl Process {
    fn find_devices(&self, library: &Library) -> Result<()> {
        let vendors: BTreeSet<_> = library.images.iter().map(|image| Vendor::of(image.target())).collect();
        let fits =
            |info: &&DeviceInfo| compat::choose_loadable(&library.images, &info.platform()).image.is_some();
        let fitting: Vec<_> =
            vendors.into_iter().flat_map(|vendor| self.runtime.devices_of(vendor)).filter(fits).collect();
        if fitting.is_empty() && !library.images.is_empty() {
            self.runtime.find_for(&library.images)?;
        }
        let verdicts: Vec<_> =
            fitting.into_iter().map(|info| self.check_requirements(info).map(|()| info)).collect();
        let mut devices = self.devices.write();
        for &info in verdicts.iter().flatten() {
            if !devices.iter().any(|device| device.info.id == info.id) {
                let device = Device::new(devices.len() as i32, info.clone());
                devices.push(Box::leak(Box::new(device)));
            }
        }
        verdicts.into_iter().reduce(Result::or).map_or(Ok(()), |verdict| verdict.map(drop))
    }

    pub fn check_requirements(&self, info: &DeviceInfo) -> Result<()> {
        let lack = if self.requirements.load(SeqCst) & REVERSE_OFFLOAD != 0 {
            "`requires reverse_offload`, which omptgt does not support".into()
        } else if self.is_unified() && !self.runtime.open(&info.id)?.reaches_pageable_memory() {
            format!(
                "`requires unified_shared_memory`, and {} ({}) cannot reach ordinary host memory",
                info.id, info.name
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Incompatible, format!("the program has {lack}")))
    }

    pub fn is_unified(&self) -> bool {
        self.requirements.load(SeqCst) & UNIFIED_MEMORY != 0
    }

    pub fn devices(&self) -> Vec<&'static Device> {
        self.devices.read().clone()
    }

    pub fn libraries(&self) -> Vec<Arc<Library>> {
        self.libraries.lock().clone()
    }

    pub fn host_number(&self) -> i32 {
        self.devices.read().len() as i32
    }

    fn explain_refusals(&self) {
        let unsaid = std::mem::take(&mut *self.unsaid.lock());
        unsaid.into_iter().for_each(report::warn);
    }

    /// The device of a construct, or `None` if it is to run on the host.
    pub fn for_construct(&self, number: i64) -> Result<Option<&'static Device>> {
        if self.host_number() == 0 {
            self.explain_refusals();
            return match self.settings.offload {
                Offload::Mandatory => {
                    Err(Error::invalid("OMP_TARGET_OFFLOAD is mandatory, and there is no device"))
                }
                _ => Ok(None),
            };
        }
        let number = if number == DEFAULT_DEVICE { libomp::default_device().into() } else { number };
        self.for_routine(number.try_into().unwrap_or(i32::MAX))
    }

    /// The device that a routine names, or `None` for the host.
    pub fn for_routine(&self, number: i32) -> Result<Option<&'static Device>> {
        let devices = self.devices.read();
        match usize::try_from(number) {
            _ if number == INITIAL_DEVICE => Ok(None),
            Ok(index) if index <= devices.len() => Ok(devices.get(index).copied()),
            _ => {
                let (have, host) = (text::count(devices.len(), "device"), devices.len());
                let message =
                    format!("there is no device {number}: the program has {have}, and {host} is the host");
                Err(Error::new(ErrorKind::NotFound, message))
            }
        }
    }
}
