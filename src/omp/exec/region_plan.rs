//! What a `target` region asks for, and the launch of its kernel.

use std::sync::Arc;

use super::launch_environment::Reader;
use super::launch_plan::{self, Request};
use super::parameters::LaunchMemory;
use super::suspension;
use crate::omp::abi::{Construct, Convention, Item, KernelArguments, MapType, libomp};
use crate::omp::map::Entering;
use crate::omp::program::{Device, PROCESS, Region};
use crate::omp::tools::info;
use crate::omp::tools::ompt::Caller;
use crate::runtime::address::HostAddress;
use crate::runtime::{Arg, Dims, Result, Stream, Surroundings};

/// All that a region needs of its arguments. Making it changes neither the table nor the device's memory.
pub(super) struct Plan {
    pub device: &'static Device,
    pub region: Arc<Region>,
    pub construct: Construct,
    pub caller: Caller,
    pub items: Vec<Item>,
    dims: Dims,
    convention: Convention,
    /// Whether it runs beside the rest of the program, by `nowait` or in a team.
    pub is_concurrent: bool,
}

impl Plan {
    /// # Safety
    /// The arguments are clang's.
    pub unsafe fn new(
        device: &'static Device,
        construct: Construct,
        id: HostAddress,
        has_teams: bool,
        arguments: &KernelArguments,
    ) -> Result<Self> {
        // SAFETY: clang passes arrays of `count` values.
        let items = unsafe { arguments.clauses.items(arguments.count as usize)? };
        PROCESS.load_libraries(device)?;
        let region = PROCESS.region(device, id)?;
        let request = Request {
            has_our_runtime: region.image.runtime.is_ours,
            has_teams,
            teams: arguments.teams,
            threads: arguments.threads,
            trips: arguments.trip_count,
            shared: arguments.shared.max(PROCESS.settings.shared_size),
            most_teams: PROCESS.settings.most_teams,
            most_threads: PROCESS.settings.most_threads,
        };
        let convention = arguments.convention(device.info.capabilities.is_cpu);
        let dims = launch_plan::dims(region.kernel()?.info(), device.info, &request);
        info::announce(device.number, &construct, &items);
        let (is_deferred, requested_teams) = (construct.is_nowait, request.teams_for_tools());
        let caller = Caller { construct: Some(construct), is_deferred, requested_teams, ..Caller::default() };
        Ok(Self {
            device,
            region,
            construct,
            caller,
            items,
            dims,
            convention,
            is_concurrent: is_deferred || libomp::is_in_team(),
        })
    }

    /// Whether its task can wait for the kernel without a thread.
    pub fn can_suspend(&self) -> bool {
        self.construct.is_nowait
            && !self.device.info.capabilities.is_cpu
            && (suspension::keeps_private_copies() || !self.has_any(MapType::PRIVATE))
    }

    fn has_any(&self, kind: MapType) -> bool {
        self.items.iter().any(|item| item.has(kind))
    }

    /// Whether it neither copies a mapped variable nor uses one in place, so that the host sees nothing of its work.
    pub fn stays_on_device(&self, entering: &Entering) -> bool {
        let Entering { created, sends, attachments, .. } = entering;
        (created.is_empty() && sends.is_empty() && attachments.is_empty())
            && !(self.device.info.capabilities.is_cpu || PROCESS.maps_in_place(self.device))
            && !self.has_any(MapType::ALWAYS)
    }

    /// Whether nothing but its kernel is left to do, so that the program need not wait for it.
    pub fn can_be_left_queued(&self, entering: &Entering) -> bool {
        PROCESS.settings.queues_regions
            && !self.is_concurrent
            && self.stays_on_device(entering)
            && !self.has_any(MapType::PRIVATE)
            && self
                .region
                .kernel()
                .is_ok_and(|kernel| kernel.info().openmp.is_none_or(|it| it.reduction_size == 0))
    }

    /// # Safety
    /// The items' memory stays valid until the kernel has ended.
    pub unsafe fn launch(
        &self,
        stream: &mut Stream,
        memory: &mut LaunchMemory,
        entering: &Entering,
    ) -> Result<()> {
        let kernel = self.region.kernel()?;
        // SAFETY: the caller keeps the items' memory.
        let values = unsafe { memory.parameters(stream, &self.items, entering)? };
        let (own, pointers) =
            (values.iter().map(|value| Arg::from(value.0)), std::cell::OnceCell::<Vec<_>>::new());
        let mut environment = |llvm| {
            let reader = if self.region.image.runtime.is_ours { Reader::Ours } else { llvm };
            memory
                .environment(stream, self.device, kernel, &self.dims, reader)
                .map(|address| Arg::from(address.0))
        };
        let arguments: Vec<_> = match self.convention {
            Convention::Plain => own.collect(),
            Convention::EnvironmentFirst => {
                [environment(Reader::LlvmUpTo22)?].into_iter().chain(own).collect()
            }
            Convention::EnvironmentLast => {
                own.take(values.len().saturating_sub(1)).chain([environment(Reader::Llvm23)?]).collect()
            }
            Convention::ArrayOfPointers => {
                vec![Arg::from(HostAddress::of(pointers.get_or_init(|| values.iter().collect()).as_ptr()).0)]
            }
        };
        // A parameter may point outside its array's copy, and the array of pointers is the host's memory.
        let surroundings = || {
            let mapped = entering
                .translations
                .iter()
                .filter_map(|found| Some((found.address().0, found.through.as_ref()?.device_range()?)));
            let words = |start: HostAddress| (start.0, start.0..start.0 + size_of_val(&values[..]) as u64);
            let arrays = pointers
                .get()
                .map(|all| [HostAddress::of(&all[..]), HostAddress::of(&values[..])].map(words));
            Surroundings {
                image: &self.region.image.original,
                memory: mapped.chain(arrays.into_iter().flatten()).collect(),
            }
        };
        // SAFETY: clang made the kernel for these arguments, and their mappings are counted until it has completed.
        // The array of pointers is only for the CPU, where this stream's launch returns after the kernel.
        unsafe { stream.launch_recordable(kernel, self.dims, &arguments, surroundings) }
    }
}
