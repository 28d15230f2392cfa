//! Reductions within a warp, a team and a league. clang supplies the functions that know the variables.
//!
//! An entry point answers 1 to the thread that then holds the result. The order of combining depends only on the
//! shape of the launch, so the same launch gives the same rounding.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, fence};

use crate::thread::{BORN_SPMD, IN_DISTRIBUTE, NO_WORKERS, SPMD, Thread};
use crate::{Opaque, arch, barrier, cancel};

/// Fetches the variables of the lane `distance` above.
pub type Shuffle = extern "C" fn(list: Opaque, lane: i16, distance: i16, method: i16);
/// Moves the variables of each warp's first lane to the lanes of the first warp.
pub type Transfer = extern "C" fn(list: Opaque, warps: i32);
/// Copies or combines between the variables and a record of the buffer.
pub type Exchange = extern "C" fn(buffer: Opaque, index: u32, list: Opaque);

/// The method by which lanes below the distance combine what they fetch, and the others keep it.
const FOLD_UPPER_HALF: i16 = 1;
const GROUPS: u32 = 48;

/// A kernel's hidden parameter. Every counter is 0 before and after, so the host can use it again as it is.
#[repr(C)]
pub struct Launch {
    pub finished: AtomicU32,
    pub buffer: Opaque,
    pub has_record_for_each_team: u32,
    pub finished_in_group: [AtomicU32; GROUPS as usize],
}

per_team! {
    static LAUNCH: Cell<*const Launch>;
    static IS_LAST_TEAM: Cell<u32>;
}

pub fn start(launch: *const Launch) {
    LAUNCH.set(launch);
}

fn launch() -> &'static Launch {
    // SAFETY: the host passes one to every kernel that reduces across teams.
    unsafe { &*LAUNCH.get() }
}

/// How many of the first `threads` are in this warp.
fn lanes_among(threads: u32) -> u32 {
    threads.saturating_sub(arch::thread_id() - arch::lane_id()).min(arch::warp_size())
}

fn fold_warp(mut lanes: u32, list: Opaque, shuffle: Shuffle) {
    while lanes > 1 {
        shuffle(list, arch::lane_id() as i16, (lanes / 2) as i16, FOLD_UPPER_HALF);
        lanes = lanes.div_ceil(2);
    }
}

/// The whole team calls this, to combine the variables of its first `threads` in thread 0.
fn fold_team(threads: u32, list: Opaque, shuffle: Shuffle, transfer: Transfer) {
    // With a constant, the steps are unrolled.
    match lanes_among(threads) {
        lanes if lanes == arch::warp_size() => fold_warp(arch::warp_size(), list, shuffle),
        lanes => fold_warp(lanes, list, shuffle),
    }
    let warps = arch::warps_for(threads);
    if warps > 1 {
        transfer(list, warps as i32);
        if arch::thread_id() < arch::warp_size() {
            fold_warp(warps, list, shuffle);
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_nvptx_parallel_reduce_nowait_v2(
    _: Opaque,
    _size: u64,
    list: Opaque,
    shuffle: Shuffle,
    transfer: Transfer,
) -> i32 {
    let thread = Thread::get();
    if !thread.is_in_team() {
        return 1;
    }
    if cancel::threads_may_leave(thread) {
        barrier::wait();
        if cancel::is_region_cancelled(thread) {
            return 0;
        }
    }
    fold_team(thread.team_size(), list, shuffle, transfer);
    thread.set();
    (arch::thread_id() == 0).into()
}

/// Counts a team whose record is written. The last of `teams` may then read them all.
fn is_last(counter: &AtomicU32, teams: u32) -> bool {
    fence(Release);
    let is_last = counter.fetch_add(1, Relaxed) + 1 == teams;
    if is_last {
        counter.store(0, Relaxed);
        fence(Acquire);
    }
    is_last
}

struct Records {
    buffer: Opaque,
    list: Opaque,
    store: Exchange,
    load: Exchange,
    add: Exchange,
}

impl Records {
    fn store(&self, index: u32) {
        (self.store)(self.buffer, index, self.list);
    }

    /// Replaces the variables by the combination of some records.
    fn gather(&self, mut index: u32, step: u32, end: u32) {
        (self.load)(self.buffer, index, self.list);
        // Written out, so that the loads of several records are under way at once.
        while u64::from(end - index) > 4 * u64::from(step) {
            (self.add)(self.buffer, index + step, self.list);
            (self.add)(self.buffer, index + 2 * step, self.list);
            (self.add)(self.buffer, index + 3 * step, self.list);
            index += 4 * step;
            (self.add)(self.buffer, index, self.list);
        }
        while end - index > step {
            index += step;
            (self.add)(self.buffer, index, self.list);
        }
    }

    /// Where one thread works for a team, the last team of each group gathers that, and the last of those the groups.
    fn gather_in_two_steps(&self, team: u32, teams: u32) -> bool {
        let (groups, group) = (teams.min(GROUPS), team % GROUPS);
        self.store(team);
        if !is_last(&launch().finished_in_group[group as usize], (teams - group).div_ceil(GROUPS)) {
            return false;
        }
        self.gather(group, GROUPS, teams);
        self.store(group);
        is_last(&launch().finished, groups).then(|| self.gather(0, 1, groups)).is_some()
    }
}

/// Has thread 0 answer for the block.
fn agree(answer: impl FnOnce() -> bool) -> bool {
    if arch::thread_id() == 0 {
        IS_LAST_TEAM.set(answer().into());
    }
    arch::sync_block_aligned();
    IS_LAST_TEAM.get() != 0
}

/// flang reduces across teams while the parallel region is still open, and each thread has its own variables.
fn reduce_from_region(thread: Thread, records: &Records, shuffle: Shuffle, transfer: Transfer) -> bool {
    let (id, size, team, teams) =
        (thread.number(), thread.team_size(), arch::block_id(), arch::block_count());
    if size == 1 {
        return records.gather_in_two_steps(team, teams);
    }
    fold_team(size, records.list, shuffle, transfer);
    if id == 0 {
        records.store(team);
        IS_LAST_TEAM.set(is_last(&launch().finished, teams).into());
    }
    // The optimiser forgets shared memory at a fence.
    thread.set();
    barrier::wait();
    if IS_LAST_TEAM.get() == 0 {
        return false;
    }
    if id < teams {
        records.gather(id, size, teams);
    }
    fold_team(size.min(teams), records.list, shuffle, transfer);
    thread.set();
    id == 0
}

/// No team ever waits for another, as the host provides a record for each.
#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_nvptx_teams_reduce_nowait_v2(
    _: Opaque,
    buffer: Opaque,
    _records: u32,
    _size: u64,
    list: Opaque,
    shuffle: Shuffle,
    transfer: Transfer,
    store: Exchange,
    _add_to_record: Exchange,
    load: Exchange,
    add: Exchange,
) -> i32 {
    let (thread, team, teams) = (Thread::get(), arch::block_id(), arch::block_count());
    if launch().has_record_for_each_team != 1 {
        // Only another libomptarget leaves it out, and that would not show a cause.
        arch::trap();
    }
    let records = Records { buffer, list, store, load, add };
    if thread.level() > 0 {
        return reduce_from_region(thread, &records, shuffle, transfer).into();
    }
    if !thread.has(BORN_SPMD) {
        let gather = || records.gather_in_two_steps(team, teams);
        // In a kernel that the optimiser made SPMD, all threads must take the same branch afterwards.
        let has_result = if thread.has(SPMD) { agree(gather) } else { gather() };
        thread.set();
        return has_result.into();
    }
    let (id, size) = (arch::thread_id(), arch::block_size());
    let fold = |threads| {
        thread.in_team_of(size).with(IN_DISTRIBUTE).set();
        fold_team(threads, list, shuffle, transfer);
    };
    // A parallel region works on each thread's own copy of the team's variables.
    if !thread.has(NO_WORKERS) {
        fold(size);
    }
    let is_last_team = agree(|| {
        records.store(team);
        is_last(&launch().finished, teams)
    });
    if is_last_team {
        if id < teams {
            records.gather(id, size, teams);
        }
        fold(size.min(teams));
    }
    thread.set();
    (is_last_team && id == 0).into()
}

/// What clang 23 calls in its place.
#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_gpu_xteam_reduce_nowait(
    place: Opaque,
    list: Opaque,
    shuffle: Shuffle,
    transfer: Transfer,
    store: Exchange,
    load: Exchange,
    add: Exchange,
) -> i32 {
    __kmpc_nvptx_teams_reduce_nowait_v2(
        place,
        launch().buffer,
        0,
        0,
        list,
        shuffle,
        transfer,
        store,
        add,
        load,
        add,
    )
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_reduction_get_fixed_buffer() -> Opaque {
    launch().buffer
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_shuffle_int32(value: u32, distance: i16, _width: i16) -> u32 {
    let lanes = arch::first_lanes(lanes_among(Thread::get().team_size()));
    arch::shuffle(lanes, value, arch::lane_id() + distance as u32)
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_shuffle_int64(value: u64, distance: i16, width: i16) -> u64 {
    let low = __kmpc_shuffle_int32(value as u32, distance, width);
    u64::from(__kmpc_shuffle_int32((value >> 32) as u32, distance, width)) << 32 | u64::from(low)
}
