//! A registered program or library, and the loading of its image on a device.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use super::device::Device;
use super::device_runtime::{self, DeviceRuntime, Indirect};
use super::{background, bitcode, host_image};
use crate::image::{Image, Kind, code::names, images_in};
use crate::omp::abi::{Descriptor, Entry, POINTER_SIZE, file_holding};
use crate::omp::map::{Mapping, NO_STEP, Owner, Storage};
use crate::omp::report;
use crate::omp::tools::ompt;
use crate::runtime::address::HostAddress;
use crate::runtime::{Error, ErrorKind, Kernel, Module, Result, Stream, StreamKind};
use crate::sync::{Mutex, RwLock, init_without_waiting};
use crate::text::printable;

/// An image on a device, ready for regions.
pub(in crate::omp) struct Loaded {
    module: Module,
    /// As the program has it, or as it was compiled from bitcode.
    pub original: Image,
    pub runtime: DeviceRuntime,
    /// On the CPU, whether its kernels would take the team of the thread that calls them for their own.
    pub calls_libomp: bool,
}

/// A target region on one device.
pub(in crate::omp) struct Region {
    library: u64,
    name: String,
    kernel: OnceLock<Result<Kernel>>,
    pub image: Arc<Loaded>,
}

impl Region {
    pub fn kernel(&self) -> Result<&Kernel> {
        self.kernel.get_or_init(|| self.image.module.kernel(&self.name)).as_ref().map_err(Clone::clone)
    }
}

/// By the device's number and the address that stands for a region on the host. Libraries share that address for
/// an inline function.
pub(super) type Regions = RwLock<HashMap<(i32, HostAddress), Vec<Arc<Region>>>>;

/// What loading needs to know of the process.
pub(super) struct Surroundings<'a> {
    pub regions: &'a Regions,
    pub device_count: i32,
    pub is_unified: bool,
}

/// A module, its image with the index that this or its bitcode has, and whether it calls libomp.
type Made = (Module, Image, usize, bool);

/// The progress of a library on one device.
struct Load {
    device: &'static Device,
    module: OnceLock<Result<Made>>,
    loaded: OnceLock<Result<Arc<Loaded>>>,
}

pub(super) struct Library {
    id: u64,
    descriptor: HostAddress,
    /// Its path, fit for printing.
    pub file: String,
    /// Copies, since another thread may still be loading one when the library goes.
    pub images: Vec<Image>,
    image_addresses: Vec<HostAddress>,
    entries: Vec<Entry>,
    /// It is not once it has been unregistered, though it stays usable if that was at exit.
    pub is_registered: AtomicBool,
    /// By device number; `None` once it is unloaded.
    loads: Mutex<Option<HashMap<i32, Arc<Load>>>>,
    /// What [`Self::preload`] has left for the first load on a device.
    preloaded: Mutex<HashMap<i32, Made>>,
}

fn read_image(bytes: Vec<u8>) -> Result<Vec<Image>> {
    let damaged = |reason: String| {
        Error::new(ErrorKind::InvalidImage, format!("a device image cannot be read: {reason}"))
    };
    let images = images_in(bytes).map_err(damaged)?;
    if images.is_empty() { Err(damaged("its format is not known".into())) } else { Ok(images) }
}

fn variable_name(symbol: &str) -> Option<String> {
    Some(printable(&names::demangle(symbol)).into())
}

impl Library {
    /// # Safety
    /// The descriptor is the linker's, and its file stays mapped until [`Self::unload`] has been called.
    pub unsafe fn read(descriptor: &Descriptor) -> Result<Self> {
        static IDS: AtomicU64 = AtomicU64::new(1);
        let address = HostAddress::of(descriptor);
        let file = file_holding(address);
        let (mut images, mut image_addresses) = (Vec::new(), Vec::new());
        // SAFETY: the linker made the descriptor.
        let (raw_images, entries) = unsafe { (descriptor.images(), descriptor.entries()) };
        for bytes in raw_images {
            images.extend(read_image(bytes.into()).map_err(|error| error.context(&file))?);
            image_addresses.resize(images.len(), HostAddress::of(bytes));
        }
        let entries = entries.map_err(|error| error.context(&file))?;
        let (id, is_registered, loads) =
            (IDS.fetch_add(1, SeqCst), AtomicBool::new(true), Mutex::new(Some(HashMap::new())));
        let (descriptor, preloaded) = (address, Mutex::default());
        Ok(Self { id, descriptor, file, images, image_addresses, entries, is_registered, loads, preloaded })
    }

    pub fn is(&self, descriptor: &Descriptor) -> bool {
        self.descriptor == HostAddress::of(descriptor)
    }

    /// The `requires` flags of each of its source files.
    pub fn requirements(&self) -> impl Iterator<Item = u64> {
        self.entries
            .iter()
            .filter_map(|entry| if let Entry::Requires(flags) = entry { Some(*flags) } else { None })
    }

    pub fn has_region(&self, region: HostAddress) -> bool {
        self.entries.iter().any(|entry| matches!(entry, Entry::Region { id, .. } if *id == region))
    }

    /// Loads its image on `device`, once, and tells whether this call did.
    ///
    /// The caller may be a constructor, which holds the dynamic loader's lock. So it waits for another thread only
    /// in the last step, which does not need the loader as a driver's load may. A module that loses the race is dropped
    /// before any of its code has run.
    pub fn load(&self, device: &'static Device, surroundings: &Surroundings) -> Result<bool> {
        let new = || Arc::new(Load { device, module: OnceLock::new(), loaded: OnceLock::new() });
        let Some(load) =
            self.loads.lock().as_mut().map(|loads| loads.entry(device.number).or_insert_with(new).clone())
        else {
            return Ok(false);
        };
        crate::image::prepare_thread();
        let in_file = |error: &Error| error.clone().context(&self.file);
        let preloaded = self.preloaded.lock().remove(&device.number);
        let make = || preloaded.map_or_else(|| self.make_module(device), Ok);
        let &(ref module, ref image, index, calls_libomp) =
            init_without_waiting(&load.module, make).as_ref().map_err(in_file)?;
        module.link().map_err(|error| in_file(&error))?;
        let mut is_first = false;
        let initialise = || {
            is_first = true;
            self.initialise(device, module, image, calls_libomp, surroundings)
        };
        load.loaded.get_or_init(initialise).as_ref().map_err(in_file)?;
        if is_first {
            ompt::load_image(
                &device.tracer,
                &self.file,
                self.image_addresses[index],
                self.images[index].size(),
                self.id,
            );
        }
        Ok(is_first)
    }

    /// Gives a GPU's driver its image and kernels, and runs none of their code. A failure comes again in [`Self::load`].
    pub fn preload(&self, device: &Device) -> Result<()> {
        // Compiling may take longer than a fork or an exit waits.
        if !matches!(device.info.choose(&self.images)?.kind(), Kind::Cubin | Kind::CodeObject) {
            return Ok(());
        }
        let made = self.make_module(device)?;
        let module = made.0.clone();
        module.link()?;
        self.preloaded.lock().insert(device.number, made);
        self.entries.iter().take_while(|_| background::goes_on()).try_for_each(|entry| match entry {
            Entry::Region { name, .. } => module.kernel(name).map(drop),
            _ => Ok(()),
        })
    }

    fn make_module(&self, device: &Device) -> Result<Made> {
        let chosen = device
            .info
            .choose(&self.images)
            .or_else(|error| bitcode::fitting(&self.images, device.info).ok_or(error))?;
        let index = self.images.iter().position(|other| std::ptr::eq(other, chosen)).unwrap_or_default();
        let compiled = (chosen.kind() == Kind::Bitcode).then(|| bitcode::compile(chosen)).transpose()?;
        let image = compiled.as_ref().unwrap_or(chosen);
        device_runtime::prepare_for(image, device)?;
        let number = || *device.number_function.get_or_init(|| host_image::constant_function(device.number));
        let bound = (image.kind() == Kind::Host).then(|| host_image::bind(image, number())).transpose()?;
        // SAFETY: the image is part of the program that is calling us, and so as trusted as that.
        let module =
            unsafe { Module::new(device.open()?, bound.as_ref().map_or(image, |bound| &bound.image))? };
        Ok((module, image.clone(), index, bound.is_some_and(|bound| bound.calls_libomp)))
    }

    fn initialise(
        &self,
        device: &'static Device,
        module: &Module,
        image: &Image,
        calls_libomp: bool,
        surroundings: &Surroundings,
    ) -> Result<Arc<Loaded>> {
        let mut stream = device.open()?.stream_of_kind(StreamKind::Inline)?;
        let indirect = device_runtime::find_indirect(module, &self.entries, &mut stream)?;
        let runtime =
            DeviceRuntime::set_up(module, device, surroundings.device_count, &indirect, &mut stream)?;
        let mut mappings = self.map_variables(module, surroundings.is_unified, &mut stream)?;
        // A region's function pointers are translated as its other pointers are. A larger one is a virtual table.
        let functions = indirect.iter().filter(|function| function.size == POINTER_SIZE);
        mappings.extend(functions.map(|&Indirect { name, host, device, .. }| {
            Mapping::with_storage(host.range(1), variable_name(name), Storage::Foreign(device))
        }));
        stream.sync()?;
        drop(stream);
        // SAFETY: this runs once for each module, and the variables have just been set.
        runtime.after_kernel(unsafe { module.construct() })?;
        let loaded =
            Arc::new(Loaded { module: module.clone(), original: image.clone(), runtime, calls_libomp });
        self.publish(device, &loaded, mappings, surroundings.regions);
        Ok(loaded)
    }

    fn map_variables(
        &self,
        module: &Module,
        is_unified: bool,
        stream: &mut Stream,
    ) -> Result<Vec<Arc<Mapping>>> {
        let mut mappings = Vec::new();
        for entry in &self.entries {
            let &Entry::Global { host, ref name, size } = entry else { continue };
            let global = module.global(name)?;
            if global.len() as u64 != size {
                let (name, there) = (printable(name), global.len());
                return Err(Error::invalid(format!(
                    "`{name}` has {size} bytes on the host and {there} on the device"
                )));
            }
            if is_unified {
                // The variable is a pointer, through which the device uses the host's own storage.
                // SAFETY: the library has these bytes, and whoever closes it has to wait for the lock that we hold. At exit,
                // closed libraries are dropped before each load.
                let bytes = self.loads.lock().as_ref().map(|_| unsafe { host.bytes(global.len()) }.to_vec());
                bytes.map_or(Ok(()), |bytes| stream.write(&global, &bytes))?;
            }
            mappings.push(Mapping::with_storage(
                host.range(size),
                variable_name(name),
                Storage::Variable(global),
            ));
        }
        Ok(mappings)
    }

    fn publish(&self, device: &Device, loaded: &Arc<Loaded>, mappings: Vec<Arc<Mapping>>, regions: &Regions) {
        let loads = self.loads.lock();
        if loads.is_none() {
            return;
        }
        let (mut table, mut regions) = (device.table.lock(), regions.write());
        for mapping in mappings {
            if table.find(&mapping.host).is_none() {
                table.insert(mapping, Some(Owner::Library(self.id)), NO_STEP);
            }
        }
        for entry in &self.entries {
            if let Entry::Region { id, name } = entry {
                let region = Region {
                    library: self.id,
                    name: name.clone(),
                    kernel: OnceLock::new(),
                    image: loaded.clone(),
                };
                regions.entry((device.number, *id)).or_default().push(Arc::new(region));
            }
        }
    }

    fn destruct(&self, load: &Load) {
        let Some(Ok(loaded)) = load.loaded.get() else { return };
        match loaded.module.destruct() {
            // A forked child cannot reach its parent's GPU, where the objects are the parent's to destroy.
            // A driver that has shut down has taken them with it.
            Err(error) if error.kind() == ErrorKind::Unavailable => {}
            outcome => loaded.runtime.after_kernel(outcome).unwrap_or_else(|error| {
                report::warn(format_args!("{}: device destructors: {error}", self.file));
            }),
        }
    }

    /// Runs its destructors on each GPU, and leaves it loaded.
    pub fn run_destructors(&self) {
        let loads: Vec<_> = self.loads.lock().iter().flat_map(HashMap::values).cloned().collect();
        loads.iter().for_each(|load| self.destruct(load));
    }

    /// Takes it off every device, and tells whether it was on any.
    pub fn unload(&self, regions: &Regions) -> bool {
        self.preloaded.lock().clear();
        let loads = self.loads.lock().take().unwrap_or_default();
        for load in loads.values() {
            let (mut table, mut regions) = (load.device.table.lock(), regions.write());
            for entry in &self.entries {
                match *entry {
                    Entry::Global { host, .. } | Entry::Indirect { host, .. } => {
                        let own = table
                            .find(&host.range(0))
                            .filter(|found| found.owner == Some(Owner::Library(self.id)));
                        own.map(|found| found.mapping.clone()).map(|mapping| table.remove(&mapping));
                    }
                    Entry::Region { id, .. } => {
                        let key = (load.device.number, id);
                        let mut others = regions.remove(&key).unwrap_or_default();
                        others.retain(|region| region.library != self.id);
                        regions.extend((!others.is_empty()).then_some((key, others)));
                    }
                    Entry::Requires(_) => {}
                }
            }
            drop((table, regions));
            self.destruct(load);
        }
        !loads.is_empty()
    }

    pub fn is_mapped(&self) -> bool {
        file_holding(self.descriptor) == self.file
    }

    /// Undoes [`Self::unload`] at exit if its file is still mapped, and tells whether it did.
    pub fn reopen(&self) -> bool {
        let is_mapped = self.is_mapped();
        *self.loads.lock() = is_mapped.then(HashMap::new);
        is_mapped
    }
}
