//! The runtime on host threads, called as clang's code calls it. A panic cannot leave a region, so the tests gather
//! what the threads saw and judge it afterwards.

#![allow(clippy::unwrap_used, clippy::undocumented_unsafe_blocks)]

mod exclusion;
mod loops;
mod memory;
mod reductions;
mod regions;
mod tasks;

use std::ptr::{from_ref, null, null_mut, without_provenance_mut};
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;

use crate::Opaque;
use crate::arch::{self, Grid};
use crate::kernel::{__kmpc_get_shared_variables, __kmpc_target_deinit, __kmpc_target_init, Environment};
use crate::parallel::__kmpc_parallel_60;
use crate::reduction::Launch;
use crate::schedule::Span;
use crate::settings::Settings;

const HERE: Opaque = null_mut();
const ALL: i32 = -1;
const SETTINGS: Settings = Settings {
    device_count: 3,
    device_number: 1,
    clock_rate: 1_000_000_000,
    cancellation: 0,
    heap: 0,
    heap_size: 0,
    ring: 0,
    ring_words: 0,
    indirect_calls: 0,
    indirect_count: 0,
    most_teams: 0,
    failure: 0,
    misplaces_private_variables: 0,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Generic = 1,
    Spmd = 2,
}

#[derive(Clone, Copy, Debug)]
struct Kernel {
    mode: Mode,
    teams: u32,
    /// The most that a region can have.
    threads: u32,
    warp_size: u32,
    settings: &'static Settings,
}

impl Kernel {
    fn spmd(teams: u32, threads: u32) -> Self {
        Self { mode: Mode::Spmd, teams, threads, warp_size: 4, settings: &SETTINGS }
    }

    /// Of either mode, with lanes that can or cannot wait for each other, and room for `threads`.
    fn random(random: &mut fastrand::Rng, teams: u32, threads: u32) -> Self {
        let warp_size = random.choice([1, 4]).unwrap();
        let kernel = Self { warp_size, ..Self::spmd(teams, threads + random.u32(0..2)) };
        if random.bool() {
            return kernel;
        }
        Self { mode: Mode::Generic, threads: kernel.threads.next_multiple_of(warp_size), ..kernel }
    }

    fn run(self, region: impl Fn() + Sync) {
        self.run_with(null_mut(), region);
    }

    /// Gives the sum of the launch's counters afterwards.
    fn run_with(self, buffer: Opaque, region: impl Fn() + Sync) -> u32 {
        let finished_in_group = std::array::from_fn(|_| AtomicU32::new(0));
        let launch = Launch { finished: 0.into(), buffer, has_record_for_each_team: 1, finished_in_group };
        let address = from_ref(&launch).expose_provenance();
        let Self { mode, teams, threads, warp_size, settings } = self;
        let threads = threads + if mode == Mode::Generic { warp_size } else { 0 };
        arch::launch(Grid { blocks: teams, threads, warp_size, settings }, || {
            let environment = Environment {
                needs_worker_loop: 1,
                may_nest: 1,
                mode: mode as u8,
                fewest_threads: 1,
                most_threads: 1024,
            };
            if __kmpc_target_init(&environment, std::ptr::with_exposed_provenance(address)) == -1 {
                region();
                __kmpc_target_deinit();
            }
        });
        launch.finished_in_group.into_iter().chain([launch.finished]).map(AtomicU32::into_inner).sum()
    }
}

fn parallel(threads: i32, body: impl Fn() + Sync) {
    parallel_over(Span { first: u64::MAX, last: u64::MAX }, threads, |_| body());
}

/// A region that is given the bounds of a `distribute` chunk.
fn parallel_over(span: Span, threads: i32, body: impl Fn(Span) + Sync) {
    type Body<'a> = &'a dyn Fn(Span);
    extern "C" fn region(_: &i32, _: &i32, first: Opaque, last: Opaque, body: Opaque) {
        (unsafe { *body.cast::<Body>() })(Span { first: first.addr() as u64, last: last.addr() as u64 });
    }
    extern "C" fn wrapper(_: u16, _: u32) {
        let mut arguments = null();
        __kmpc_get_shared_variables(&mut arguments);
        let [first, last, body] = unsafe { arguments.cast::<[Opaque; 3]>().read() };
        region(&0, &0, first, last, body);
    }
    let body: Body = &body;
    let [first, last] = [span.first, span.last].map(|bound| without_provenance_mut(bound as usize));
    let mut arguments = [first, last, from_ref(&body).cast_mut().cast()];
    unsafe {
        __kmpc_parallel_60(
            HERE,
            0,
            1,
            threads,
            -1,
            region as Opaque,
            Some(wrapper),
            arguments.as_mut_ptr(),
            3,
            0,
        )
    };
}

struct Log<T>(Mutex<Vec<T>>);

impl<T: Ord> Log<T> {
    fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    fn push(&self, item: T) {
        self.0.lock().unwrap().push(item);
    }

    fn in_order(self) -> Vec<T> {
        self.0.into_inner().unwrap()
    }

    fn sorted(self) -> Vec<T> {
        let mut items = self.in_order();
        items.sort();
        items
    }
}
