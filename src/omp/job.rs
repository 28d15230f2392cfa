//! The device work of one construct or routine, each piece of which tools and the profile get to see.

use std::sync::Arc;
use std::time::Instant;

use super::courier::Courier;
use super::device::{Device, Open};
use super::heap::Memory;
use super::lane::Lane;
use super::mapping::Span;
use super::process::PROCESS;
use super::report::{self, Info};
use super::source::Origin;
use super::table::Mapping;
use super::{host_memory, item, libomp, ompt};
use crate::plugins::Address;
use crate::runtime::{Arg, Dims, Kernel, Result};

const LARGEST_PACK: u64 = 128 << 10;
/// What a block of its own would have, and GPUs like arrays to have.
const PART_ALIGNMENT: u64 = 256;

/// The directives, numbered as OMPT does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Directive {
    Target = 1,
    EnterData = 2,
    ExitData = 3,
    Update = 4,
}

impl Directive {
    pub fn name(self) -> &'static str {
        match self {
            Self::Target => "target",
            Self::EnterData => "enter data",
            Self::ExitData => "exit data",
            Self::Update => "update",
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Construct {
    pub directive: Directive,
    pub place: Origin,
    pub is_nowait: bool,
}

/// Some bytes on the host and on the device. An address that does not apply is 0.
#[derive(Clone, Copy)]
pub(super) struct Bytes<'a> {
    pub host: Address,
    pub device: Address,
    pub len: usize,
    pub name: Origin,
    /// The name of the mapping, for an item that has none.
    pub variable: Option<&'a str>,
}

impl<'a> Bytes<'a> {
    pub fn new(host: Address, device: Address, len: usize) -> Self {
        Self { host, device, len, name: Origin::default(), variable: None }
    }

    fn of(span: &'a Span) -> Self {
        let (host, len) = (span.host.start, (span.host.end - span.host.start) as usize);
        Self {
            name: span.name,
            variable: span.mapping.variable.as_deref(),
            ..Self::new(host, span.mapping.translate(host), len)
        }
    }

    pub fn variable(&self) -> Option<String> {
        self.name.variable().or_else(|| self.variable.map(Into::into))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Operation<'a> {
    Allocate(Bytes<'a>),
    Send(Bytes<'a>),
    /// A send of the runtime's own bytes, such as a pointer's device value.
    Patch(Bytes<'a>),
    Receive(Bytes<'a>),
    /// From the `host` address, which is on the device `source`.
    Forward {
        bytes: Bytes<'a>,
        source: i32,
    },
    Free(Bytes<'a>),
    Associate(Bytes<'a>),
    Disassociate(Bytes<'a>),
    Launch {
        requested: u32,
        granted: u32,
    },
}

pub(super) struct Job {
    pub device: &'static Device,
    pub open: &'static Open,
    /// Present until the drop hands it back.
    lane: Option<Lane>,
    construct: Option<Construct>,
    /// Whether it runs beside the rest of the program, by `nowait` or in a team.
    is_concurrent: bool,
    tool: Option<ompt::Scope>,
    is_watched: bool,
    /// The construct's row in the profile.
    row: Option<usize>,
}

impl Job {
    /// For a routine, `construct` is `None`. A `target` construct names its kernel.
    pub fn start(
        device: &'static Device,
        construct: Option<Construct>,
        kernel: Option<&Kernel>,
    ) -> Result<Self> {
        let open = device.open()?;
        // A kernel for the CPU must not run in its caller's team, or it would take that team for its own.
        let is_concurrent = construct.is_some_and(|construct| construct.is_nowait) || libomp::is_in_team();
        let lane = Some(open.take_lane(!is_concurrent)?);
        let row = PROCESS.profile.as_ref().map(|profile| profile.enter(construct, kernel));
        let tool = ompt::Scope::begin(device, construct);
        let is_watched = tool.is_some() || row.is_some() || report::wants_info();
        Ok(Self { device, open, lane, construct, is_concurrent, tool, is_watched, row })
    }

    pub fn lane(&mut self) -> &mut Lane {
        self.lane.as_mut().expect("a job has its lane until it is dropped")
    }

    /// Whether no other thread is, or is likely to be, working on the device.
    pub fn is_alone(&self) -> bool {
        !self.is_concurrent && !self.is_watched && self.open.has_one_user()
    }

    pub fn finish(&mut self) -> Result<()> {
        self.lane().finish()
    }

    /// Does one operation. If anyone watches, it is timed and has completed when its end is reported.
    #[inline]
    pub fn run(
        &mut self,
        mut operation: Operation,
        work: impl FnOnce(&mut Lane, &mut Operation) -> Result<()>,
    ) -> Result<()> {
        if !self.is_watched {
            return work(self.lane(), &mut operation);
        }
        let is_queued = !matches!(
            operation,
            Operation::Allocate(_)
                | Operation::Free(_)
                | Operation::Associate(_)
                | Operation::Disassociate(_)
        );
        self.tool.iter_mut().for_each(|tool| tool.before(&operation));
        let (lane, called) = (self.lane(), Instant::now());
        let first = is_queued.then(|| lane.stream.record_timed()).transpose()?;
        work(lane, &mut operation)?;
        let last = is_queued.then(|| lane.stream.record_timed()).transpose()?;
        let on_device = first
            .zip(last)
            .map(|(first, last)| lane.finish().and_then(|()| last.since(&first)))
            .transpose()?;
        let end = Instant::now();
        let time = on_device.map_or(end - called, |time| time.min(end - called));
        self.tool.iter_mut().for_each(|tool| tool.after(&operation, end - time..end));
        if let (Some(profile), Some(row)) = (&PROCESS.profile, self.row) {
            profile.record(row, self.device.number, &operation, time);
        }
        if let Operation::Send(bytes) | Operation::Receive(bytes) = operation {
            let way = if matches!(operation, Operation::Send(_)) { "to" } else { "from" };
            let what = || item::describe(bytes.variable().as_deref(), bytes.host, bytes.len as u64);
            Info::Copies.say(self.device.number, || format!("copied {} {way} {:#x}", what(), bytes.device));
        }
        Ok(())
    }

    /// `host` is what the memory is to be a copy of.
    pub fn allocate(&mut self, host: Address, len: usize) -> Result<Memory> {
        let (mut memory, heap) = (Memory::borrowed(0), &self.open.heap);
        self.run(Operation::Allocate(Bytes::new(host, 0, len)), |_, operation| {
            memory = heap.take(len)?;
            *operation = Operation::Allocate(Bytes::new(host, memory.address, len));
            Ok(())
        })?;
        Ok(memory)
    }

    /// Tells of the end of memory, which goes when its last user drops it.
    pub fn report_free(&mut self, address: Address) -> Result<()> {
        self.run(Operation::Free(Bytes::new(0, address, 0)), |_, _| Ok(()))
    }

    pub fn send(&mut self, bytes: Bytes) -> Result<()> {
        let pinned = &self.device.pinned;
        self.run(Operation::Send(bytes), |lane, _| lane.send(bytes.device, bytes.host, bytes.len, pinned))
    }

    pub fn receive(&mut self, bytes: Bytes) -> Result<()> {
        let pinned = &self.device.pinned;
        self.run(Operation::Receive(bytes), |lane, _| {
            lane.receive(bytes.host, bytes.device, bytes.len, pinned)
        })
    }

    /// A courier pays only in place of the one copy behind a kernel, and with no other kernel in its way.
    fn receive_last(&mut self, bytes: Bytes) -> Result<()> {
        let pays = self.lane().stream.has_kernel_queued() && self.is_alone();
        match self.open.courier.as_ref().filter(|_| pays && Courier::carries(bytes.device, bytes.len)) {
            Some(courier) => self.lane().receive_by(courier, bytes.host, bytes.device, bytes.len),
            None => self.receive(bytes),
        }
    }

    pub fn patch(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        let operation = Operation::Patch(Bytes::new(bytes.as_ptr() as Address, to, bytes.len()));
        self.run(operation, |lane, _| lane.send_bytes(to, bytes))
    }

    /// Gives the small new mappings of a region one block, fills it in one transfer, and takes their spans
    /// out of the list. Each call of a driver costs as much as copying tens of kilobytes.
    pub fn send_packed(&mut self, spans: &mut Vec<Span>) -> Result<()> {
        let is_new = |span: &&Span| span.host.is_empty() && span.mapping.memory.get().is_none();
        let (mut parts, mut size) = (Vec::new(), 0u64);
        for mapping in spans.iter().filter(is_new).map(|span| &span.mapping) {
            let len = mapping.size() + mapping.padding;
            let offset = size.next_multiple_of(len.clamp(64, PART_ALIGNMENT).next_power_of_two());
            if offset + len <= LARGEST_PACK {
                parts.push((mapping.clone(), offset));
                size = offset + len;
            }
        }
        // Watchers are told of each variable by itself.
        if parts.len() < 2 || self.is_watched || self.lane().is_inline {
            return Ok(());
        }
        let block = Arc::new(self.open.heap.take(size as usize)?);
        for (mapping, offset) in parts {
            mapping.memory.get_or_init(|| block.part(offset));
        }
        let is_packed = |span: &mut Span| {
            span.mapping
                .memory
                .get()
                .is_some_and(|memory| (block.address..block.address + size).contains(&memory.address))
        };
        let packed = spans.extract_if(.., is_packed).filter(|span| !span.host.is_empty());
        let pieces: Vec<_> =
            packed.map(|span| (span.mapping.translate(span.host.start), span.host)).collect();
        self.lane().send_together(&pieces)
    }

    /// Gives new mappings their memory, and copies to the device. Attached pointers keep their device values.
    pub fn send_spans(&mut self, spans: &[Span]) -> Result<()> {
        for span in spans {
            let mapping = &span.mapping;
            if mapping.memory.get().is_none() {
                let memory = self.allocate(mapping.host.start, (mapping.size() + mapping.padding) as usize);
                let memory = memory.map_err(|error| error.context(format_args!("cannot map {mapping}")))?;
                mapping.memory.get_or_init(|| memory);
            }
            if span.host.is_empty() {
                continue;
            }
            // Copying around the pointers never shows a host address to a kernel that is running meanwhile.
            let mut start = span.host.start;
            for end in attached_in(span).into_iter().chain([span.host.end]) {
                if start < end {
                    self.send(Bytes::of(&Span {
                        mapping: mapping.clone(),
                        host: start..end,
                        name: span.name,
                    }))?;
                }
                start = end + size_of::<Address>() as u64;
            }
        }
        Ok(())
    }

    /// Copies to the host, and waits for all work. Attached pointers keep their host values.
    pub fn receive_spans(&mut self, spans: &[Span]) -> Result<()> {
        let kept: Vec<_> =
            spans.iter().flat_map(attached_in).map(|at| (at, host_memory::pointer(at))).collect();
        match spans {
            [only] => self.receive_last(Bytes::of(only))?,
            _ => spans.iter().try_for_each(|span| self.receive(Bytes::of(span)))?,
        }
        self.finish()?;
        kept.into_iter().for_each(|(at, value)| host_memory::set_pointer(at, value));
        Ok(())
    }

    pub fn report_dead(&mut self, mapping: &Mapping) -> Result<()> {
        mapping.memory.get().map_or(Ok(()), |memory| self.report_free(memory.address))
    }

    /// `requested` is the number of teams that the program asked for.
    pub fn launch(&mut self, kernel: &Kernel, dims: Dims, requested: u32, arguments: &[Arg]) -> Result<()> {
        Info::Launches.say(self.device.number, || {
            let name = crate::text::printable(&kernel.info().demangled);
            let place = self.construct.and_then(|construct| construct.place.place());
            let place = place.map_or_else(String::new, |place| format!(" at {place}"));
            match kernel.info().openmp {
                Some(region) => {
                    format!(
                        "launching {name}{place}: {} teams of {} threads, {}",
                        dims.grid[0], dims.block[0], region.mode
                    )
                }
                None => format!("launching {name}{place}"),
            }
        });
        let granted = dims.grid.into_iter().fold(1, u32::saturating_mul);
        // SAFETY: clang made the kernel for these arguments, and its mappings are counted until it has completed.
        self.run(Operation::Launch { requested, granted }, |lane, _| unsafe {
            lane.stream.launch(kernel, dims, arguments)
        })
    }
}

/// The host addresses of the attached pointers that start in a span, in order.
fn attached_in(span: &Span) -> Vec<Address> {
    span.mapping.attached.lock().range(span.host.clone()).map(|(&at, _)| at).collect()
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(mut lane) = self.lane.take() {
            // Work is left only after a failure, which has been reported.
            let _ = lane.finish();
            self.open.return_lane(lane);
        }
    }
}
