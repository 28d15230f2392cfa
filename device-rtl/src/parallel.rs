//! Parallel regions.

use core::ptr::without_provenance_mut;

use crate::kernel::{self, Wrapper};
use crate::settings::Failure;
use crate::thread::{ALL_CHUNKS, MERGEABLE, NO_WORKERS, SHARES_VARIABLES, SPMD, Thread, WHOLE_BLOCK};
use crate::{Opaque, arch, barrier, cancel, invoke, record, report, static_loop};

fn team_size(outer: Thread, condition: bool, clause: i32) -> u32 {
    let (controls, limit) = (record::controls(), kernel::thread_limit(outer));
    match (clause, controls.threads) {
        _ if !condition || outer.level() > 0 || controls.is_serial => 1,
        (1.., _) => limit.min(clause as u32),
        (_, 1..) => limit.min(controls.threads),
        _ => limit,
    }
}

/// In a combined loop, threads meet only where the region has them meet, unless shared memory must be set up for that.
fn needs_barriers(outer: Thread, inner: Thread) -> bool {
    let counts_arrivals = inner.is_in_team() && !inner.has(WHOLE_BLOCK);
    !outer.is_in_combined_loop() || outer.has(SHARES_VARIABLES) || counts_arrivals || cancel::may_happen()
}

/// # Safety
/// There are `count` arguments, which `region` takes after two pointers to numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __kmpc_parallel_60(
    _: Opaque,
    _: i32,
    condition: i32,
    threads: i32,
    _binding: i32,
    region: Opaque,
    wrapper: Option<Wrapper>,
    arguments: *mut Opaque,
    count: usize,
    is_strict: i32,
) {
    if count > invoke::MAX_ARGUMENTS {
        invoke::too_many();
    }
    let arguments = match count {
        0 => &mut [],
        // SAFETY: by the caller's promise; clang fills the array anew for each call.
        _ => unsafe { core::slice::from_raw_parts_mut(arguments, count) },
    };
    let outer = Thread::get();
    // flang gives a generic kernel's workers no way in, and keeps the shared variables on the main thread's stack.
    let can_have_team = outer.has(SPMD) || (wrapper.is_some() && !outer.has(NO_WORKERS));
    let size = team_size(outer, condition != 0 && can_have_team, threads);
    if is_strict != 0 && condition != 0 && threads != size as i32 {
        report::fail(Failure::TooFewThreads);
    }
    let is_outermost = outer.level() == 0;
    let inner = if is_outermost { outer.in_team_of(size) } else { outer.nested() };
    if !outer.has(SPMD) && size > 1 {
        kernel::fork(inner, wrapper, arguments);
        return outer.set();
    }

    // The region is inlined wherever it is called, so all other cases share one call.
    let is_collective = is_outermost && outer.has(SPMD);
    let has_barriers = is_collective && needs_barriers(outer, inner);
    if has_barriers {
        barrier::reset();
        arch::sync_block_aligned();
    }
    // Whatever changes in this loop takes registers from the region.
    let given = arguments.first_chunk::<2>().copied();
    let mut rest = static_loop::merged_span(outer, arguments);
    let offers_all = rest.is_some() && inner.has(WHOLE_BLOCK);
    while rest.is_none_or(|rest| rest.first <= rest.last) {
        if let (Some(given), Some(bounds)) = (given, arguments.first_chunk_mut()) {
            let span = rest.map(|rest| if offers_all { rest } else { static_loop::first_chunk(rest) });
            let as_argument = |bound: u64| without_provenance_mut(bound as usize);
            *bounds = span.map_or(given, |span| [as_argument(span.first), as_argument(span.last)]);
        }
        let mut took_all = false;
        if !is_collective || arch::thread_id() < size || inner.has(WHOLE_BLOCK) {
            inner.with_if(offers_all, ALL_CHUNKS).set();
            // SAFETY: by the caller's promise.
            unsafe { invoke::invoke(region, arguments) };
            took_all = offers_all && !Thread::get().has(ALL_CHUNKS);
            record::close();
            barrier::depart(inner);
        }
        if has_barriers {
            arch::sync_block_aligned();
        }
        match &mut rest {
            Some(rest) if !took_all => rest.first += static_loop::grid_size(),
            _ => break,
        }
    }
    outer.without(if rest.is_some() { MERGEABLE } else { 0 }).set();
}
