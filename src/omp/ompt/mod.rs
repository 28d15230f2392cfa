//! The device side of the tool interface. libomp starts the tool, and tells us which callbacks it registered.

mod tracing;

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Instant;

pub(super) use self::tracing::Tracer;
use self::tracing::{Body, DataRecord, KernelRecord, TargetRecord};
use super::device::Device;
use super::job::{Construct, Operation};
use super::libomp;
use super::process::PROCESS;
use crate::plugins::Address;

/// `ompt_callbacks_t`.
#[derive(Clone, Copy)]
#[repr(u32)]
enum Event {
    Target = 8,
    DataOp = 9,
    Submit = 10,
    DeviceInitialize = 12,
    DeviceFinalize = 13,
    DeviceLoad = 14,
    TargetEmi = 33,
    DataOpEmi = 34,
    SubmitEmi = 35,
}

const BEGIN: u32 = 1;
const END: u32 = 2;
/// What `nowait` adds to the kind of a construct, since OpenMP 5.1.
const NOWAIT_KIND: u32 = 8;

/// `ompt_data_t` or `ompt_id_t`, which a tool may write.
type Cell = *mut u64;
type Lookup = unsafe extern "C" fn(*const c_char) -> *const c_void;
type TargetCallback = unsafe extern "C" fn(u32, u32, c_int, Cell, u64, Address);
type TargetEmiCallback = unsafe extern "C" fn(u32, u32, c_int, Cell, Cell, Cell, Address);
type DataCallback = unsafe extern "C" fn(u64, u64, u32, Address, c_int, Address, c_int, usize, Address);
type DataEmiCallback =
    unsafe extern "C" fn(u32, Cell, Cell, Cell, u32, Address, c_int, Address, c_int, usize, Address);
type SubmitCallback = unsafe extern "C" fn(u64, u64, c_uint);
type SubmitEmiCallback = unsafe extern "C" fn(u32, Cell, Cell, c_uint);
type InitializeCallback = unsafe extern "C" fn(c_int, *const c_char, *const Tracer, Lookup, *const c_char);
type LoadCallback = unsafe extern "C" fn(c_int, *const c_char, i64, Address, usize, Address, Address, u64);

/// What libomp offers once a tool is active.
struct Tool {
    get_callback: unsafe extern "C" fn(Event, *mut *const c_void) -> c_int,
    task_data: extern "C" fn() -> Cell,
    target_task_data: extern "C" fn() -> Cell,
}

static TOOL: OnceLock<Tool> = OnceLock::new();

/// Numbers constructs and operations alike.
fn next_id() -> u64 {
    static IDS: AtomicU64 = AtomicU64::new(1);
    IDS.fetch_add(1, SeqCst)
}

/// # Safety
/// `F` is a pointer to a function of the signature that `address` has, unless that is null.
unsafe fn typed<F>(address: *const c_void) -> Option<F> {
    // SAFETY: by the caller's promise.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
}

/// Asks each time, since a tool may register and withdraw callbacks whenever it likes.
///
/// # Safety
/// `F` is the type of that event's callback.
unsafe fn callback<F>(event: Event) -> Option<F> {
    let mut address = ptr::null();
    // SAFETY: libomp writes one pointer, and the caller vouches for its type.
    unsafe { ((TOOL.get()?.get_callback)(event, &mut address) != 0).then(|| typed(address)).flatten() }
}

/// Starts libomp, and through it the tool, if there is one.
pub(super) fn connect() {
    /// `ompt_start_tool_result_t`.
    #[repr(C)]
    struct Hooks(unsafe extern "C" fn(Lookup, c_int, Cell) -> c_int, extern "C" fn(Cell), AtomicU64);
    unsafe extern "C" fn initialize(lookup: Lookup, _host: c_int, _data: Cell) -> c_int {
        // SAFETY: these are the signatures of libomp's functions.
        let find = || unsafe {
            Some(Tool {
                get_callback: typed(lookup(c"ompt_get_callback".as_ptr()))?,
                task_data: typed(lookup(c"ompt_get_task_data".as_ptr()))?,
                target_task_data: typed(lookup(c"ompt_get_target_task_data".as_ptr()))?,
            })
        };
        find().is_some_and(|tool| TOOL.set(tool).is_ok()).into()
    }
    /// libomp calls this after the tool's own finaliser, when it is too late to tell the tool anything.
    extern "C" fn finalize(_data: Cell) {}
    static HOOKS: Hooks = Hooks(initialize, finalize, AtomicU64::new(0));
    static IS_CONNECTED: AtomicBool = AtomicBool::new(false);

    // Not a lock: starting a tool loads libraries, which may register in turn.
    if !IS_CONNECTED.swap(true, SeqCst) {
        // SAFETY: this is the function's signature, and the hooks are static.
        unsafe {
            if let Some(connect) =
                libomp::function::<unsafe extern "C" fn(*const Hooks)>(c"ompt_libomp_connect")
            {
                connect(&HOOKS);
            }
        }
    }
}

pub(super) fn initialize_device(device: &'static Device) {
    if TOOL.get().is_none() || device.tracer.is_initialized.swap(true, SeqCst) {
        return;
    }
    // SAFETY: the type is the event's. Tools keep the name, so it lives as long as the device: for good.
    unsafe {
        if let Some(tell) = callback::<InitializeCallback>(Event::DeviceInitialize) {
            let name = device
                .tracer
                .name
                .get_or_init(|| CString::new(device.info.target.to_string()).unwrap_or_default());
            tell(device.number, name.as_ptr(), &device.tracer, tracing::lookup, ptr::null());
        }
    }
}

pub(super) fn finalize_device(device: &'static Device) {
    if device.tracer.is_initialized.swap(false, SeqCst) {
        device.tracer.flush();
        // SAFETY: the type is the event's.
        unsafe {
            callback::<unsafe extern "C" fn(c_int)>(Event::DeviceFinalize).inspect(|tell| tell(device.number))
        };
        device.tracer.stop();
    }
}

pub(super) fn load_image(device: &Device, file: &str, image: Address, len: u64, module: u64) {
    // SAFETY: the type is the event's. The offset in the file and both other addresses are "not known".
    unsafe {
        if let Some(tell) = callback::<LoadCallback>(Event::DeviceLoad) {
            let file = CString::new(file).unwrap_or_default();
            tell(
                device.number,
                CStr::as_ptr(&file),
                -1,
                Address::MAX,
                len as usize,
                image,
                Address::MAX,
                module,
            );
        }
    }
}

/// The return address of the call into this library. Unwinding finds it at no cost to programs without a tool.
fn caller() -> Address {
    unsafe extern "C" {
        // The linker defines these at the start of our own file, and at the end of its code.
        static __ehdr_start: u8;
        static _etext: u8;
    }
    let ours = &raw const __ehdr_start as Address..&raw const _etext as Address;
    let mut frames = [ptr::null_mut(); 32];
    // SAFETY: it fills at most that many frames.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
    let frames = frames.into_iter().take(count as usize).map(|frame| frame as Address);
    frames.skip_while(|frame| !ours.contains(frame)).find(|frame| !ours.contains(frame)).unwrap_or(0)
}

/// What a tool hears of one construct or routine. Dropping it reports the construct's end.
pub(super) struct Scope {
    tool: &'static Tool,
    device: &'static Device,
    construct: Option<Construct>,
    caller: Address,
    id: u64,
    operation_id: u64,
    /// The tool's `target_data` and `host_op_id`, boxed because it may keep their addresses.
    cells: Box<[u64; 2]>,
}

impl Scope {
    #[inline]
    pub fn begin(device: &'static Device, construct: Option<Construct>) -> Option<Self> {
        let (tool, id) = (TOOL.get()?, construct.map_or(0, |_| next_id()));
        let mut scope =
            Self { tool, device, construct, caller: caller(), id, operation_id: 0, cells: Box::default() };
        scope.endpoint(BEGIN);
        Some(scope)
    }

    /// The ids of the construct and of the operation: the tool's own if it has set them.
    fn ids(&self) -> [u64; 2] {
        let or = |theirs, ours| if theirs == 0 { ours } else { theirs };
        [or(self.cells[0], self.id), or(self.cells[1], self.operation_id)]
    }

    fn endpoint(&mut self, endpoint: u32) {
        let Some(construct) = self.construct else { return };
        let (kind, number, task) = (construct.directive as u32, self.device.number, (self.tool.task_data)());
        let full_kind = kind + if construct.is_nowait { NOWAIT_KIND } else { 0 };
        // SAFETY: the types are the events', and libomp's task data lives as long as this call.
        let task_id = unsafe {
            if let Some(tell) = callback::<TargetEmiCallback>(Event::TargetEmi) {
                tell(
                    full_kind,
                    endpoint,
                    number,
                    task,
                    (self.tool.target_task_data)(),
                    &mut self.cells[0],
                    self.caller,
                );
            } else if let Some(tell) = callback::<TargetCallback>(Event::Target) {
                tell(kind, endpoint, number, task, self.id, self.caller);
            }
            task.as_ref().copied().unwrap_or(0)
        };
        let [target_id, _] = self.ids();
        let target = TargetRecord {
            kind: full_kind,
            endpoint,
            device: number,
            task_id,
            target_id,
            caller: self.caller,
        };
        self.device.tracer.record(
            [Event::TargetEmi, Event::Target],
            Instant::now(),
            target_id,
            Body { target },
        );
    }

    /// An operation on data as OMPT describes it, or `None` for a launch.
    fn describe(&self, operation: &Operation) -> Option<DataRecord> {
        let (host, here) = (PROCESS.host_number(), self.device.number);
        let (kind, (from, from_device), (to, to_device), len) = match *operation {
            Operation::Allocate(b) => (1, (b.host, host), (b.device, here), b.len),
            Operation::Send(b) | Operation::Patch(b) => (2, (b.host, host), (b.device, here), b.len),
            Operation::Receive(b) => (3, (b.device, here), (b.host, host), b.len),
            Operation::Forward { bytes: b, source } => (3, (b.host, source), (b.device, here), b.len),
            Operation::Free(b) => (4, (b.device, here), (0, -1), 0),
            Operation::Associate(b) => (5, (b.host, host), (b.device, here), b.len),
            Operation::Disassociate(b) => (6, (b.host, host), (b.device, here), b.len),
            Operation::Launch { .. } => return None,
        };
        Some(DataRecord { id: 0, kind, from, from_device, to, to_device, len, end: 0, caller: self.caller })
    }

    /// A plain callback comes once: before the operation, but after an allocation, whose address is then known.
    fn announce(&mut self, operation: &Operation, endpoint: u32) {
        let is_plain_due = matches!(operation, Operation::Allocate(_)) == (endpoint == END);
        let data = self.describe(operation);
        let [target, cell] = self.cells.each_mut().map(ptr::from_mut);
        // SAFETY: the types are the events'.
        unsafe {
            if let Some(DataRecord { kind, from, from_device, to, to_device, len, caller, .. }) = data {
                if let Some(tell) = callback::<DataEmiCallback>(Event::DataOpEmi) {
                    let task = (self.tool.target_task_data)();
                    tell(endpoint, task, target, cell, kind, from, from_device, to, to_device, len, caller);
                } else if let Some(tell) = callback::<DataCallback>(Event::DataOp).filter(|_| is_plain_due) {
                    tell(self.id, self.operation_id, kind, from, from_device, to, to_device, len, caller);
                }
            } else if let Operation::Launch { requested, .. } = *operation {
                if let Some(tell) = callback::<SubmitEmiCallback>(Event::SubmitEmi) {
                    tell(endpoint, target, cell, requested);
                } else if let Some(tell) = callback::<SubmitCallback>(Event::Submit).filter(|_| is_plain_due)
                {
                    tell(self.id, self.operation_id, requested);
                }
            }
        }
    }

    pub fn before(&mut self, operation: &Operation) {
        (self.operation_id, self.cells[1]) = (next_id(), 0);
        self.announce(operation, BEGIN);
    }

    pub fn after(&mut self, operation: &Operation, time: Range<Instant>) {
        self.announce(operation, END);
        let ([target_id, id], end, tracer) = (self.ids(), tracing::ticks(time.end), &self.device.tracer);
        if let Some(data) = self.describe(operation) {
            tracer.record(
                [Event::DataOpEmi, Event::DataOp],
                time.start,
                target_id,
                Body { data: DataRecord { id, end, ..data } },
            );
        } else if let Operation::Launch { requested, granted, .. } = *operation {
            let kernel = KernelRecord { id, requested, granted, end };
            tracer.record([Event::SubmitEmi, Event::Submit], time.start, target_id, Body { kernel });
        }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        self.endpoint(END);
    }
}
