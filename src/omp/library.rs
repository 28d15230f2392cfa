//! A registered program or library, and the loading of its image on a device.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::abi::{Descriptor, Entry};
use super::device::Device;
use super::heap::Memory;
use super::process::PROCESS;
use super::source::file_holding;
use super::table::{Mapping, Owner};
use super::{host_image, host_memory, ompt, report};
use crate::compat::Vendor;
use crate::image::{Binary, Image, Kind, code::names};
use crate::plugins::Address;
use crate::runtime::{Buffer, Dims, Error, ErrorKind, Kernel, Module, Result, Stream};
use crate::text::printable;

const RPC_CLIENTS: [&str; 2] = ["__llvm_rpc_client", "__llvm_libc_rpc_client"];
/// For `malloc` on AMD under LLVM 19, which never frees.
const DEFAULT_HEAP: u64 = 512 << 20;
/// Ticks in a second of the clock behind `omp_get_wtime`, where the driver does not say.
const NVIDIA_CLOCK: u64 = 1_000_000_000;
const AMD_CLOCK: u64 = 100_000_000;

/// A target region on one device.
pub(super) struct Region {
    library: u64,
    module: Module,
    name: String,
    kernel: OnceLock<Result<Kernel>>,
}

impl Region {
    pub fn kernel(&self) -> Result<&Kernel> {
        self.kernel.get_or_init(|| self.module.kernel(&self.name)).as_ref().map_err(Clone::clone)
    }
}

type Load = Arc<OnceLock<Result<Loaded>>>;

pub(super) struct Library {
    id: u64,
    descriptor: Address,
    /// Its path, fit for printing.
    pub file: String,
    /// Copies, since another thread may still be loading one when the library goes.
    pub images: Vec<Image>,
    image_addresses: Vec<Address>,
    entries: Vec<Entry>,
    /// By device number; `None` once it is unregistered.
    loads: Mutex<Option<HashMap<i32, (&'static Device, Load)>>>,
}

struct Loaded {
    module: Module,
    /// Memory to which the image's variables point.
    kept: Vec<Buffer>,
    destructor: Option<Kernel>,
}

fn read_image(bytes: Vec<u8>) -> Result<Vec<Image>> {
    let damaged = |reason: String| {
        Error::new(ErrorKind::InvalidImage, format!("a device image cannot be read: {reason}"))
    };
    if bytes.starts_with(b"\x7fELF")
        && let Some(image) = Image::from_host_library(bytes.clone())
    {
        return Ok(vec![image]);
    }
    let binary = Binary::read(bytes).map_err(|error| damaged(error.to_string()))?;
    match (binary.problems().first(), binary.images()) {
        (Some(problem), _) => Err(damaged(problem.to_string())),
        (None, []) => Err(damaged("its format is not known".into())),
        (None, images) => Ok(images.to_vec()),
    }
}

impl Library {
    pub fn read(descriptor: &Descriptor) -> Result<Self> {
        static IDS: AtomicU64 = AtomicU64::new(1);
        let address = std::ptr::from_ref(descriptor) as Address;
        let file = file_holding(address);
        let (mut images, mut image_addresses) = (Vec::new(), Vec::new());
        for (address, bytes) in descriptor.images() {
            images.extend(read_image(bytes).map_err(|error| error.context(&file))?);
            image_addresses.resize(images.len(), address);
        }
        let entries = descriptor.entries().map_err(|error| error.context(&file))?;
        let (id, loads) = (IDS.fetch_add(1, SeqCst), Mutex::new(Some(HashMap::new())));
        Ok(Self { id, descriptor: address, file, images, image_addresses, entries, loads })
    }

    pub fn is(&self, descriptor: &Descriptor) -> bool {
        self.descriptor == std::ptr::from_ref(descriptor) as Address
    }

    /// The `requires` flags of each of its source files.
    pub fn requirements(&self) -> impl Iterator<Item = u64> {
        self.entries
            .iter()
            .filter_map(|entry| if let Entry::Requires(flags) = entry { Some(*flags) } else { None })
    }

    pub fn has_region(&self, region: Address) -> bool {
        self.entries.iter().any(|entry| matches!(entry, Entry::Region { id, .. } if *id == region))
    }

    /// Loads its image on `device`, once. No lock is held meanwhile, as the host plugin calls the loader.
    pub fn load(&self, device: &'static Device) -> Result<()> {
        let load = match &mut *self.loads.lock() {
            Some(loads) => loads.entry(device.number).or_insert_with(|| (device, Load::default())).1.clone(),
            None => return Ok(()),
        };
        let mut fresh = None;
        let loaded = load.get_or_init(|| {
            PROCESS.check_requirements(&device.info)?;
            let image = device.info.choose(&self.images)?;
            fresh = self.images.iter().position(|other| std::ptr::eq(other, image));
            self.load_image(device, image)
        });
        loaded.as_ref().map_err(|error| error.clone().context(&self.file))?;
        if let Some(index) = fresh {
            ompt::load_image(
                device,
                &self.file,
                self.image_addresses[index],
                self.images[index].size(),
                self.id,
            );
        }
        Ok(())
    }

    fn load_image(&self, device: &Device, image: &Image) -> Result<Loaded> {
        let runtime = &device.open()?.runtime;
        if let Some(client) =
            image.code()?.globals.iter().find(|global| RPC_CLIENTS.contains(&global.name.as_str()))
        {
            let reason = format!(
                "the image has `{}`: it needs the server of LLVM's GPU libc, which omptgt lacks",
                client.name
            );
            return Err(Error::new(ErrorKind::InvalidImage, reason));
        }
        let number = || *device.number_function.get_or_init(|| host_image::constant_function(device.number));
        let bound = (image.kind() == Kind::Host).then(|| host_image::bind(image, number())).transpose()?;
        // SAFETY: the image is part of the program that is calling us.
        let module = unsafe { runtime.load([bound.as_ref().unwrap_or(image)])? };
        let (mut loaded, mut stream) =
            (Loaded { module, kept: Vec::new(), destructor: None }, runtime.stream()?);
        loaded.describe_device(device, &self.entries, &mut stream)?;
        let mut globals = loaded.indirect_functions(&self.entries, &mut stream)?;
        for entry in &self.entries {
            let &Entry::Global { host, ref name, size } = entry else { continue };
            let global = loaded.module.global(name)?;
            if global.len() as u64 != size {
                let (name, there) = (printable(name), global.len());
                return Err(Error::invalid(format!(
                    "`{name}` has {size} bytes on the host and {there} on the device"
                )));
            }
            if PROCESS.is_unified() {
                // The variable is a pointer, through which the device uses the host's own storage.
                host_memory::with_bytes(host..host + size, |bytes| stream.write(&global, bytes))?;
            }
            let variable = Some(printable(&names::demangle(name)).into());
            globals.push(Mapping::resident(host..host + size, variable, global.into()));
        }
        let [constructor, destructor] =
            ["init", "fini"].map(|phase| loaded.lifetime_kernel(phase, &mut stream));
        loaded.destructor = destructor?;
        run_alone(constructor?.as_ref(), &mut stream)?;
        self.publish(device, &loaded.module, globals);
        Ok(loaded)
    }

    fn publish(&self, device: &Device, module: &Module, globals: Vec<Arc<Mapping>>) {
        let loads = self.loads.lock();
        if loads.is_none() {
            return;
        }
        let (mut table, mut regions) = (device.table.lock(), device.regions.write());
        for mapping in globals {
            if table.find(&mapping.host).is_none() {
                table.insert(mapping, Some(Owner::Library(self.id)), 0);
            }
        }
        for entry in &self.entries {
            if let Entry::Region { id, name } = entry {
                let region = Region {
                    library: self.id,
                    module: module.clone(),
                    name: name.clone(),
                    kernel: OnceLock::new(),
                };
                regions.entry(*id).or_default().push(Arc::new(region));
            }
        }
    }

    pub fn unload(&self) {
        let loads = self.loads.lock().take();
        for (device, load) in loads.into_iter().flat_map(HashMap::into_values) {
            let (mut table, mut regions) = (device.table.lock(), device.regions.write());
            for entry in &self.entries {
                match *entry {
                    Entry::Global { host, .. } | Entry::Indirect { host, .. } => {
                        let own = table
                            .find(&(host..host))
                            .filter(|found| found.owner == Some(Owner::Library(self.id)));
                        own.map(|found| found.mapping.clone()).map(|mapping| table.remove(&mapping));
                    }
                    Entry::Region { id, .. } => {
                        let mut others = regions.remove(&id).unwrap_or_default();
                        others.retain(|region| region.library != self.id);
                        regions.extend((!others.is_empty()).then_some((id, others)));
                    }
                    _ => {}
                }
            }
            drop((table, regions));
            if let Some(Ok(Loaded { destructor: Some(destructor), .. })) = load.get() {
                let ran =
                    device.open().and_then(|open| run_alone(Some(destructor), &mut open.runtime.stream()?));
                ran.unwrap_or_else(|error| {
                    report::warn(format_args!("{}: device destructors: {error}", self.file))
                });
            }
        }
    }
}

/// Runs a kernel, if there is one, on one thread, and waits for the stream.
fn run_alone(kernel: Option<&Kernel>, stream: &mut Stream) -> Result<()> {
    // SAFETY: the kernels that run constructors and destructors take no arguments.
    kernel.map_or(Ok(()), |kernel| unsafe { stream.launch(kernel, Dims::default(), &[]) })?;
    stream.sync()
}

impl Loaded {
    fn has(&self, variable: &str) -> bool {
        self.module.code().globals.iter().any(|global| global.name == variable)
    }

    fn read_word(&self, variable: &str, stream: &mut Stream) -> Result<u64> {
        let mut word = [0; 8];
        stream.read(&mut word, &self.module.global(variable)?)?;
        Ok(u64::from_ne_bytes(word))
    }

    /// Fills as much of a variable as it has, unless the optimiser removed it.
    fn set(&self, variable: &str, words: &[u64], stream: &mut Stream) -> Result<()> {
        if !self.has(variable) {
            return Ok(());
        }
        let global = self.module.global(variable)?;
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_ne_bytes()).take(global.len()).collect();
        stream.write(&global.slice(0..bytes.len())?, &bytes)
    }

    fn keep(&mut self, len: usize, words: &[u64], stream: &mut Stream) -> Result<Address> {
        let buffer = stream.device().alloc(len)?;
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        stream.write(&buffer.slice(0..bytes.len())?, &bytes)?;
        let address = buffer.address();
        self.kept.push(buffer);
        Ok(address)
    }

    /// Mappings through which a region's function pointers are translated, as its other pointers are.
    fn indirect_functions(&self, entries: &[Entry], stream: &mut Stream) -> Result<Vec<Arc<Mapping>>> {
        let mut mappings = Vec::new();
        for entry in entries {
            // A larger one is a table of virtual functions.
            if let &Entry::Indirect { host, ref name, size: 8 } = entry {
                let memory = Memory::borrowed(self.read_word(name, stream)?);
                mappings.push(Mapping::resident(
                    host..host + 1,
                    Some(printable(&names::demangle(name)).into()),
                    memory,
                ));
            }
        }
        Ok(mappings)
    }

    /// Tells LLVM's device runtime where it is.
    fn describe_device(&mut self, device: &Device, entries: &[Entry], stream: &mut Stream) -> Result<()> {
        let (Some(limits), settings) = (&device.info.limits, &PROCESS.settings) else { return Ok(()) };
        let mut calls = Vec::new();
        for entry in entries {
            if let Entry::Indirect { host, name, size } = entry {
                let there = self.read_word(name, stream)?;
                calls.extend((0..*size).step_by(size_of::<Address>()).map(|at| [host + at, there + at]));
            }
        }
        calls.sort_unstable();
        let table =
            if calls.is_empty() { 0 } else { self.keep(size_of_val(&*calls), calls.as_flattened(), stream)? };
        let is_amd = Vendor::of(&device.info.target) == Vendor::Amd;
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let warps = u64::from(limits.compute_units) * u64::from(2 * limits.max_threads / limits.warp_size);
        let environment = [
            pair(0, PROCESS.host_number() as u32),
            pair(device.number as u32, settings.shared_size),
            stream.device().raw().clock_rate().unwrap_or(if is_amd { AMD_CLOCK } else { NVIDIA_CLOCK }),
            table,
            calls.len() as u64,
            warps,
        ];
        self.set("__omp_rtl_device_environment", &environment, stream)?;
        let pool = "__omp_rtl_device_memory_pool";
        if is_amd && self.has(pool) {
            let default = device.info.memory.map_or(DEFAULT_HEAP, |memory| DEFAULT_HEAP.min(memory / 16));
            let len = settings.heap_size.unwrap_or(default as usize);
            let heap = self.keep(len, &[], stream)?;
            self.set(pool, &[heap, len as u64], stream)?;
        }
        Ok(())
    }

    /// The kernel that runs the constructors (`init`) or destructors (`fini`), ready to be launched.
    fn lifetime_kernel(&mut self, phase: &str, stream: &mut Stream) -> Result<Option<Kernel>> {
        let names = [format!("amdgcn.device.{phase}"), format!("nvptx$device${phase}")];
        let module = self.module.clone();
        let Some(kernel) = module.code().kernels.iter().find(|kernel| names.contains(&kernel.name)) else {
            return Ok(None);
        };
        // NVIDIA's linker makes no arrays of them. Each has a variable, whose name ends in its priority.
        let prefix = format!("__{phase}_array_object_");
        let mut functions = Vec::new();
        for global in module.code().globals.iter().filter(|global| global.name.starts_with(&prefix)) {
            let priority = global.name.rsplit('_').next().and_then(|digits| digits.parse::<u32>().ok());
            functions.push((priority, self.read_word(&global.name, stream)?));
        }
        if kernel.name == names[1] {
            functions.sort_by_key(|&(priority, _)| priority);
            let array: Vec<_> = functions.into_iter().map(|(_, function)| function).collect();
            let start = self.keep(size_of_val(&*array), &array, stream)?;
            self.set(&format!("__{phase}_array_start"), &[start], stream)?;
            self.set(&format!("__{phase}_array_end"), &[start + size_of_val(&*array) as u64], stream)?;
        }
        module.kernel(&kernel.name).map(Some)
    }
}
