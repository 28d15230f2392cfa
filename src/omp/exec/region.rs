//! A `target` region, from its submission to its completion.

use super::chain::{self, Link, Predecessors, Start, Submitted};
use super::motion;
use super::parameters::LaunchMemory;
use super::region_plan::Plan;
use super::suspension::{self, Pending};
use super::work::Work;
use crate::omp::abi::{Construct, Directive, Ident, KernelArguments, SourceText};
use crate::omp::map::{self, Entering, Leaving, Step};
use crate::omp::program::{DEFAULT_DEVICE, PROCESS};
use crate::runtime::address::HostAddress;
use crate::runtime::{Error, ErrorKind, Result, Stream, StreamKind};
use crate::text;

const MOST_NAMED_POINTERS: usize = 8;

/// Runs a target region, and tells whether it did; if not, the program runs it on the host.
///
/// `teams` is -1 for a region without `teams`.
///
/// # Safety
/// The arguments are those that clang passes, from a program that follows OpenMP's rules.
pub unsafe fn target(
    place: *const Ident,
    device: i64,
    teams: i32,
    region: HostAddress,
    arguments: &KernelArguments,
) -> Result<bool> {
    // SAFETY: the place is clang's, in the library that is making this call.
    let source = unsafe { SourceText::of(place) };
    let construct = Construct { directive: Directive::Target, source, is_nowait: arguments.is_nowait() };
    let mut suspended = None;
    let mut run = |exchange: Option<(&Start, &mut Option<Submitted>)>| {
        let in_turn = Predecessors::default();
        let (number, predecessors, is_early) = match exchange {
            Some((&Start::Early { ref predecessors, default_device }, _)) => {
                (if device == DEFAULT_DEVICE { default_device.into() } else { device }, predecessors, true)
            }
            _ => (device, &in_turn, false),
        };
        let Some(device) = PROCESS.for_region(number)? else { return Ok(is_early) };
        // SAFETY: the arguments are clang's.
        let plan = unsafe { Plan::new(device, construct, region, teams != -1, arguments)? };
        // SAFETY: OpenMP has the program keep what its clauses name until the region has ended, which it has when this
        // returns or, with `nowait`, when its task has.
        let submit = |plan, predecessors| unsafe { InFlight::submit(plan, predecessors) };
        match (plan.can_suspend(), exchange) {
            (true, Some((_, place))) => {
                let region = submit(plan, Some(predecessors))?;
                *place = Some(Submitted { link: region.link.clone(), pending: Box::new(region) });
            }
            (true, None) => suspended = Some(Box::new(submit(plan, None)?)),
            (false, _) if is_early => {}
            (false, _) => submit(plan, None)?.finish()?,
        }
        Ok(true)
    };
    let has_run = if construct.is_nowait { chain::receive(run) } else { run(None) };
    let has_run = has_run.map_err(|error| construct.locate(error))?;
    suspended.map_or(Ok(()), |region| suspension::suspend_or_complete(region)).map(|()| has_run)
}

/// A region whose kernel has been queued. It owns what that work uses, and any thread may complete it.
struct InFlight {
    /// First, so that a drop waits for the stream before it frees anything.
    work: Work,
    plan: Plan,
    memory: LaunchMemory,
    entry: (Step, Entering),
    /// Present if its kernel is in a stream that it shares with others.
    link: Option<Link>,
    /// Present once the copies back are queued too.
    exit: Option<(Step, Leaving)>,
}

impl InFlight {
    /// Maps the items, and queues their copies and the kernel.
    ///
    /// With `predecessors`, the kernel follows those, and may itself be followed.
    ///
    /// # Safety
    /// The items' memory stays valid until the result has been completed or dropped.
    unsafe fn submit(mut plan: Plan, predecessors: Option<&Predecessors>) -> Result<Self> {
        // A kernel for the CPU must not run in its caller's team, or it would take that team for its own.
        let needs_thread = plan.is_concurrent && plan.region.image.calls_libomp;
        let kind = if needs_thread { StreamKind::KernelsOnOwnThread } else { StreamKind::Inline };
        let work = Work::start_on(kind, plan.device, plan.caller, Some(plan.region.kernel()?))?;
        let entry = work.enter(&mut plan.items)?;
        let mut region = Self { work, plan, memory: LaunchMemory::default(), entry, link: None, exit: None };
        // SAFETY: the caller keeps the items' memory for as long as the region.
        let queued = unsafe { region.queue_work(predecessors) };
        region.with_causes(queued).map(|()| region)
    }

    /// Whether no other thread is, or is likely to be, working on the device.
    fn is_alone(&self) -> bool {
        !self.plan.is_concurrent && self.work.is_only_user()
    }

    /// A thread on its own queues the copies in, the kernel and the copies out, and waits once. Its claims then last
    /// to the end. Among other threads it waits after each part, so as to hold up none of them.
    ///
    /// # Safety
    /// As for [`Self::submit`].
    unsafe fn queue_work(&mut self, predecessors: Option<&Predecessors>) -> Result<()> {
        let is_alone = self.is_alone();
        let Self { work, plan, memory, entry: (step, entering), .. } = self;
        if !work.has_tools && plan.can_be_left_queued(entering) {
            plan.device.table.settle(&[*step], &[]);
            // SAFETY: it has no private copies, and whatever could end one of its mappings first waits for the queue.
            let launch = |stream: &mut Stream| unsafe { plan.launch(stream, memory, entering) };
            return PROCESS.queued.add(plan.device, &plan.region.image, launch);
        }
        PROCESS.queued.finish(plan.device)?;
        if let Some(predecessors) = predecessors {
            if !work.has_tools && plan.stays_on_device(entering) {
                plan.device.table.settle(&[*step], &[]);
                // SAFETY: the caller keeps the items' memory, and the region waits for the link before it ends.
                let launch = |stream: &mut Stream| unsafe { plan.launch(stream, memory, entering) };
                return predecessors.follow(plan.device, launch).map(|link| self.link = Some(link));
            }
            predecessors.sync()?;
        }
        let stream = &mut work.stream;
        // SAFETY: the caller keeps the items' memory, and the region keeps the plan until its stream is idle.
        unsafe { motion::pack(stream, entering).and_then(|()| motion::enter(stream, entering))? };
        let can_batch = is_alone && !stream.copies_inline();
        let is_one_batch = can_batch && !entering.created.is_empty();
        // Sends to what was present need no wait either. Their step stays open, which holds up only new attachments.
        let has_only_sends = entering.attachments.is_empty() && !entering.sends.is_empty();
        if !entering.sends.is_empty() && plan.can_suspend() && suspension::can_leave_copies(work) {
            suspension::leave_copies(work, *step, Vec::new())?;
        } else if !(is_one_batch || can_batch && has_only_sends) {
            work.stream.sync()?;
            plan.device.table.settle(&[*step], &[]);
        }
        // SAFETY: the caller keeps the items' memory.
        unsafe {
            plan.launch(&mut work.stream, memory, entering)?;
            if is_one_batch { self.queue_exit(true) } else { Ok(()) }
        }
    }

    /// Unmaps the items, and queues their copies back.
    ///
    /// # Safety
    /// As for [`Self::submit`].
    unsafe fn queue_exit(&mut self, is_kernel_running: bool) -> Result<()> {
        self.work.print_table_if_asked();
        let (items, is_alone) = (&self.plan.items, self.is_alone());
        let exit =
            self.work.step(items, Some(self.entry.0), |planner| planner.leave(items, is_kernel_running));
        let (_, leaving) = self.exit.insert(exit);
        // Another thread may have ended a mapping of a kernel that was left queued.
        if !(leaving.receives.is_empty() && leaving.dead.is_empty()) {
            PROCESS.queued.finish(self.plan.device)?;
        }
        // SAFETY: the caller keeps the items' memory, and the region keeps the spans until its stream is idle.
        unsafe { motion::receive(&mut self.work.stream, &leaving.receives, is_alone) }
    }

    /// Queues the copies back, once the kernel has ended.
    fn leave(&mut self) -> Result<()> {
        self.link.as_ref().map_or(Ok(()), |link| link.end.sync())?;
        self.work.stream.sync()?;
        if self.plan.construct.is_nowait {
            self.plan.device.table.settle(&[self.entry.0], &[]);
        }
        // SAFETY: whoever submitted the region keeps its items' memory until it has been completed.
        unsafe { self.queue_exit(false) }
    }

    /// Whether its kernel and its copies have ended, or the copies need this thread anyway.
    fn advance(&mut self) -> Result<bool> {
        let Self { work, link, .. } = self;
        let has_ended = suspension::ends_soon(work.is_only_user(), |time| match link {
            Some(link) => link.end.sync_timeout(time),
            None => work.stream.sync_timeout(time),
        })?;
        if !has_ended || self.exit.is_some() {
            return Ok(has_ended);
        }
        self.leave()?;
        self.link = None;
        match &mut self.exit {
            Some((step, Leaving { receives, dead }))
                if !receives.is_empty() && suspension::can_leave_copies(&mut self.work) =>
            {
                suspension::leave_copies(&mut self.work, *step, std::mem::take(dead)).map(|()| false)
            }
            _ => Ok(true),
        }
    }

    /// Prints the kernel's output so far, and adds to a fault what may have caused it.
    fn with_causes<T>(&self, outcome: Result<T>) -> Result<T> {
        self.plan.region.image.runtime.after_kernel(outcome).map_err(|error| {
            let translated = self.plan.items.iter().filter(|item| map::is_translated(item));
            let unmapped: Vec<_> = translated
                .zip(&self.entry.1.translations)
                .filter(|(_, found)| found.through.is_none() && !found.host.is_null())
                .map(|(item, found)| match item.name.variable() {
                    Some(name) => format!("`{name}` ({})", found.host),
                    None => found.host.to_string(),
                })
                .collect();
            if error.kind() != ErrorKind::Fault
                || unmapped.is_empty()
                || PROCESS.maps_in_place(self.plan.device)
            {
                return error;
            }
            let pointers = text::short_list(unmapped, MOST_NAMED_POINTERS);
            let fix = "map what the region uses of each, as in `map(p[0:n])`";
            Error::new(
                error.kind(),
                format!("{error}\nthese pointers were passed unmapped: {pointers}\nfix: {fix}"),
            )
        })
    }

    fn finish(&mut self) -> Result<()> {
        let finished = self.wait_and_release();
        self.with_causes(finished)
    }

    /// Waits for the kernel and the copies back, and frees what the region was the last to use.
    fn wait_and_release(&mut self) -> Result<()> {
        if self.exit.is_none() {
            self.leave()?;
        }
        let Self { work: Work { stream, device, .. }, memory, entry, exit, .. } = self;
        stream.sync()?;
        if let Some((step, leaving)) = exit {
            device.table.settle(&[entry.0, *step], &leaving.dead);
            motion::report_dead(stream, &leaving.dead)?;
        }
        memory.release(stream, device)
    }
}

impl Pending for InFlight {
    fn is_ready(&mut self) -> Result<bool> {
        let is_ready = self.advance();
        self.with_causes(is_ready).map_err(|error| self.plan.construct.locate(error))
    }

    fn complete(mut self: Box<Self>) -> Result<()> {
        self.finish().map_err(|error| self.plan.construct.locate(error))
    }
}
