//! A registered program or library, and the loading of its image on a device.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::abi::{Descriptor, Entry};
use super::device::Device;
use super::device_output::Ring;
use super::loaded::{self, Loaded};
use super::process::PROCESS;
use super::source::file_holding;
use super::table::{Mapping, Owner};
use super::{host_image, host_memory, ompt, report};
use crate::image::{Binary, Image, Kind, code::names};
use crate::plugins::Address;
use crate::runtime::{Error, ErrorKind, Kernel, Module, Result};
use crate::text::printable;

const RPC_CLIENTS: [&str; 2] = ["__llvm_rpc_client", "__llvm_libc_rpc_client"];

/// A target region on one device.
pub(super) struct Region {
    library: u64,
    module: Module,
    name: String,
    kernel: OnceLock<Result<Kernel>>,
    /// Whether its image has our device runtime, rather than LLVM's.
    pub has_our_runtime: bool,
    pub output: Option<Arc<Ring>>,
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
        let code = image.code()?;
        if let Some(client) = code.globals.iter().find(|global| RPC_CLIENTS.contains(&global.name.as_str())) {
            let reason = format!(
                "the image has `{}`: it needs the server of LLVM's GPU libc, which omptgt lacks",
                client.name
            );
            return Err(Error::new(ErrorKind::InvalidImage, reason));
        }
        let number = || *device.number_function.get_or_init(|| host_image::constant_function(device.number));
        let bound = (image.kind() == Kind::Host).then(|| host_image::bind(image, number())).transpose()?;
        loaded::reserve_for(&code, runtime);
        // SAFETY: the image is part of the program that is calling us.
        let module = unsafe { runtime.load([bound.as_ref().unwrap_or(image)])? };
        let (mut loaded, mut stream) = (Loaded::new(module), runtime.stream()?);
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
        loaded.run_alone(constructor?.as_ref(), &mut stream)?;
        self.publish(device, &loaded, globals);
        Ok(loaded)
    }

    fn publish(&self, device: &Device, loaded: &Loaded, globals: Vec<Arc<Mapping>>) {
        let loads = self.loads.lock();
        if loads.is_none() {
            return;
        }
        let has_our_runtime = loaded::has_our_runtime(loaded.module.code());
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
                    module: loaded.module.clone(),
                    name: name.clone(),
                    kernel: OnceLock::new(),
                    has_our_runtime,
                    output: loaded.output.clone(),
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
            if let Some(Ok(loaded @ Loaded { destructor: Some(destructor), .. })) = load.get() {
                let ran = device
                    .open()
                    .and_then(|open| loaded.run_alone(Some(destructor), &mut open.runtime.stream()?));
                ran.unwrap_or_else(|error| {
                    report::warn(format_args!("{}: device destructors: {error}", self.file))
                });
            }
        }
    }
}
