//! What the whole process shares: the registered programs and libraries, and the numbers of the devices.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use super::device::Device;
use super::library::{Library, Region, Regions, Surroundings};
use super::queued::Queued;
use super::{background, bitcode, calls};
use crate::compat::Vendor;
use crate::omp::abi::libomp;
use crate::omp::settings::{Offload, Settings};
use crate::omp::tools::{Profile, TraceFile, ompt};
use crate::omp::{exit, report};
use crate::plugins::fork::ForkCount;
use crate::runtime::address::HostAddress;
use crate::runtime::{DeviceInfo, Error, ErrorKind, Options, Result, Runtime};
use crate::sync::{Mutex, RwLock};
use crate::text;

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
pub(in crate::omp) const DEFAULT_DEVICE: i64 = -1;
/// `omp_initial_device`, for a routine.
const INITIAL_DEVICE: i32 = -1;

pub(in crate::omp) struct Process {
    pub settings: Settings,
    pub profile: Option<Profile>,
    trace: Mutex<Option<TraceFile>>,
    /// A forked child inherits the records of this one, and must not write them.
    first: ForkCount,
    runtime: Runtime,
    /// A device keeps its number for good, even after the library that asked for it is gone.
    devices: RwLock<Vec<&'static Device>>,
    /// Whether the devices that no image fits are to be numbered when the program next asks.
    pub(super) wants_all_devices: AtomicBool,
    pub(super) libraries: Mutex<Vec<Arc<Library>>>,
    /// The last one that was unregistered without ever having been loaded.
    pub(super) last_unused: Mutex<Option<Arc<Library>>>,
    pub(super) regions: Regions,
    pub queued: Queued,
    /// Counts registrations, so that a device sees at a glance whether it has loaded them all.
    pub(super) generation: AtomicU64,
    /// The `requires` flags of the libraries, and those that were registered apart.
    pub(super) requirements: [AtomicU64; 2],
    /// Why a library found no device. It is printed once the program asks for one, not at start-up.
    pub(super) pending_warnings: Mutex<Vec<String>>,
}

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

pub(in crate::omp) static PROCESS: LazyLock<Process> = LazyLock::new(|| {
    let settings = Settings::from_env().unwrap_or_else(|error| report::fatal(error));
    report::set_info(settings.info);
    let trace = settings.trace.as_deref().map(TraceFile::new);
    HAS_STARTED.store(true, SeqCst);
    Process {
        runtime: Runtime::new(Options {
            trace: trace.as_ref().map(|file| file.trace.clone()),
            ..settings.runtime.clone()
        }),
        profile: settings.profile.then(Profile::default),
        trace: Mutex::new(trace),
        first: ForkCount::current(),
        settings,
        devices: RwLock::default(),
        wants_all_devices: AtomicBool::new(false),
        libraries: Mutex::default(),
        last_unused: Mutex::default(),
        regions: Regions::default(),
        queued: Queued::default(),
        generation: AtomicU64::new(0),
        requirements: Default::default(),
        pending_warnings: Mutex::default(),
    }
});

/// The process, if it has started and the profile and the trace are its own.
pub(super) fn reporting() -> Option<&'static Process> {
    HAS_STARTED.load(SeqCst).then(|| &*PROCESS).filter(|process| process.first.is_current())
}

/// Writes the trace, once. Another thread that wants to end the process waits for that.
pub(super) fn finish_trace() {
    if let Some(mut trace) = reporting().map(|process| process.trace.lock()) {
        trace.take().inspect(TraceFile::finish);
    }
}

/// A library's own exit handler unregisters it. If it had been loaded, ours runs before that one, and keeps it from
/// being unloaded. If not, ours runs right after, and brings it back.
pub(super) fn watch_exit() {
    exit::run_first(|| {
        background::stop();
        // libomp would wait for them too, but only once NVIDIA's driver has shut down.
        reporting().inspect(|_| libomp::finish_initial_task());
        exit::begin();
        let unused = (!calls::is_inconsistent()).then(|| PROCESS.last_unused.lock().take()).flatten();
        if let Some(library) = unused.filter(|library| library.reopen()) {
            let mut libraries = PROCESS.libraries.lock();
            libraries.push(library);
            let _ = PROCESS.update_requirements(&libraries);
            PROCESS.generation.fetch_add(1, SeqCst);
        }
    });
}

impl Process {
    /// Fails if the libraries disagree.
    pub(super) fn update_requirements(&self, libraries: &[Arc<Library>]) -> Result<()> {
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
        self.requirements[0].store(each().fold(0, |all, (_, flags)| all | flags), SeqCst);
        Ok(())
    }

    fn requires(&self, flag: u64) -> bool {
        self.requirements.iter().any(|flags| flags.load(SeqCst) & flag != 0)
    }

    /// Whether host memory is used where it is on this device, unless a clause asks for a copy.
    pub fn maps_in_place(&self, device: &Device) -> bool {
        device.is_zero_copy || self.requires(UNIFIED_MEMORY)
    }

    fn check_requirements(&self, info: &DeviceInfo) -> Result<()> {
        let lack = if self.requires(REVERSE_OFFLOAD) {
            "`requires reverse_offload`, which omptgt does not support".into()
        } else if self.requires(UNIFIED_MEMORY) && !info.capabilities.reaches_pageable_memory {
            format!(
                "`requires unified_shared_memory`, and {} ({}) cannot reach ordinary host memory",
                info.id, info.name
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Incompatible, format!("the program has {lack}")))
    }

    /// Numbers the devices that a library fits. If there is none, the error says why.
    pub(super) fn add_devices_for(&'static self, library: &Library) -> Result<()> {
        let vendors: BTreeSet<_> = library.images.iter().map(|image| Vendor::of(image.target())).collect();
        let fits = |info: &&DeviceInfo| {
            info.choose(&library.images).is_ok() || bitcode::fitting(&library.images, info).is_some()
        };
        let fitting: Vec<_> =
            vendors.into_iter().flat_map(|vendor| self.runtime.devices_of(vendor)).filter(fits).collect();
        if fitting.is_empty() && !library.images.is_empty() {
            self.runtime.find_for(&library.images)?;
        }
        self.add_devices(fitting)
    }

    fn add_devices(&'static self, candidates: Vec<&'static DeviceInfo>) -> Result<()> {
        let verdicts: Vec<_> =
            candidates.into_iter().map(|info| self.check_requirements(info).map(|()| info)).collect();
        let mut devices = self.devices.write();
        for &info in verdicts.iter().flatten() {
            if !devices.iter().any(|device| device.info.id == info.id) {
                let device = Device::new(devices.len() as i32, info, &self.runtime, &self.settings);
                devices.push(Box::leak(Box::new(device)));
            }
        }
        verdicts.into_iter().reduce(Result::or).map_or(Ok(()), |verdict| verdict.map(drop))
    }

    /// Tells the tool of new devices, and prepares for `fork` and `exit` now that libomp and their drivers run.
    pub(super) fn announce_devices(&self) {
        let devices = self.devices();
        let works_after_fork = |device: &&Device| device.info.capabilities.works_after_fork;
        calls::watch_forks(devices.is_empty() || devices.iter().any(works_after_fork));
        watch_exit();
        devices.into_iter().for_each(|device| ompt::initialize_device(&device.tracer));
    }

    /// Opens the GPU that the program is likely to use, so that its first region does not wait for that. A rank that
    /// sees several may still choose one, and must not take memory on another. A failure shows at the first use.
    ///
    /// Only what follows the opening is left to the background: that takes 100 ms, and some programs start at once.
    pub(super) fn start_likely_gpu(&self, library: Arc<Library>) {
        let (devices, settings) = (self.devices(), &self.settings);
        let is_gpu = |device: &&&Device| !device.info.capabilities.is_cpu;
        let is_certain = settings.rank.is_none() || devices.iter().filter(is_gpu).count() == 1;
        let number = settings.default_device.or(is_certain.then_some(0)).filter(|_| settings.starts_early);
        let Some(&device) = number.and_then(|number| devices.get(number)).filter(is_gpu) else { return };
        if let Ok(open) = device.open() {
            let _ = open.stream();
            background::start(move || {
                let _ = library.preload(device);
                open.pin_ahead(background::goes_on);
            });
        }
    }

    /// It is put off until the program asks, so that the devices that its images fit come first.
    #[inline]
    fn add_remaining_devices(&'static self) {
        if self.wants_all_devices.load(SeqCst) {
            let all =
                [Vendor::Nvidia, Vendor::Amd, Vendor::Host].map(|vendor| self.runtime.devices_of(vendor));
            let _ = self.add_devices(all.into_iter().flatten().collect());
            self.wants_all_devices.store(false, SeqCst);
            self.announce_devices();
        }
    }

    /// It changes whenever code may have been loaded where other code was.
    pub fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    pub fn devices(&self) -> Vec<&'static Device> {
        self.devices.read().clone()
    }

    /// The number of devices, which is also the host's number.
    pub fn host_number(&'static self) -> i32 {
        self.add_remaining_devices();
        self.devices.read().len() as i32
    }

    pub(super) fn print_pending_warnings(&self) {
        let warnings = std::mem::take(&mut *self.pending_warnings.lock());
        warnings.into_iter().for_each(report::warn);
    }

    /// The device of a construct, or `None` if it is to run on the host. No region is left queued on it.
    pub fn for_construct(&'static self, number: i64) -> Result<Option<&'static Device>> {
        self.with_nothing_queued(self.for_region(number)?)
    }

    /// As [`Self::for_construct`], for a region, which may join those that are queued.
    pub fn for_region(&'static self, number: i64) -> Result<Option<&'static Device>> {
        if self.host_number() == 0 {
            self.print_pending_warnings();
            return match self.settings.offload {
                Offload::Mandatory => {
                    Err(Error::invalid("OMP_TARGET_OFFLOAD is mandatory, and there is no device"))
                }
                _ => Ok(None),
            };
        }
        let number = if number == DEFAULT_DEVICE { libomp::default_device().into() } else { number };
        self.numbered(number.try_into().unwrap_or(i32::MAX))
    }

    /// The device that a routine names, or `None` for the host. No region is left queued on it.
    pub fn for_routine(&'static self, number: i32) -> Result<Option<&'static Device>> {
        self.with_nothing_queued(self.numbered(number)?)
    }

    fn with_nothing_queued(&self, device: Option<&'static Device>) -> Result<Option<&'static Device>> {
        device.map_or(Ok(()), |device| self.queued.finish(device)).map(|()| device)
    }

    fn numbered(&'static self, number: i32) -> Result<Option<&'static Device>> {
        self.add_remaining_devices();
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

    fn load(&'static self, library: &Library, device: &'static Device) -> Result<()> {
        self.check_requirements(device.info).map_err(|error| error.context(&library.file))?;
        let (device_count, is_unified) = (self.host_number(), self.requires(UNIFIED_MEMORY));
        if library.load(device, &Surroundings { regions: &self.regions, device_count, is_unified })? {
            watch_exit();
        }
        Ok(())
    }

    /// Unloads the libraries that were kept at exit, and that are `unwanted` after all.
    pub(super) fn drop_unregistered(&self, unwanted: impl Fn(&Library) -> bool) {
        let libraries = self.libraries.lock().clone();
        for library in
            libraries.iter().filter(|library| !library.is_registered.load(SeqCst) && unwanted(library))
        {
            self.libraries.lock().retain(|other| !Arc::ptr_eq(other, library));
            library.unload(&self.regions);
        }
    }

    /// Loads every library that fits, since any construct may name one's variables.
    pub fn load_libraries(&'static self, device: &'static Device) -> Result<()> {
        if exit::has_begun() {
            // An exit handler can close a library, whose addresses may then be used again.
            self.drop_unregistered(|library| !library.is_mapped());
        }
        let generation = self.generation.load(SeqCst);
        if device.loaded_generation.load(SeqCst) != generation {
            background::stop();
            let libraries = self.libraries.lock().clone();
            for library in libraries {
                match self.load(&library, device) {
                    // That matters only once one of its regions is to run here.
                    Err(error) if error.kind() == ErrorKind::Incompatible => {}
                    other => other?,
                }
            }
            device.loaded_generation.store(generation, SeqCst);
        }
        Ok(())
    }

    pub fn region(&'static self, device: &'static Device, id: HostAddress) -> Result<Arc<Region>> {
        if let Some(region) =
            self.regions.read().get(&(device.number, id)).and_then(|regions| regions.first())
        {
            return Ok(region.clone());
        }
        let owner = self.libraries.lock().iter().find(|library| library.has_region(id)).cloned();
        let refusal = owner.and_then(|library| self.load(&library, device).err()).map(|error| match error.kind() {
            ErrorKind::Incompatible => {
                let fix = "if another device fits this library, choose it with OMP_DEFAULT_DEVICE or a `device` clause";
                Error::new(error.kind(), format!("{error}\nfix: {fix}"))
            }
            _ => error,
        });
        Err(refusal.unwrap_or_else(|| {
            Error::invalid("no registered image has this region; link with the offload flags")
        }))
    }
}
