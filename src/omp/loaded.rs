//! An image on a device, and what its device runtime needs from the host.

use std::sync::Arc;

use super::abi::Entry;
use super::device::Device;
use super::device_output::{RING_WORDS, Ring};
use super::heap::Memory;
use super::process::PROCESS;
use super::table::Mapping;
use crate::compat::Vendor;
use crate::image::{Code, code::names};
use crate::plugins::Address;
use crate::runtime::{self, Buffer, DeviceInfo, Dims, Kernel, Module, Result, Stream};
use crate::text::printable;

/// Laid out as in `device-rtl/src/settings.rs`.
const OUR_SETTINGS: &str = "__omptgt_device_settings";
/// For a thread on NVIDIA whose calls the linker cannot bound. The driver's 1 KiB is too little for tasks.
const DEFAULT_STACK: usize = 8 << 10;
/// Ample, as LLVM 19's `malloc` on AMD never frees, and every thread may have variables there.
const DEFAULT_HEAP: u64 = 512 << 20;
/// Ticks in a second of the clock behind `omp_get_wtime`, where the driver does not say.
const NVIDIA_CLOCK: u64 = 1_000_000_000;
const AMD_CLOCK: u64 = 100_000_000;

pub(super) struct Loaded {
    pub module: Module,
    /// Memory to which the image's variables point.
    kept: Vec<Buffer>,
    pub destructor: Option<Kernel>,
    pub output: Option<Arc<Ring>>,
}

pub(super) fn has_our_runtime(code: &Code) -> bool {
    code.globals.iter().any(|global| global.name == OUR_SETTINGS)
}

fn heap_size(device: &DeviceInfo) -> usize {
    let default = device.memory.map_or(DEFAULT_HEAP, |memory| DEFAULT_HEAP.min(memory / 16));
    PROCESS.settings.heap_size.unwrap_or(default as usize)
}

/// Raises the limits of NVIDIA's driver for our device runtime. The driver takes the heap only once code uses it.
pub(super) fn reserve_for(code: &Code, device: &runtime::Device) {
    if has_our_runtime(code) {
        let needs_stack = code.kernels.iter().any(|kernel| kernel.dynamic_stack);
        let stack = PROCESS.settings.stack_size.or(needs_stack.then_some(DEFAULT_STACK));
        // It refuses once another image has used its heap, which then has to do.
        let _ = device.raw().reserve(stack, Some(heap_size(device.info())));
    }
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

impl Loaded {
    pub fn new(module: Module) -> Self {
        Self { module, kept: Vec::new(), destructor: None, output: None }
    }

    /// Runs a kernel, if there is one, on one thread, and waits for the stream.
    pub fn run_alone(&self, kernel: Option<&Kernel>, stream: &mut Stream) -> Result<()> {
        // SAFETY: the kernels that run constructors and destructors take no arguments.
        kernel.map_or(Ok(()), |kernel| unsafe { stream.launch(kernel, Dims::default(), &[]) })?;
        let outcome = stream.sync();
        self.output.iter().for_each(|ring| ring.print(outcome.is_err()));
        outcome
    }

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
    pub fn indirect_functions(&self, entries: &[Entry], stream: &mut Stream) -> Result<Vec<Arc<Mapping>>> {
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

    /// Tells the image's device runtime where it is.
    pub fn describe_device(&mut self, device: &Device, entries: &[Entry], stream: &mut Stream) -> Result<()> {
        let (Some(limits), settings) = (&device.info.limits, &PROCESS.settings) else { return Ok(()) };
        let is_amd = Vendor::of(&device.info.target) == Vendor::Amd;
        let clock =
            stream.device().raw().clock_rate().unwrap_or(if is_amd { AMD_CLOCK } else { NVIDIA_CLOCK });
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
        if has_our_runtime(self.module.code()) {
            let numbers = pair(PROCESS.host_number() as u32, device.number as u32);
            let mut services = [0; 4];
            if is_amd {
                let len = heap_size(&device.info);
                let ring = self.output.insert(Arc::new(Ring::new(stream.device())?)).address();
                services = [self.keep(len, &[], stream)?, len as u64, ring, RING_WORDS as u64];
            }
            let words = [
                &[numbers, clock, settings.cancellation.into()][..],
                &services,
                &[table, calls.len() as u64],
            ];
            return self.set(OUR_SETTINGS, &words.concat(), stream);
        }
        let warps = u64::from(limits.compute_units) * u64::from(2 * limits.max_threads / limits.warp_size);
        let environment = [
            pair(0, PROCESS.host_number() as u32),
            pair(device.number as u32, settings.shared_size),
            clock,
            table,
            calls.len() as u64,
            warps,
        ];
        self.set("__omp_rtl_device_environment", &environment, stream)?;
        let pool = "__omp_rtl_device_memory_pool";
        if is_amd && self.has(pool) {
            let len = heap_size(&device.info);
            let heap = self.keep(len, &[], stream)?;
            self.set(pool, &[heap, len as u64], stream)?;
        }
        Ok(())
    }

    /// The kernel that runs the constructors (`init`) or destructors (`fini`), ready to be launched.
    pub fn lifetime_kernel(&mut self, phase: &str, stream: &mut Stream) -> Result<Option<Kernel>> {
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
