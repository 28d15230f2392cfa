//! Loops whose schedule is fixed in advance: `distribute`, `for` with a static schedule, and `sections`.
//!
//! For `distribute parallel for`, clang opens a parallel region for each chunk, and by default a chunk has one
//! iteration for each thread. That would cost a whole reduction for each iteration. So clang's loop over the chunks is
//! made to go round once, and the one region that it opens runs them all. Every iteration still goes to the team and
//! the thread that the schedule names.

use crate::schedule::{Index, Share, Span};
use crate::settings::Failure;
use crate::thread::{ALL_CHUNKS, BORN_SPMD, DOACROSS, IN_DISTRIBUTE, MERGEABLE, Thread};
use crate::{Opaque, arch, report};

pub const STATIC: u32 = 34;
pub const DISTRIBUTE_CHUNKED: u32 = 91;
/// From clang 23 on, a combined loop with a reduction has no `distribute` of its own, and asks for this.
pub const AMONG_ALL_THREADS: u32 = 93;
/// `monotonic` and `nonmonotonic`. Every schedule here is the former.
pub const MODIFIERS: u32 = 3 << 29;

pub fn grid_size() -> u64 {
    u64::from(arch::block_size()) * u64::from(arch::block_count())
}

/// What clang's loop gets where its chunks are merged. It ends after one step, and neither bound overflows.
fn single_step(span: Span) -> (Span, u64) {
    (Span { first: span.last, last: 0 }, 1)
}

/// The team's first chunk and all that follows, if a region's first two arguments are the bounds of a [`single_step`].
pub fn merged_span(outer: Thread, arguments: &[Opaque]) -> Option<Span> {
    let &[last, zero, ..] = arguments else { return None };
    let first = u64::from(arch::block_id()) * u64::from(arch::block_size());
    (outer.has(MERGEABLE) && outer.has(IN_DISTRIBUTE) && zero.is_null())
        .then_some(Span { first, last: last.addr() as u64 })
}

pub fn first_chunk(span: Span) -> Span {
    Span { last: span.last.min(span.first + u64::from(arch::block_size()) - 1), ..span }
}

/// The iterations for a loop that cannot step from one of the team's chunks to the next.
pub fn own_span(thread: Thread, span: Span) -> Span {
    if thread.has(ALL_CHUNKS) { first_chunk(span) } else { span }
}

/// A loop that would overflow gets chunks so large that no member has two. That is not possible for chunks of 1, as
/// clang's loop for those reads no upper bound.
fn chunked(span: Span, size: u64, member: u32, members: u32, max: u64) -> Share {
    let overflows = size > 1 && span.overflows(size, members.into(), max);
    // A division would be larger than most kernels.
    let size = if overflows { ((span.len() - 1) >> (members | 1).ilog2()) + 1 } else { size };
    span.round_robin_share(size, member.into(), members.into(), max)
}

fn among_threads(span: Option<Span>, schedule: u32, size: u64, max: u64) -> Option<Share> {
    let thread = Thread::get();
    let (member, members) = (thread.number(), thread.team_size());
    if schedule & !MODIFIERS == AMONG_ALL_THREADS {
        return span.map(|span| among_all_threads(span, member.into(), members.into(), max));
    }
    let is_chunked = schedule & !MODIFIERS != STATIC;
    let is_cyclic = is_chunked && size == 1 && !thread.has(DOACROSS);
    if thread.has(ALL_CHUNKS) && is_cyclic {
        // SAFETY: the region was given these bounds, and only if the team has a chunk.
        unsafe { core::hint::assert_unchecked(span.is_some()) };
        let span = span.unwrap_or_default();
        // clang's loop compares as unsigned, so a step past the end of `int` ends it. None gets to the end of 64 bits.
        let takes_all = max != u32::MAX.into() || span.last + grid_size() <= max;
        thread.without(if takes_all { ALL_CHUNKS } else { 0 }).set();
        return Some(one_of_each_chunk(span, takes_all, max));
    }
    let span = span?;
    Some(if thread.has(DOACROSS) {
        span.block_share(member.into(), 1)
    } else if is_cyclic {
        span.round_robin_share(1, member.into(), members.into(), max)
    } else {
        let own = own_span(thread, span);
        let share = if is_chunked {
            chunked(own, size, member, members, max)
        } else {
            own.block_share(member.into(), members.into())
        };
        if !thread.has(ALL_CHUNKS) {
            return Some(share);
        }
        // clang's loop goes on to the region's upper bound, and no thread has two parts of one chunk.
        let chunk =
            if share.chunk.first > own.last { Span { first: span.last + 1, ..span } } else { share.chunk };
        Share { chunk, stride: span.last + 1 - chunk.first, ..share }
    })
}

/// Every team has the same number of `members`.
fn among_all_threads(span: Span, member: u64, members: u64, max: u64) -> Share {
    let (own, all) =
        (u64::from(arch::block_id()) * members + member, u64::from(arch::block_count()) * members);
    if max == u32::MAX.into() && span.last + all > max {
        report::fail(Failure::IndexOverflows);
    }
    let first = (span.first + own).min(span.last + 1);
    let stride = if max == i32::MAX as u64 { all.min(max + 1) } else { all };
    Share {
        chunk: Span { first, last: first },
        stride,
        has_last: first <= span.last && (span.last - first).is_multiple_of(all),
    }
}

/// A thread's iteration of the first chunk, and with `takes_all` of each later one of its team.
fn one_of_each_chunk(span: Span, takes_all: bool, max: u64) -> Share {
    let (own, end) = (span.first + u64::from(arch::thread_id()), span.last + 1);
    // A larger step would not fit `int`, and this one leads past every end too.
    let step = if max == i32::MAX as u64 { grid_size().min(max + 1) } else { grid_size() };
    let (first, stride) = if takes_all { (own, step) } else { (own.min(end), end - own.min(end)) };
    let has_last =
        own == span.last || (takes_all && own < end && (span.last - own).is_multiple_of(grid_size()));
    Share { chunk: Span { first, last: first }, stride, has_last }
}

fn among_teams(span: Option<Span>, schedule: u32, size: u64, max: u64) -> Option<Share> {
    let (thread, team, teams) = (Thread::get(), arch::block_id(), arch::block_count());
    let is_chunked = schedule == DISTRIBUTE_CHUNKED;
    let is_merged = thread.has(MERGEABLE) && is_chunked && size == arch::block_size().into();
    thread.without(MERGEABLE).with(IN_DISTRIBUTE).with_if(is_merged, MERGEABLE).set();
    // clang skips an empty loop, and counts from 0. A second way on would hide the flags from the optimiser.
    if is_merged && span.is_none_or(|span| span.first != 0) {
        arch::trap();
    }
    let span = span?;
    // SAFETY: the count of iterations fits the loop's type.
    unsafe { core::hint::assert_unchecked(span.last < max) };
    let share = if is_merged {
        let (chunk, stride) = single_step(span);
        Share { chunk, stride, ..span.round_robin_share(size, team.into(), teams.into(), max) }
    } else if is_chunked {
        chunked(span, size, team, teams, max)
    } else {
        span.block_share(team.into(), teams.into())
    };
    // Where every thread runs the team's code, one is enough to copy `lastprivate` variables out.
    Some(Share { has_last: share.has_last && (!thread.has(BORN_SPMD) || arch::thread_id() == 0), ..share })
}

macro_rules! entry_points {
    ($($divide:ident: $name:ident $index:ty, $signed:ty;)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name(
            _: Opaque,
            _: i32,
            schedule: u32,
            has_last: &mut i32,
            first: &mut $index,
            last: &mut $index,
            stride: &mut $signed,
            _step: $signed,
            size: $signed,
        ) {
            let (span, max) = (Span::of(*first, *last), <$index as Index>::MAX);
            let Some(share) = $divide(span, schedule, size.size(), max) else { return };
            (*first, *last) = (Index::narrow(share.chunk.first), Index::narrow(share.chunk.last));
            (*stride, *has_last) = (Index::narrow(share.stride), share.has_last.into());
        }
    )*};
}

entry_points! {
    among_threads: __kmpc_for_static_init_4 i32, i32;
    among_threads: __kmpc_for_static_init_4u u32, i32;
    among_threads: __kmpc_for_static_init_8 i64, i64;
    among_threads: __kmpc_for_static_init_8u u64, i64;
    among_teams: __kmpc_distribute_static_init_4 i32, i32;
    among_teams: __kmpc_distribute_static_init_4u u32, i32;
    among_teams: __kmpc_distribute_static_init_8 i64, i64;
    among_teams: __kmpc_distribute_static_init_8u u64, i64;
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_for_static_fini(_: Opaque, _: i32) {}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_distribute_static_fini(_: Opaque, _: i32) {
    let thread = Thread::get();
    // No region took the chunks. Such a loop has the body itself where the region should be, and no bounds can mend it.
    let is_miscompiled = thread.has(MERGEABLE);
    if arch::is_constant(is_miscompiled.into()) && is_miscompiled {
        arch::warn_of_teams_loop();
    }
    if is_miscompiled {
        report::fail(Failure::TeamsLoop);
    }
    thread.without(IN_DISTRIBUTE).set();
}

/// A loop with dependences between iterations runs on one thread, which meets them all without waiting.
#[unsafe(no_mangle)]
extern "C" fn __kmpc_doacross_init(_: Opaque, _: i32, _dimensions: i32, _bounds: Opaque) {
    Thread::get().with(DOACROSS).set();
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_doacross_wait(_: Opaque, _: i32, _iteration: Opaque) {}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_doacross_post(_: Opaque, _: i32, _iteration: Opaque) {}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_doacross_fini(_: Opaque, _: i32) {
    Thread::get().without(DOACROSS).set();
}
