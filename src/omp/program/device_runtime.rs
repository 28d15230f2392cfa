//! What the device runtime in an image needs from the host, be it ours or LLVM's.

use super::device::Device;
use super::device_failure::FailureWord;
use super::device_output::{RING_WORDS, Ring};
use crate::compat::Vendor;
use crate::image::{Code, Image, Kind, Version};
use crate::omp::abi::device_settings::Settings;
use crate::omp::abi::{Entry, POINTER_SIZE, libomp};
use crate::runtime::address::{DeviceAddress, HostAddress};
use crate::runtime::{Buffer, Error, ErrorKind, Limits, Module, Result, Stream};

const OUR_SETTINGS: &str = "__omptgt_device_settings";
const LLVM_ENVIRONMENT: &str = "__omp_rtl_device_environment";
const LLVM_HEAP: &str = "__omp_rtl_device_memory_pool";
/// The client of the server behind LLVM's GPU libc. Only an image that uses that libc has it under its name of
/// LLVM 19. Later, the device runtime has it too, and keeps it at `-O0`.
const LIBC_CLIENT_OF_19: &str = "__llvm_libc_rpc_client";
const LIBC_CLIENT: &str = "__llvm_rpc_client";
/// For a thread on NVIDIA whose calls the linker cannot bound. The driver's 1 KiB is too little for tasks.
const DEFAULT_STACK: usize = 8 << 10;
/// Ample, as LLVM 19's `malloc` on AMD never frees, and every thread may have variables there.
const DEFAULT_HEAP: u64 = 512 << 20;

/// `DeviceEnvironmentTy`.
#[repr(C)]
struct LlvmEnvironment {
    debug_kind: u32,
    device_count: u32,
    device_number: u32,
    dynamic_shared_size: u32,
    clock_rate: u64,
    indirect_calls: u64,
    indirect_count: u64,
    warps: u64,
}

/// A function or a table of virtual functions that is `declare target indirect`.
pub(super) struct Indirect<'a> {
    pub name: &'a str,
    pub host: HostAddress,
    pub device: DeviceAddress,
    pub size: u64,
}

fn has(code: &Code, variable: &str) -> bool {
    code.globals.iter().any(|global| global.name == variable)
}

fn heap_size(device: &Device) -> usize {
    let default = device.info.memory.map_or(DEFAULT_HEAP, |memory| DEFAULT_HEAP.min(memory / 16));
    device.settings.heap_size.unwrap_or(default as usize)
}

/// Refuses an image that cannot run, and raises the driver's limits for one that needs it.
pub(super) fn prepare_for(image: &Image, device: &Device) -> Result<()> {
    let code = &image.code()?;
    if has(code, LIBC_CLIENT_OF_19) {
        let reason = format!(
            "the image has `{LIBC_CLIENT_OF_19}`: it needs the server of LLVM's GPU libc, which omptgt lacks"
        );
        return Err(Error::new(ErrorKind::InvalidImage, reason));
    }
    if has(code, OUR_SETTINGS) {
        // The device runtime reads a launch's shape from where version 5 put it.
        let is_old = |version: Version| version < Version::new(5, 0);
        if image.kind() == Kind::CodeObject && image.identity.format.is_some_and(is_old) {
            let reason = "omptgt's device runtime needs code object version 5 or later; \
                          build without -mcode-object-version=4";
            return Err(Error::new(ErrorKind::InvalidImage, reason));
        }
        let needs_stack = code.kernels.iter().any(|kernel| kernel.dynamic_stack);
        let stack = device.settings.stack_size.or(needs_stack.then_some(DEFAULT_STACK));
        // NVIDIA's driver takes the heap only once code uses it. After that it refuses, and that heap has to do.
        let _ = device.open()?.reserve(stack, Some(heap_size(device)));
    }
    Ok(())
}

/// Reads where the device has what the entries declare as `indirect`.
pub(super) fn find_indirect<'a>(
    module: &Module,
    entries: &'a [Entry],
    stream: &mut Stream,
) -> Result<Vec<Indirect<'a>>> {
    let mut found = Vec::new();
    for entry in entries {
        if let &Entry::Indirect { host, ref name, size } = entry {
            let mut pointer = [0; POINTER_SIZE as usize];
            stream.read(&mut pointer, &module.global(name)?)?;
            found.push(Indirect { name, host, device: DeviceAddress(u64::from_ne_bytes(pointer)), size });
        }
    }
    Ok(found)
}

pub(in crate::omp) fn has_our_runtime(code: &Code) -> bool {
    has(code, OUR_SETTINGS)
}

/// What the host keeps for the device runtime of one loaded image.
#[derive(Default)]
pub(in crate::omp) struct DeviceRuntime {
    pub is_ours: bool,
    has_libc_client: bool,
    output: Option<Ring>,
    failure: Option<&'static FailureWord>,
    /// Memory to which the image's variables point.
    kept: Vec<Buffer>,
}

/// Fills as much of a variable as it has, unless the optimiser removed it.
///
/// # Safety
/// `T` has no padding.
unsafe fn set<T>(module: &Module, variable: &str, value: &T, stream: &mut Stream) -> Result<()> {
    if !has(module.code(), variable) {
        return Ok(());
    }
    let global = module.global(variable)?;
    let len = global.len().min(size_of::<T>());
    // SAFETY: without padding, all bytes of the value are initialised.
    stream.write(&global.slice(0..len)?, unsafe { HostAddress::of(value).bytes(len) })
}

impl DeviceRuntime {
    /// Tells the image's device runtime where it is. On the CPU there is none.
    pub(super) fn set_up(
        module: &Module,
        device: &'static Device,
        device_count: i32,
        indirect: &[Indirect],
        stream: &mut Stream,
    ) -> Result<Self> {
        let Some(Limits { compute_units, max_threads, warp_size, .. }) = device.info.limits else {
            return Ok(Self::default());
        };
        let (code, capabilities) = (module.code(), device.info.capabilities);
        let mut runtime = Self {
            is_ours: has_our_runtime(code),
            has_libc_client: has(code, LIBC_CLIENT),
            ..Self::default()
        };
        let (indirect_calls, indirect_count) = runtime.upload_calls(indirect, stream)?;
        let needs_heap = !capabilities.provides_heap_and_printf && (runtime.is_ours || has(code, LLVM_HEAP));
        let heap_size = if needs_heap { heap_size(device) } else { 0 };
        let heap = needs_heap.then(|| stream.device().alloc(heap_size)).transpose()?;
        let [heap_address, heap_size] = [heap.as_ref().map_or(0, Buffer::address), heap_size as u64];
        runtime.kept.extend(heap);
        let (device_count, device_number) = (device_count as u32, device.number as u32);
        let clock_rate = capabilities.clock_rate.unwrap_or_default();
        if runtime.is_ours {
            runtime.output =
                (!capabilities.provides_heap_and_printf).then(|| Ring::new(stream.device())).transpose()?;
            let (ring, ring_words) =
                runtime.output.as_ref().map_or((0, 0), |ring| (ring.address(), RING_WORDS as u64));
            let failure = device.failure.get_or_init(|| FailureWord::new(stream.device()));
            runtime.failure = Some(failure.as_ref().map_err(Clone::clone)?);
            let is_of_clang_23 =
                code.kernels.iter().any(|kernel| kernel.openmp.is_some_and(|it| it.takes_environment_last));
            let is_amd = Vendor::of(&device.info.target) == Vendor::Amd;
            let settings = Settings {
                device_count,
                device_number,
                clock_rate,
                cancellation: libomp::can_cancel().into(),
                heap: heap_address,
                heap_size,
                ring,
                ring_words,
                indirect_calls,
                indirect_count,
                most_teams: device.settings.most_teams.unwrap_or(0).into(),
                failure: runtime.failure.map_or(0, FailureWord::address),
                misplaces_private_variables: (is_of_clang_23 && is_amd).into(),
            };
            // SAFETY: its two 32-bit fields make a pair, and the rest have 64 bits.
            unsafe { set(module, OUR_SETTINGS, &settings, stream)? };
        } else {
            let environment = LlvmEnvironment {
                debug_kind: 0,
                device_count,
                device_number,
                dynamic_shared_size: device.settings.shared_size,
                clock_rate,
                indirect_calls,
                indirect_count,
                warps: u64::from(compute_units) * u64::from(2 * max_threads / warp_size),
            };
            // SAFETY: its four 32-bit fields make two pairs, and the rest have 64 bits, as the array's do.
            unsafe {
                set(module, LLVM_ENVIRONMENT, &environment, stream)?;
                set(module, LLVM_HEAP, &[heap_address, heap_size], stream)?;
            }
        }
        Ok(runtime)
    }

    /// Makes the table of host and device addresses, sorted by the first, and gives its address and its rows.
    fn upload_calls(&mut self, indirect: &[Indirect], stream: &mut Stream) -> Result<(u64, u64)> {
        let rows = |&Indirect { host, device, size, .. }| {
            (0..size).step_by(POINTER_SIZE as usize).map(move |at| [(host + at).0, (device + at).0])
        };
        let mut calls: Vec<_> = indirect.iter().flat_map(rows).collect();
        if calls.is_empty() {
            return Ok((0, 0));
        }
        calls.sort_unstable();
        let bytes: Vec<_> = calls.as_flattened().iter().flat_map(|word| word.to_ne_bytes()).collect();
        let table = stream.device().alloc(bytes.len())?;
        stream.write(&table, &bytes)?;
        let address = table.address();
        self.kept.push(table);
        Ok((address, calls.len() as u64))
    }

    /// Prints what the image's kernels have written so far, and adds a likely cause to a fault of theirs.
    pub fn after_kernel<T>(&self, outcome: Result<T>) -> Result<T> {
        self.output.iter().for_each(|ring| ring.print(outcome.is_err()));
        outcome.map_err(|error| match (error.kind(), self.failure.and_then(FailureWord::cause)) {
            (kind, Some(cause)) => Error::new(kind, format!("{error}\ncause: {cause}")),
            // The client has no server's address, so its first use reads through a null pointer.
            (ErrorKind::Fault, _) if self.has_libc_client => {
                let cause =
                    "a call of LLVM's GPU libc, such as its `printf`, faults, as omptgt lacks that server";
                Error::new(error.kind(), format!("{error}\nthe image has `{LIBC_CLIENT}`: {cause}"))
            }
            _ => error,
        })
    }
}
