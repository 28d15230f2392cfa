//! Loops whose schedule is fixed in advance: `distribute`, `for` with a static schedule, and `sections`.
//!
//! For `distribute parallel for`, clang opens a parallel region for each chunk, and by default a chunk has one
//! iteration for each thread. That would cost two barriers and a whole reduction for each iteration. So such regions
//! are put off until the team's last chunk, and then one region runs them all. Every iteration still goes to the team
//! and the thread that the schedule names.

use core::cell::Cell;

use crate::schedule::{Index, Share, Span};
use crate::thread::{ALL_CHUNKS, BORN_SPMD, DOACROSS, IN_DISTRIBUTE, MERGEABLE, Thread};
use crate::{Opaque, arch};

pub const STATIC: u32 = 34;
pub const DISTRIBUTE_CHUNKED: u32 = 91;
/// `monotonic` and `nonmonotonic`. Every schedule here is the former.
pub const MODIFIERS: u32 = 3 << 29;

per_team! {
    static DISTRIBUTED: Cell<Span>;
}

/// The chunks of a team in a loop that is [`MERGEABLE`].
#[derive(Clone, Copy)]
pub struct Chunks {
    /// The chunk that clang's loop has come to.
    reached: u64,
    last: u64,
}

pub fn grid_size() -> u64 {
    u64::from(arch::block_size()) * u64::from(arch::block_count())
}

impl Chunks {
    /// `None` unless a region's first two arguments are the bounds of such a chunk.
    pub fn of(outer: Thread, arguments: &[Opaque]) -> Option<Self> {
        let &[first, last, ..] = arguments else { return None };
        if !outer.has(MERGEABLE) {
            return None;
        }
        let (span, size, reached) = (DISTRIBUTED.get(), u64::from(arch::block_size()), first.addr() as u64);
        let is_chunk =
            last.addr() as u64 == reached.wrapping_add(size - 1).min(span.last) && reached <= span.last;
        is_chunk.then_some(Self { reached, last: span.last })
    }

    pub fn is_put_off(self) -> bool {
        self.last - self.reached >= grid_size()
    }

    /// The team's chunk that is `offset` after its first, or everything from its start on.
    pub fn span(self, offset: u64, to_the_end: bool) -> Span {
        let rest = Span { first: start_of_team() + offset, last: self.last };
        if to_the_end { rest } else { first_chunk(rest) }
    }

    pub fn has(self, offset: u64) -> bool {
        start_of_team() + offset <= self.reached
    }
}

fn start_of_team() -> u64 {
    u64::from(arch::block_id()) * u64::from(arch::block_size())
}

fn first_chunk(span: Span) -> Span {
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
    let is_chunked = schedule & !MODIFIERS != STATIC;
    let is_cyclic = is_chunked && size == 1 && !thread.has(DOACROSS);
    // Without a branch, as the optimiser loses track of the other flags where paths join.
    thread.without(if is_cyclic { ALL_CHUNKS } else { 0 }).set();
    let span = span?;
    Some(if thread.has(DOACROSS) {
        span.block_share(member.into(), 1)
    } else if is_cyclic {
        let members = if thread.has(ALL_CHUNKS) { grid_size() } else { members.into() };
        span.round_robin_share(1, member.into(), members, max)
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

fn among_teams(span: Option<Span>, schedule: u32, size: u64, max: u64) -> Option<Share> {
    let (span, thread, team, teams) = (span?, Thread::get(), arch::block_id(), arch::block_count());
    let is_chunked = schedule == DISTRIBUTE_CHUNKED;
    let is_mergeable = thread.has(BORN_SPMD)
        && is_chunked
        && span.first == 0
        && size == arch::block_size().into()
        && !span.overflows(size, teams.into(), max);
    thread.with(IN_DISTRIBUTE).with_if(is_mergeable, MERGEABLE).set();
    DISTRIBUTED.set(span);
    let share = if is_chunked {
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
    Thread::get().without(IN_DISTRIBUTE | MERGEABLE).set();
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
