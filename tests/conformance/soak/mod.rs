//! Many threads use one device for `OMPTGT_SOAK_SECONDS`, check every result, and must not make memory grow.

mod usage;
mod worker;

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use self::usage::Usage;
use self::worker::{TASKS, Worker};
use crate::process::alone_for;
use crate::{Rig, suite_images};

const THREADS: u64 = 16;
/// Small, so that the pools overflow and the driver's own allocator is used too.
const POOL_LIMIT: usize = 16 << 20;

fn work_for(length: Duration, workers: &mut [Worker]) {
    let (start, end) = (&Barrier::new(workers.len()), Instant::now() + length);
    thread::scope(|scope| {
        for worker in workers {
            scope.spawn(move || {
                start.wait();
                worker.round();
                while Instant::now() < end {
                    worker.round();
                }
            });
        }
    });
}

/// `largest` is the most bytes in a buffer.
fn soak(plugin: &str, largest: usize) {
    let seconds = std::env::var("OMPTGT_SOAK_SECONDS").map_or(2, |text| text.parse().unwrap());
    let length = Duration::from_secs(seconds);
    alone_for(length, || {
        // SAFETY: it only changes a setting. Left to itself, malloc keeps more and more for each thread.
        unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10) };
        let (rig, images) = (Rig::with(plugin, |options| options.pool_limit = POOL_LIMIT), suite_images());
        let mut workers: Vec<_> =
            (0..THREADS).map(|seed| Worker::new(&rig, &images, seed, largest)).collect();
        eprintln!(
            "{THREADS} threads on {} ({}) for {seconds} s",
            rig.device.info().id,
            rig.device.info().name
        );
        // Threads, streams and the driver's own caches come into being in the first part.
        let [start, _, end] = [("start", 1), ("middle", 2), ("end", 2)].map(|(moment, fifths)| {
            work_for(length * fifths / 5, &mut workers);
            let usage = Usage::of(&rig.device);
            eprintln!("{moment:>6}: {usage}");
            usage
        });
        for (index, (name, _)) in TASKS.iter().enumerate() {
            eprintln!("{:>12} {name}", workers.iter().map(|worker| worker.done[index]).sum::<u64>());
        }
        eprintln!("{:>12} launches", workers.iter().map(|worker| worker.launches).sum::<u64>());
        eprintln!("{:>12} MiB checked", workers.iter().map(|worker| worker.checked).sum::<u64>() >> 20);
        end.assert_near(&start);
    });
}

#[test]
fn on_the_host() {
    soak("host", 4 << 20);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn on_nvidia() {
    soak("cuda", 32 << 20);
}

#[test]
#[ignore = "needs an AMD GPU, or `cargo xtask amd-sim`"]
fn on_amd() {
    soak("amdgpu", 2 << 20);
}
