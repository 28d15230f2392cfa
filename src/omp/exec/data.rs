//! The directives that only move data.

use super::motion;
use super::suspension::{self, Pending};
use super::work::Work;
use crate::omp::abi::{Clauses, Construct, Directive, Ident, Item, MapType, SourceText};
use crate::omp::map::{self, Entering, Leaving, Span, Step};
use crate::omp::program::PROCESS;
use crate::omp::tools::info;
use crate::omp::tools::ompt::Caller;
use crate::runtime::Result;
use crate::runtime::address::DeviceAddress;

/// A directive without a kernel. `target data` is an entry and an exit.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub enum Motion {
    Enter,
    Exit,
    Update,
}

/// Runs a data directive.
///
/// # Safety
/// The arguments are those that clang passes, from a program that follows OpenMP's rules.
pub unsafe fn data(
    place: *const Ident,
    motion: Motion,
    is_nowait: bool,
    device: i64,
    count: i32,
    clauses: &Clauses,
) -> Result<()> {
    let directive = match motion {
        Motion::Enter => Directive::EnterData,
        Motion::Exit => Directive::ExitData,
        Motion::Update => Directive::Update,
    };
    // SAFETY: the place is clang's, in the library that is making this call.
    let construct = Construct { directive, source: unsafe { SourceText::of(place) }, is_nowait };
    let run = || {
        let Some(device) = PROCESS.for_construct(device)? else { return Ok(None) };
        // SAFETY: clang passes arrays of `count` values.
        let mut items = unsafe { clauses.items(count.max(0) as usize)? };
        PROCESS.load_libraries(device)?;
        info::announce(device.number, &construct, &items);
        let caller = Caller { construct: Some(construct), is_deferred: is_nowait, ..Caller::default() };
        let (work, (step, entering, sends, leaving)) = (Work::start(device, caller)?, Default::default());
        let mut moving = Moving { work, construct, step, entering, sends, leaving };
        // SAFETY: OpenMP has the program keep what its clauses name until the directive has ended, which it has when
        // this returns or, with `nowait`, when its task has.
        unsafe {
            match motion {
                Motion::Enter => moving.enter(&mut items, clauses)?,
                Motion::Exit => moving.exit(&items)?,
                Motion::Update => moving.update(&items)?,
            }
        }
        if !(is_nowait && suspension::can_leave_copies(&mut moving.work)) {
            return moving.finish().map(|()| None);
        }
        let dead = std::mem::take(&mut moving.leaving.dead);
        suspension::leave_copies(&mut moving.work, moving.step, dead).map(|()| Some(Box::new(moving)))
    };
    let suspended = run().map_err(|error| construct.locate(error))?;
    suspended.map_or(Ok(()), |moving| suspension::suspend_or_complete(moving))
}

/// A directive and the plan of its copies, which keeps the device's side of them.
struct Moving {
    /// First, so that a drop waits for the stream before it frees anything.
    work: Work,
    construct: Construct,
    step: Step,
    entering: Entering,
    sends: Vec<Span>,
    leaving: Leaving,
}

impl Moving {
    /// `use_device_ptr` and `use_device_addr` get their answers in the array of bases.
    ///
    /// # Safety
    /// The items are those of `clauses`, and their memory is valid for as long as `self`.
    unsafe fn enter(&mut self, items: &mut [Item], clauses: &Clauses) -> Result<()> {
        (self.step, self.entering) = self.work.enter(items)?;
        // SAFETY: the plan's ranges are those of the items.
        unsafe { motion::enter(&mut self.work.stream, &self.entering)? };
        let translated = items.iter().filter(|item| map::is_translated(item));
        for (item, found) in translated.zip(&self.entering.translations) {
            if let Some(index) = item.argument.filter(|_| item.has(MapType::RETURN_PARAM)) {
                let is_null = found.through.is_none() && item.has(MapType::NULL_IF_ABSENT);
                let answer = if is_null { DeviceAddress::NULL } else { found.address() };
                // SAFETY: the index is that of the item in this array, which clang makes writable for this.
                unsafe { clauses.bases.add(index as usize).cast::<DeviceAddress>().write(answer) };
            }
        }
        Ok(())
    }

    /// # Safety
    /// The items' memory is valid for as long as `self`.
    unsafe fn exit(&mut self, items: &[Item]) -> Result<()> {
        let (step, leaving) = self.work.step(items, None, |planner| planner.exit(items));
        (self.step, self.leaving) = (step, leaving?);
        // SAFETY: the spans lie within the items.
        unsafe { motion::receive(&mut self.work.stream, &self.leaving.receives, false) }
    }

    /// # Safety
    /// The items' memory is valid for as long as `self`.
    unsafe fn update(&mut self, items: &[Item]) -> Result<()> {
        let (step, spans) = self.work.step(items, None, |planner| planner.update(items));
        (self.step, [self.sends, self.leaving.receives]) = (step, spans?);
        // SAFETY: the spans lie within the items.
        unsafe {
            motion::send(&mut self.work.stream, &self.sends)?;
            motion::receive(&mut self.work.stream, &self.leaving.receives, false)
        }
    }

    fn finish(&mut self) -> Result<()> {
        self.work.stream.sync()?;
        self.work.device.table.settle(&[self.step], &self.leaving.dead);
        motion::report_dead(&mut self.work.stream, &self.leaving.dead)?;
        self.work.print_table_if_asked();
        Ok(())
    }
}

impl Pending for Moving {
    fn is_ready(&mut self) -> Result<bool> {
        suspension::ends_soon(self.work.is_only_user(), |time| self.work.stream.sync_timeout(time))
            .map_err(|error| self.construct.locate(error))
    }

    fn complete(mut self: Box<Self>) -> Result<()> {
        self.finish().map_err(|error| self.construct.locate(error))
    }
}
