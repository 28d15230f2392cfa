//! Streams and events.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUevent, CUevent_flags, CUresult, CUstream, CUstream_flags};

use super::api::{Api, Status, call, call_optional};
use super::context::{Context, Handle};
use super::copy_kernel::{Advice, CopyKernel};
use super::device::Device;
use super::end_mark::EndMark;
use super::module::Kernel;
use crate::image::Param;
use crate::plugins::{Address, Dims, PackedArgs, RawEvent, RawKernel, RawStream, Result, Side, Wait, own};

/// The keys of `cuLaunchKernel`'s `extra` list, which pass all arguments as one block.
const PARAM_BUFFER_POINTER: *mut c_void = ptr::without_provenance_mut(1);
const PARAM_BUFFER_SIZE: *mut c_void = ptr::without_provenance_mut(2);

pub(super) struct Stream {
    context: Arc<Context>,
    handle: Handle<CUstream>,
    /// What `sync` sleeps on. Waiting for the stream itself sleeps only if the whole context is set to, which
    /// would change the waits of its other users.
    end: Option<Event>,
    mark: Option<EndMark>,
    copy_kernel: Option<Arc<CopyKernel>>,
    copy_arguments: PackedArgs,
    compiles_copy_kernel: bool,
    is_borrowed: bool,
}

impl Stream {
    pub fn new(
        context: Arc<Context>,
        copy_kernel: Option<Arc<CopyKernel>>,
        mark: Option<EndMark>,
    ) -> Result<Self> {
        let end = (context.wait == Wait::Sleep).then(|| Event::new(context.clone(), false)).transpose()?;
        let (api, mut handle) = (context.enter()?, ptr::null_mut());
        // SAFETY: the driver writes one handle.
        unsafe { call!(api, cuStreamCreate(&mut handle, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))? };
        let mut stream = Self::borrowed(context.clone(), handle);
        (stream.end, stream.mark, stream.copy_kernel, stream.is_borrowed) = (end, mark, copy_kernel, false);
        Ok(stream)
    }

    pub fn borrowed(context: Arc<Context>, handle: CUstream) -> Self {
        let (end, mark, copy_kernel, copy_arguments, compiles_copy_kernel) = Default::default();
        Self {
            context,
            handle: Handle(handle),
            end,
            mark,
            copy_kernel,
            copy_arguments,
            compiles_copy_kernel,
            is_borrowed: true,
        }
    }

    /// Notes what is queued next: a kernel, or with `None` other work.
    fn note(&mut self, kernel: Option<&Kernel>) {
        if let Some(mark) = &mut self.mark {
            mark.follows_kernel = kernel.is_some();
            mark.may_have_printed |= kernel.is_some_and(|kernel| kernel.may_print);
        }
    }

    /// # Safety
    /// As for [`RawStream::launch`].
    unsafe fn launch_packed(&self, kernel: &dyn RawKernel, dims: &Dims, args: &PackedArgs) -> Result<()> {
        let (api, kernel) = (self.context.enter()?, own::<Kernel>(kernel)?);
        if dims.shared > 0 {
            kernel.allow_shared(&api, dims.shared)?;
        }
        if dims.cluster.is_some() || dims.is_cooperative {
            // SAFETY: the contracts are the same.
            return unsafe { self.launch_with_attributes(&api, kernel, dims, args) };
        }
        let mut size = args.bytes.len();
        let bytes = args.bytes.as_ptr().cast_mut().cast();
        let mut extra =
            [PARAM_BUFFER_POINTER, bytes, PARAM_BUFFER_SIZE, (&raw mut size).cast(), ptr::null_mut()];
        let extra = if args.bytes.is_empty() { ptr::null_mut() } else { extra.as_mut_ptr() };
        let ([gx, gy, gz], [bx, by, bz]) = (dims.grid, dims.block);
        // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
        unsafe {
            call!(
                api,
                cuLaunchKernel(
                    kernel.handle.0,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    dims.shared,
                    self.handle.0,
                    ptr::null_mut(),
                    extra
                )
            )
        }
    }

    /// # Safety
    /// As for [`RawStream::launch`].
    #[cold]
    unsafe fn launch_with_attributes(
        &self,
        api: &Api,
        kernel: &Kernel,
        dims: &Dims,
        args: &PackedArgs,
    ) -> Result<()> {
        /// `CUlaunchAttribute`, whose value is a union.
        #[repr(C, align(8))]
        struct Attribute(sys::CUlaunchAttributeID, u32, [u32; 16]);
        const _: () = assert!(size_of::<Attribute>() == size_of::<sys::CUlaunchAttribute>());
        let attribute = |id, [x, y, z]: [u32; 3]| {
            Attribute(id, 0, std::array::from_fn(|index| *[x, y, z].get(index).unwrap_or(&0)))
        };
        let start = |param: &Param| args.bytes[param.offset as usize..].as_ptr().cast_mut().cast();
        let mut params: Vec<*mut c_void> = args.params.iter().map(start).collect();
        let ([gx, gy, gz], [bx, by, bz]) = (dims.grid, dims.block);
        let (function, stream, params) = (kernel.handle.0, self.handle.0, params.as_mut_ptr());
        let Some(cluster) = dims.cluster else {
            // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
            return unsafe {
                call_optional!(
                    api,
                    cuLaunchCooperativeKernel(function, gx, gy, gz, bx, by, bz, dims.shared, stream, params)
                )
            };
        };
        kernel.allow_cluster(api, cluster)?;
        let mut attributes = [
            attribute(sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, cluster),
            attribute(sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, [1, 0, 0]),
        ];
        let config = sys::CUlaunchConfig {
            gridDimX: gx,
            gridDimY: gy,
            gridDimZ: gz,
            blockDimX: bx,
            blockDimY: by,
            blockDimZ: bz,
            sharedMemBytes: dims.shared,
            hStream: stream,
            attrs: attributes.as_mut_ptr().cast(),
            numAttrs: 1 + u32::from(dims.is_cooperative),
        };
        // SAFETY: as above, and the list has at least as many attributes as `config` says.
        unsafe { call_optional!(api, cuLaunchKernelEx(&config, function, params, ptr::null_mut())) }
    }
}

impl RawStream for Stream {
    unsafe fn copy(&mut self, to: Side, from: Side, len: usize) -> Result<()> {
        self.note(None);
        let (api, stream) = (self.context.enter()?, self.handle.0);
        let context_of = |side| match side {
            Side::Peer(_, device) => own::<Device>(device).map(|device| device.context.handle.0),
            _ => Ok(self.context.handle.0),
        };
        // SAFETY: the caller keeps both ranges valid until the copy has completed.
        unsafe {
            match (to, from) {
                (_, Side::Pinned(host) | Side::Pageable(host)) => {
                    call!(api, cuMemcpyHtoDAsync_v2(to.address(), host as *const c_void, len, stream))
                }
                (Side::Pinned(host) | Side::Pageable(host), _) => {
                    call!(api, cuMemcpyDtoHAsync_v2(host as *mut c_void, from.address(), len, stream))
                }
                (Side::Device(to), Side::Device(from)) => {
                    call!(api, cuMemcpyDtoDAsync_v2(to, from, len, stream))
                }
                _ => call!(
                    api,
                    cuMemcpyPeerAsync(
                        to.address(),
                        context_of(to)?,
                        from.address(),
                        context_of(from)?,
                        len,
                        stream
                    )
                ),
            }
        }
    }

    unsafe fn fetch_result(&mut self, to: Address, from: Address, len: usize) -> Result<()> {
        match self.copy_kernel.as_ref().map(|kernel| kernel.advise(to, from, len, &mut self.copy_arguments)) {
            Some(Advice::Launch(kernel, dims)) => {
                // SAFETY: the kernel touches only the two ranges, which the caller keeps valid, and the stream
                // keeps it loaded.
                return unsafe { self.launch_packed(kernel, &dims, &self.copy_arguments) };
            }
            Some(Advice::CompileAfterwards) => self.compiles_copy_kernel = true,
            Some(Advice::UseCopyEngine) | None => {}
        }
        // SAFETY: the contracts are the same.
        unsafe { self.copy(Side::Pinned(to), Side::Device(from), len) }
    }

    unsafe fn fill(&mut self, to: Address, value: u8, len: usize) -> Result<()> {
        self.note(None);
        let api = self.context.enter()?;
        // SAFETY: the caller keeps the range valid until the fill has completed.
        unsafe { call!(api, cuMemsetD8Async(to, value, len, self.handle.0)) }
    }

    unsafe fn launch(&mut self, kernel: &dyn RawKernel, dims: &Dims, args: &PackedArgs) -> Result<()> {
        self.note(Some(own(kernel)?));
        // SAFETY: the contracts are the same.
        unsafe { self.launch_packed(kernel, dims, args) }
    }

    fn record(&mut self, event: &dyn RawEvent) -> Result<()> {
        self.note(None);
        let (api, event) = (self.context.enter()?, own::<Event>(event)?);
        // SAFETY: both handles are alive.
        unsafe { call!(api, cuEventRecord(event.handle.0, self.handle.0)) }
    }

    fn wait(&mut self, event: &dyn RawEvent) -> Result<()> {
        self.note(None);
        let (api, event) = (self.context.enter()?, own::<Event>(event)?);
        // SAFETY: both handles are alive, and the driver allows the event to be destroyed afterwards.
        unsafe { call!(api, cuStreamWaitEvent(self.handle.0, event.handle.0, 0)) }
    }

    fn sync(&mut self, deadline: Option<Instant>) -> Result<bool> {
        let api = self.context.enter()?;
        // SAFETY: the stream and the event are alive.
        unsafe {
            match (deadline, &self.end) {
                (Some(deadline), _) => {
                    if !poll(&api, deadline, "cuStreamQuery", || (api.cuStreamQuery)(self.handle.0))? {
                        return Ok(false);
                    }
                    // Only a wait is promised to show what the kernels have printed.
                    return call!(api, cuStreamSynchronize(self.handle.0)).map(|()| true);
                }
                (None, Some(end)) => {
                    call!(api, cuEventRecord(end.handle.0, self.handle.0))?;
                    call!(api, cuEventSynchronize(end.handle.0))?;
                }
                (None, None) => {
                    if !self.mark.as_mut().is_some_and(|mark| mark.watch(&api, self.handle.0)) {
                        call!(api, cuStreamSynchronize(self.handle.0))?;
                    }
                }
            }
        }
        if std::mem::take(&mut self.compiles_copy_kernel) {
            self.copy_kernel.iter().for_each(|kernel| kernel.compile());
        }
        Ok(true)
    }

    fn native(&self) -> Option<usize> {
        Some(self.handle.0 as usize)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.is_borrowed {
            return;
        }
        // SAFETY: the handle is not used again. The driver frees it once its work has completed.
        let _ = self.context.enter().map(|api| unsafe { (api.cuStreamDestroy_v2)(self.handle.0) });
    }
}

pub(super) struct Event {
    context: Arc<Context>,
    handle: Handle<CUevent>,
}

impl Event {
    pub fn new(context: Arc<Context>, timed: bool) -> Result<Self> {
        let api = context.enter()?;
        let timing = if timed { 0 } else { CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        let sleeping =
            if context.wait == Wait::Sleep { CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32 } else { 0 };
        let mut handle = ptr::null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call!(api, cuEventCreate(&mut handle, timing | sleeping))? };
        Ok(Self { context, handle: Handle(handle) })
    }
}

impl RawEvent for Event {
    fn sync(&self, deadline: Option<Instant>) -> Result<bool> {
        let api = self.context.enter()?;
        // SAFETY: the event is alive.
        unsafe {
            match deadline {
                None => call!(api, cuEventSynchronize(self.handle.0)).map(|()| true),
                Some(deadline) => poll(&api, deadline, "cuEventQuery", || (api.cuEventQuery)(self.handle.0)),
            }
        }
    }

    fn since(&self, start: &dyn RawEvent) -> Result<Duration> {
        let (api, start) = (self.context.enter()?, own::<Self>(start)?);
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive, and the driver writes one float.
        unsafe { call!(api, cuEventElapsedTime(&mut milliseconds, start.handle.0, self.handle.0))? };
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again. The driver frees it once it has completed.
        let _ = self.context.enter().map(|api| unsafe { (api.cuEventDestroy_v2)(self.handle.0) });
    }
}

/// The driver has no timed wait. This spins at first, and then sleeps for a small part of the time so far.
fn poll(api: &Api, deadline: Instant, call: &str, query: impl Fn() -> Status) -> Result<bool> {
    const SPIN: Duration = Duration::from_millis(2);
    let start = Instant::now();
    loop {
        let status = query();
        if !status.is(CUresult::CUDA_ERROR_NOT_READY) {
            return api.check(status, call).map(|()| true);
        }
        let now = Instant::now();
        if now >= deadline {
            return Ok(false);
        }
        if now - start > SPIN {
            std::thread::sleep(((now - start) / 64).min(deadline - now));
        }
    }
}
