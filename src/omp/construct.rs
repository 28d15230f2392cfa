//! The directives: `target`, and those that only move data.

use super::abi::{Clauses, Convention, Ident, KernelArguments};
use super::device::Device;
use super::heap::Memory;
use super::host_memory;
use super::item::{Item, MapType};
use super::job::{Bytes, Construct, Directive, Job};
use super::launch_plan::{self, Request};
use super::mapping::{self, Entering, Leaving, Planner};
use super::process::PROCESS;
use super::report::{self, Info};
use super::table::Step;
use crate::plugins::Address;
use crate::runtime::{Arg, Error, Kernel, Result};
use crate::text;

/// Private copies up to this size share one block and one transfer.
const PACKED_PRIVATE: u64 = 1024;
const PRIVATE_ALIGNMENT: u64 = 64;
const KEPT_ENVIRONMENT: usize = 1 << 20;

/// A directive without a kernel. `target data` is an entry and an exit.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub enum Motion {
    Enter,
    Exit,
    Update,
}

impl Construct {
    /// Says where an error happened, and how to learn that if the program does not tell.
    fn blame(&self, error: Error) -> Error {
        match self.place.place() {
            Some(place) => error.context(place),
            None => {
                let hint = "build with -g or -gline-tables-only to see names and source lines";
                Error::new(error.kind(), format!("{}: {error}\n{hint}", self.directive.name()))
            }
        }
    }

    fn announce(&self, device: &Device, items: &[Item]) {
        Info::Arguments.say(device.number, || {
            let own: Vec<_> = items.iter().filter(|item| item.argument.is_some()).collect();
            let place = self.place.place().map_or_else(String::new, |place| format!(" at {place}"));
            let line = |item: &&Item| {
                let bits = item.kind.iter_names().map(|(name, _)| name.to_lowercase());
                format!("\n{item}: {}", text::list(bits))
            };
            let lines: String = own.iter().map(line).collect();
            format!("{}{place}, with {}{lines}", self.directive.name(), text::count(own.len(), "item"))
        });
    }
}

/// Takes one step on the table, whose claims the caller must settle.
fn plan<T>(
    device: &Device,
    items: &mut [Item],
    own: Option<Step>,
    step: impl FnOnce(&mut Planner, &mut [Item]) -> T,
) -> (Step, T) {
    let entries = &mut *device.table.lock_for(items, own);
    let mut planner =
        Planner { step: entries.begin(), entries, device: device.number, is_unified: PROCESS.is_unified() };
    (planner.step, step(&mut planner, items))
}

/// Queues what an entry needs.
fn fill(job: &mut Job, plan: &Entering) -> Result<()> {
    job.send_spans(&plan.sends)?;
    for mapping::Attachment { pointer, value } in &plan.attachments {
        let mut bytes = host_memory::to_vec(pointer.host.clone());
        bytes[..size_of::<Address>()].copy_from_slice(&value.address().to_ne_bytes());
        job.patch(pointer.mapping.translate(pointer.host.start), &bytes)?;
        let mut attached = pointer.mapping.attached.lock();
        match value.through {
            Some(_) => attached.insert(pointer.host.start, value.address()),
            None => attached.remove(&pointer.host.start),
        };
    }
    Ok(())
}

/// Does what an exit needs, and ends the claims of `steps`.
fn drain(job: &mut Job, plan: &Leaving, steps: &[Step]) -> Result<()> {
    job.receive_spans(&plan.receives)?;
    job.device.table.settle(steps, &plan.dead);
    plan.dead.iter().try_for_each(|mapping| job.report_dead(mapping))
}

/// Prints a device's present table.
pub(super) fn dump_table(device: &Device) {
    let table = device.table.lock();
    let line = |entry: &super::table::Entry| match entry.mapping.memory.get() {
        Some(_) => format!("\n{entry}, at {:#x}", entry.mapping.translate(entry.mapping.host.start)),
        None => format!("\n{entry}"),
    };
    let lines: String = table.iter().map(line).collect();
    let count = text::count(table.iter().count(), "mapping");
    report::print(format_args!("device {} has {count}{lines}", device.number));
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
    // SAFETY: by the caller's promise.
    let construct = Construct { directive, place: unsafe { Ident::origin(place) }, is_nowait };
    let run = || {
        let Some(device) = PROCESS.for_construct(device)? else { return Ok(()) };
        // SAFETY: by the caller's promise.
        let mut items = unsafe { clauses.items(count.max(0) as usize)? };
        device.load_libraries()?;
        construct.announce(device, &items);
        let mut job = Job::start(device, Some(construct), None)?;
        match motion {
            Motion::Enter => enter_data(&mut job, &mut items, clauses.bases as Address)?,
            Motion::Exit => {
                let (step, leaving) = plan(device, &mut items, None, |planner, items| planner.exit(items));
                drain(&mut job, &leaving?, &[step])?;
            }
            Motion::Update => {
                let (step, spans) = plan(device, &mut items, None, |planner, items| planner.update(items));
                device.table.settle(&[step], &[]);
                let [sends, receives] = spans?;
                job.send_spans(&sends)?;
                job.receive_spans(&receives)?;
            }
        }
        if Info::Table.is_on() {
            dump_table(device);
        }
        Ok(())
    };
    run().map_err(|error| construct.blame(error))
}

/// `bases` is the program's array, in which `use_device_ptr` and `use_device_addr` get their answers.
fn enter_data(job: &mut Job, items: &mut [Item], bases: Address) -> Result<()> {
    let (step, entering) = plan(job.device, items, None, |planner, items| planner.enter(items));
    let entering = entering?;
    fill(job, &entering)?;
    job.finish()?;
    job.device.table.settle(&[step], &[]);
    for (item, found) in items.iter().filter(|item| mapping::is_translated(item)).zip(&entering.translations)
    {
        if let Some(index) = item.argument.filter(|_| item.has(MapType::RETURN_PARAM)) {
            let is_null = found.through.is_none() && item.has(MapType::NULL_IF_ABSENT);
            let slot = bases + u64::from(index) * size_of::<Address>() as u64;
            host_memory::set_pointer(slot, if is_null { 0 } else { found.address() });
        }
    }
    Ok(())
}

/// Runs a target region, and tells whether it did; if not, the program runs it on the host.
///
/// `teams` is -1 for a region without `teams`.
///
/// # Safety
/// As for [`data`].
pub unsafe fn target(
    place: *const Ident,
    device: i64,
    teams: i32,
    region: Address,
    arguments: *const KernelArguments,
) -> Result<bool> {
    // SAFETY: by the caller's promise.
    let (place, arguments) = unsafe { (Ident::origin(place), KernelArguments::read(arguments)?) };
    let construct = Construct { directive: Directive::Target, place, is_nowait: arguments.is_nowait() };
    let run = || {
        let Some(device) = PROCESS.for_construct(device)? else { return Ok(false) };
        // SAFETY: by the caller's promise.
        let mut items = unsafe { arguments.clauses.items(arguments.count as usize)? };
        device.load_libraries()?;
        let region = device.region(region)?;
        let request = Request {
            has_our_runtime: region.has_our_runtime,
            has_teams: teams != -1,
            teams: arguments.teams,
            threads: arguments.threads,
            trips: arguments.trip_count,
            shared: arguments.shared.max(PROCESS.settings.shared_size),
            most_teams: PROCESS.settings.most_teams,
            most_threads: PROCESS.settings.most_threads,
        };
        let convention = arguments.convention(device.info.limits.is_some())?;
        let outcome = run_region(device, construct, (region.kernel()?, convention), &request, &mut items);
        region.output.iter().for_each(|ring| ring.print(outcome.is_err()));
        outcome.map(|()| true)
    };
    run().map_err(|error| construct.blame(error))
}

fn run_region(
    device: &'static Device,
    construct: Construct,
    (kernel, convention): (&Kernel, Convention),
    request: &Request,
    items: &mut [Item],
) -> Result<()> {
    construct.announce(device, items);
    let mut job = Job::start(device, Some(construct), Some(kernel))?;
    let (entry, entering) = plan(device, items, None, |planner, items| planner.enter(items));
    let mut entering = entering?;
    job.send_packed(&mut entering.sends)?;
    fill(&mut job, &entering)?;

    // A thread on its own queues the copies in, the kernel and the copies out, and waits once. Its claims
    // then last to the end. Among other threads it waits after each part, so as to hold up none of them.
    // On the CPU that would save nothing.
    let is_one_batch = entering.has_new && device.info.limits.is_some() && job.is_alone();
    if !is_one_batch {
        if entering.has_new || !entering.attachments.is_empty() {
            job.finish()?;
        }
        device.table.settle(&[entry], &[]);
    }
    let dims = device
        .info
        .limits
        .map(|limits| launch_plan::dims(kernel.info(), &limits, request))
        .unwrap_or_default();
    let mut scratch = Vec::new();
    let values = parameters(&mut job, items, &entering, &mut scratch)?;
    let pointers: Vec<_>;
    let arguments: Vec<_> = match convention {
        Convention::EnvironmentFirst => {
            let environment =
                environment(&mut job, kernel, request.has_our_runtime.then_some(dims.grid[0]), &mut scratch)?;
            [environment].into_iter().chain(values).map(Arg::from).collect()
        }
        Convention::ArrayOfPointers => {
            pointers = values.iter().collect();
            vec![Arg::from(pointers.as_ptr() as Address)]
        }
    };
    job.launch(kernel, dims, request.teams_for_tools(), &arguments)?;
    if !is_one_batch {
        job.finish()?;
    }
    if Info::Table.is_on() {
        dump_table(device);
    }
    let (exit, leaving) =
        plan(device, items, Some(entry), |planner, items| planner.leave(items, is_one_batch));
    drain(&mut job, &leaving, &[entry, exit])?;
    scratch
        .iter()
        .filter(|(_, is_private)| *is_private)
        .try_for_each(|(memory, _)| job.report_free(memory.address))
}

/// Memory that lasts for one launch, and whether it holds the program's data, of which tools are told.
type Scratch = Vec<(Memory, bool)>;

/// The kernel's hidden first parameter, which it reads only for a reduction across teams.
///
/// `teams` is given for our device runtime. That leaves the memory fit for the next kernel, which saves a copy.
fn environment(job: &mut Job, kernel: &Kernel, teams: Option<u32>, scratch: &mut Scratch) -> Result<Address> {
    let Some(region) = kernel.info().openmp.filter(|region| region.reduction_size > 0) else {
        return Ok(Address::MAX);
    };
    let size = launch_plan::environment_size(&region, teams.unwrap_or(region.reduction_records));
    let is_kept = teams.is_some() && size <= KEPT_ENVIRONMENT;
    if let Some(kept) = job.lane().environment.as_ref().filter(|_| is_kept) {
        return Ok(kept.address);
    }
    let memory = job.open.heap.take(if is_kept { KEPT_ENVIRONMENT } else { size })?;
    let address = memory.address;
    job.lane().send_bytes(address, &launch_plan::environment_header(address, teams.is_some()))?;
    if is_kept {
        job.lane().environment = Some(memory)
    } else {
        scratch.push((memory, false))
    }
    Ok(address)
}

/// The values of the kernel's parameters, after making the private copies among them.
fn parameters(
    job: &mut Job,
    items: &[Item],
    entering: &Entering,
    scratch: &mut Scratch,
) -> Result<Vec<Address>> {
    let translated = || items.iter().filter(|item| mapping::is_translated(item)).zip(&entering.translations);
    let mut translations = entering.translations.iter();
    let (mut values, mut packed, mut in_pack) = (Vec::with_capacity(items.len()), Vec::new(), Vec::new());
    for item in items {
        let translation = mapping::is_translated(item).then(|| translations.next()).flatten();
        if !item.has(MapType::PARAM) {
            continue;
        }
        if item.has(MapType::LITERAL) || !item.has(MapType::PRIVATE) {
            values.push(translation.map_or(item.base, mapping::Translation::address));
            continue;
        }
        // A private pointer is copied from the base, and any other item from its start.
        let start = if translation.is_some() { item.base } else { item.begin };
        let (source, lead) = (start..start + item.size, start.wrapping_sub(item.base));
        let captures = translated()
            .filter(|(other, _)| other.is_capture())
            .map(|(capture, found)| (capture.base, found));
        let pointers = captures.chain(translation.map(|found| (start, found)));
        let pointers: Vec<_> =
            pointers.filter(|(at, _)| source.start <= *at && at + 8 <= source.end).collect();
        let is_filled = item.has(MapType::TO | MapType::ATTACH);
        if item.size <= PACKED_PRIVATE || !pointers.is_empty() {
            let alignment = 1 << (start | PRIVATE_ALIGNMENT).trailing_zeros();
            let offset = packed.len().next_multiple_of(alignment);
            packed.resize(offset, 0);
            if is_filled {
                host_memory::with_bytes(source, |bytes| packed.extend_from_slice(bytes));
            }
            packed.resize(offset + item.size as usize, 0);
            for (at, found) in pointers {
                packed[offset + (at - start) as usize..][..8].copy_from_slice(&found.address().to_ne_bytes());
            }
            in_pack.push(values.len());
            values.push((offset as u64).wrapping_sub(lead));
        } else {
            let memory = job.allocate(start, item.size as usize)?;
            if is_filled {
                job.send(Bytes { name: item.name, ..Bytes::new(start, memory.address, item.size as usize) })?;
            }
            values.push(memory.address.wrapping_sub(lead));
            scratch.push((memory, true));
        }
    }
    if !packed.is_empty() {
        let memory = job.allocate(packed.as_ptr() as Address, packed.len())?;
        job.patch(memory.address, &packed)?;
        in_pack.into_iter().for_each(|index| values[index] = values[index].wrapping_add(memory.address));
        scratch.push((memory, true));
    }
    Ok(values)
}
