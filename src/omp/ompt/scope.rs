//! What a tool hears of one construct or routine, and of the operations within it.

use std::ffi::{c_int, c_uint};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use super::tracing::{self, Body, DataRecord, KernelRecord, TargetRecord};
use super::{Cell, Event, TOOL, Tool, callback};
use crate::omp::device::Device;
use crate::omp::job::{Construct, Operation};
use crate::omp::process::PROCESS;
use crate::plugins::Address;

const BEGIN: u32 = 1;
const END: u32 = 2;
/// What `nowait` adds to the kind of a construct, since OpenMP 5.1.
const NOWAIT_KIND: u32 = 8;
/// The first of `ompt_target_data_op_t`.
const ALLOCATE: u32 = 1;

type TargetCallback = unsafe extern "C" fn(u32, u32, c_int, Cell, u64, Address);
type TargetEmiCallback = unsafe extern "C" fn(u32, u32, c_int, Cell, Cell, Cell, Address);
type DataCallback = unsafe extern "C" fn(u64, u64, u32, Address, c_int, Address, c_int, usize, Address);
type DataEmiCallback =
    unsafe extern "C" fn(u32, Cell, Cell, Cell, u32, Address, c_int, Address, c_int, usize, Address);
type SubmitCallback = unsafe extern "C" fn(u64, u64, c_uint);
type SubmitEmiCallback = unsafe extern "C" fn(u32, Cell, Cell, c_uint);

/// Numbers constructs and operations alike.
fn next_id() -> u64 {
    static IDS: AtomicU64 = AtomicU64::new(1);
    IDS.fetch_add(1, SeqCst)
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

/// An operation as OMPT describes it, without its id and its end time.
#[derive(Clone, Copy)]
enum Described {
    Data(DataRecord),
    Kernel(KernelRecord),
}

impl Described {
    /// The plain callback comes before other operations, but after these, whose address is then known.
    fn is_allocation(self) -> bool {
        matches!(self, Self::Data(DataRecord { kind: ALLOCATE, .. }))
    }
}

/// Dropping it reports the construct's end.
pub(in crate::omp) struct Scope {
    tool: &'static Tool,
    device: &'static Device,
    construct: Option<Construct>,
    caller: Address,
    id: u64,
    operation_id: u64,
    /// The operation that has begun and not ended.
    unfinished: Option<Described>,
    /// The tool's `target_data` and `host_op_id`, boxed because it may keep their addresses.
    cells: Box<[u64; 2]>,
}

impl Scope {
    #[inline]
    pub fn begin(device: &'static Device, construct: Option<Construct>) -> Option<Self> {
        let (tool, id) = (TOOL.get()?, construct.map_or(0, |_| next_id()));
        let mut scope = Self {
            tool,
            device,
            construct,
            caller: caller(),
            id,
            operation_id: 0,
            unfinished: None,
            cells: Box::default(),
        };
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

    fn describe(&self, operation: &Operation) -> Described {
        let (host, here) = (PROCESS.host_number(), self.device.number);
        let (kind, (from, from_device), (to, to_device), len) = match *operation {
            Operation::Allocate(b) => (ALLOCATE, (b.host, host), (b.device, here), b.len),
            Operation::Send(b) | Operation::Patch(b) => (2, (b.host, host), (b.device, here), b.len),
            Operation::Receive(b) => (3, (b.device, here), (b.host, host), b.len),
            Operation::Forward { bytes: b, source } => (3, (b.host, source), (b.device, here), b.len),
            Operation::Free(b) => (4, (b.device, here), (0, -1), 0),
            Operation::Associate(b) => (5, (b.host, host), (b.device, here), b.len),
            Operation::Disassociate(b) => (6, (b.host, host), (b.device, here), b.len),
            Operation::Launch { requested, granted } => {
                return Described::Kernel(KernelRecord { id: 0, requested, granted, end: 0 });
            }
        };
        let caller = self.caller;
        Described::Data(DataRecord { id: 0, kind, from, from_device, to, to_device, len, end: 0, caller })
    }

    /// A plain callback comes once, and only to a tool without the EMI form.
    fn announce(&mut self, operation: Described, endpoint: u32, is_plain_due: bool) {
        let [target, cell] = self.cells.each_mut().map(ptr::from_mut);
        // SAFETY: the types are the events'.
        unsafe {
            match operation {
                Described::Data(DataRecord {
                    kind, from, from_device, to, to_device, len, caller, ..
                }) => {
                    if let Some(tell) = callback::<DataEmiCallback>(Event::DataOpEmi) {
                        let task = (self.tool.target_task_data)();
                        tell(
                            endpoint,
                            task,
                            target,
                            cell,
                            kind,
                            from,
                            from_device,
                            to,
                            to_device,
                            len,
                            caller,
                        );
                    } else if is_plain_due && let Some(tell) = callback::<DataCallback>(Event::DataOp) {
                        tell(self.id, self.operation_id, kind, from, from_device, to, to_device, len, caller);
                    }
                }
                Described::Kernel(KernelRecord { requested, .. }) => {
                    if let Some(tell) = callback::<SubmitEmiCallback>(Event::SubmitEmi) {
                        tell(endpoint, target, cell, requested);
                    } else if is_plain_due && let Some(tell) = callback::<SubmitCallback>(Event::Submit) {
                        tell(self.id, self.operation_id, requested);
                    }
                }
            }
        }
    }

    pub fn before(&mut self, operation: &Operation) {
        let operation = self.describe(operation);
        (self.operation_id, self.cells[1], self.unfinished) = (next_id(), 0, Some(operation));
        self.announce(operation, BEGIN, !operation.is_allocation());
    }

    pub fn after(&mut self, operation: &Operation, time: Range<Instant>) {
        let operation = self.describe(operation);
        self.unfinished = None;
        self.announce(operation, END, operation.is_allocation());
        let ([target_id, id], end) = (self.ids(), tracing::ticks(time.end));
        let (events, body) = match operation {
            Described::Data(data) => {
                ([Event::DataOpEmi, Event::DataOp], Body { data: DataRecord { id, end, ..data } })
            }
            Described::Kernel(kernel) => {
                ([Event::SubmitEmi, Event::Submit], Body { kernel: KernelRecord { id, end, ..kernel } })
            }
        };
        self.device.tracer.record(events, time.start, target_id, body);
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        // It failed. A routine returns from that, and tools pair each begin with an end.
        if let Some(operation) = self.unfinished.take() {
            self.announce(operation, END, false);
        }
        self.endpoint(END);
    }
}
