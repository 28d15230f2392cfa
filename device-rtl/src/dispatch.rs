//! Loops whose threads ask for each chunk: dynamic, guided, runtime and ordered.

use core::cell::Cell;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::schedule::{self, Index, Span};
use crate::static_loop::{self, MODIFIERS, STATIC};
use crate::thread::{DOACROSS, FRESH_LOOP, HAS_CHUNK, Thread};
use crate::{Opaque, arch, barrier, cancel, queries, record};

pub const STATIC_CHUNKED: u32 = 33;
pub const DYNAMIC: u32 = 35;
pub const GUIDED: u32 = 36;
pub const RUNTIME: u32 = 37;
const STATIC_SIMD: u32 = 45;
const GUIDED_SIMD: u32 = 46;
const RUNTIME_SIMD: u32 = 47;
/// Added to the number of a schedule.
pub const ORDERED: u32 = 32;

/// What an ordered loop gives a thread that must ask again.
const NOTHING_YET: Span = Span { first: 1, last: 0 };

#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
enum Kind {
    Blocks,
    RoundRobin,
    Dynamic,
    Guided,
    /// Thread 0 gets everything.
    Serial,
}

#[derive(Clone, Copy)]
struct Loop {
    span: Span,
    size: u64,
    kind: Kind,
    is_ordered: bool,
}

per_team! {
    static LOOP: Cell<Loop>;
    /// The next chunk; for a guided loop, the next iteration; for an ordered one, the chunk whose turn it is.
    static NEXT: AtomicU64;
}

fn resolve(schedule: u32, size: u64) -> (Kind, u64) {
    match schedule {
        STATIC => (Kind::Blocks, size),
        STATIC_CHUNKED | STATIC_SIMD => (Kind::RoundRobin, size),
        DYNAMIC => (Kind::Dynamic, size),
        GUIDED | GUIDED_SIMD => (Kind::Guided, size),
        RUNTIME | RUNTIME_SIMD => match queries::run_schedule() {
            (queries::SCHEDULE_STATIC, 0) => (Kind::Blocks, 1),
            (queries::SCHEDULE_DYNAMIC, size) => (Kind::Dynamic, size.into()),
            (queries::SCHEDULE_GUIDED, size) => (Kind::Guided, size.into()),
            (_, size) => (Kind::RoundRobin, size.max(1).into()),
        },
        // For `auto`, neighbouring threads get neighbouring iterations.
        _ => (Kind::RoundRobin, 1),
    }
}

fn start(schedule: u32, span: Option<Span>, size: u64) {
    let thread = Thread::get();
    if !thread.is_in_team() {
        record::own().span.set(span.unwrap_or(NOTHING_YET));
        return Thread::get().with_if(span.is_some(), FRESH_LOOP).set();
    }
    let schedule = schedule & !MODIFIERS;
    let is_ordered = schedule > 2 * ORDERED;
    let (kind, size) = resolve(if is_ordered { schedule - ORDERED } else { schedule }, size);
    let kind = if thread.has(DOACROSS) || span.is_none() { Kind::Serial } else { kind };
    let own = span.map_or(NOTHING_YET, |span| static_loop::own_span(thread, span));
    // Threads may still be in an earlier loop that has `nowait`.
    barrier::wait();
    LOOP.set(Loop { span: own, size, kind, is_ordered });
    NEXT.store(0, Relaxed);
    barrier::wait();
    thread.without(HAS_CHUNK).with_if(span.is_some(), FRESH_LOOP).set();
}

impl Loop {
    fn chunk(&self, index: u64, members: u64) -> Option<Span> {
        if self.kind == Kind::Blocks {
            self.span.block(index, members)
        } else {
            self.span.chunk(index, self.size)
        }
    }

    fn guided(&self, members: u64) -> Option<Span> {
        let mut offset = NEXT.load(Relaxed);
        loop {
            let size = schedule::guided_size(self.span.len() - offset, self.size, members);
            let part = self.span.part(offset, size)?;
            match NEXT.compare_exchange(offset, offset + size, Relaxed, Relaxed) {
                Ok(_) => return Some(part),
                Err(now) => offset = now,
            }
        }
    }

    /// Whatever the schedule, the chunks go round the threads, so the turn alone tells each its next one.
    fn ordered(&self, thread: Thread, member: u64, members: u64) -> Option<Span> {
        let mut index = member;
        if thread.has(HAS_CHUNK) {
            await_turn(thread);
            index = NEXT.fetch_add(1, Relaxed) + members;
        }
        let mut chunk = self.chunk(index, members);
        if !arch::lanes_are_independent() {
            // Lanes cannot wait here for each other, so only the thread whose turn it is gets work.
            arch::sync_lanes(arch::active_lanes());
            arch::pause(32);
            let turn = NEXT.load(Relaxed);
            arch::fence_team();
            index = turn + (member + members - turn % members) % members;
            chunk = self.chunk(index, members).filter(|_| !cancel::is_region_cancelled(thread));
            chunk = chunk.map(|chunk| if index == turn { chunk } else { NOTHING_YET });
        }
        let has_chunk = chunk.is_some_and(|chunk| chunk != NOTHING_YET);
        thread.without(FRESH_LOOP | HAS_CHUNK).with_if(has_chunk, HAS_CHUNK).set();
        chunk
    }
}

fn await_turn(thread: Thread) {
    let (member, members) = (u64::from(thread.number()), u64::from(thread.team_size()));
    while NEXT.load(Relaxed) % members != member && !cancel::is_region_cancelled(thread) {
        arch::pause(32);
    }
    arch::fence_team();
}

/// A thread's next chunk, and whether that ends the loop. `previous` is the start of the one before.
fn next(previous: u64) -> Option<(Span, bool)> {
    let thread = Thread::get();
    let is_fresh = thread.has(FRESH_LOOP);
    thread.without(FRESH_LOOP).set();
    if !thread.is_in_team() {
        return record::current().filter(|_| is_fresh).map(|record| (record.span.get(), true));
    }
    let (this, member, members) = (LOOP.get(), u64::from(thread.number()), u64::from(thread.team_size()));
    let chunk = match this.kind {
        Kind::Serial => Some(this.span).filter(|_| is_fresh && member == 0),
        _ if this.is_ordered => this.ordered(thread, member, members),
        Kind::Dynamic => this.span.chunk(NEXT.fetch_add(1, Relaxed), this.size),
        Kind::Guided => this.guided(members),
        _ if is_fresh => this.chunk(member, members),
        Kind::Blocks => None,
        Kind::RoundRobin => {
            let stride = this.size.saturating_mul(members);
            this.span.part((previous - this.span.first).saturating_add(stride), this.size)
        }
    };
    chunk.map(|chunk| (chunk, chunk != NOTHING_YET && chunk.last == this.span.last))
}

macro_rules! entry_points {
    ($($init:ident $next:ident $fini:ident $index:ty, $signed:ty;)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $init(
            _: Opaque, _: i32, schedule: u32, first: $index, last: $index, _step: $signed, size: $signed,
        ) {
            start(schedule, Span::of(first, last), size.size());
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $next(
            _: Opaque, _: i32, has_last: &mut i32, first: &mut $index, last: &mut $index, step: &mut $signed,
        ) -> i32 {
            let Some((chunk, is_last)) = next(first.widen()) else { return 0 };
            (*first, *last) = (Index::narrow(chunk.first), Index::narrow(chunk.last));
            (*step, *has_last) = (1, is_last.into());
            1
        }

        /// The end of an ordered iteration. The turn passes on only with the chunk.
        #[unsafe(no_mangle)]
        extern "C" fn $fini(_: Opaque, _: i32) {}
    )*};
}

entry_points! {
    __kmpc_dispatch_init_4 __kmpc_dispatch_next_4 __kmpc_dispatch_fini_4 i32, i32;
    __kmpc_dispatch_init_4u __kmpc_dispatch_next_4u __kmpc_dispatch_fini_4u u32, i32;
    __kmpc_dispatch_init_8 __kmpc_dispatch_next_8 __kmpc_dispatch_fini_8 i64, i64;
    __kmpc_dispatch_init_8u __kmpc_dispatch_next_8u __kmpc_dispatch_fini_8u u64, i64;
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_dispatch_deinit(_: Opaque, _: i32) {}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_ordered(_: Opaque, _: i32) {
    let thread = Thread::get();
    if thread.has(HAS_CHUNK) {
        await_turn(thread);
    }
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_end_ordered(_: Opaque, _: i32) {}
