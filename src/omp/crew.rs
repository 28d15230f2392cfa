//! Helper threads for copies of about a megabyte between the program's memory and pinned memory.
//!
//! One core needs three times as long for such a copy as the bus does, and waking a thread takes as long as
//! its share. So helpers keep watching for a moment after each copy, and the caller never waits for one to wake.

use std::hint::spin_loop;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::host_memory;
use crate::plugins::{Address, system};

const CHUNK: usize = 64 << 10;
const MOST_HELPERS: usize = 3;
/// Long enough to span the kernel between a small region's copies.
const WATCH: Duration = Duration::from_micros(300);

#[derive(Default)]
struct Task {
    to: Address,
    from: Address,
    len: usize,
    claimed: AtomicUsize,
    copied: AtomicUsize,
}

impl Task {
    /// Touches no memory once all chunks are claimed, so a late helper does no harm.
    fn work(&self) {
        while let Some(offset) =
            Some(self.claimed.fetch_add(CHUNK, SeqCst)).filter(|&offset| offset < self.len)
        {
            let len = CHUNK.min(self.len - offset);
            host_memory::copy(self.to + offset as u64, self.from + offset as u64, len);
            self.copied.fetch_add(len, SeqCst);
        }
    }
}

#[derive(Default)]
struct Board {
    latest: Mutex<Arc<Task>>,
    posted: AtomicUsize,
}

impl Board {
    fn serve(&self) -> ! {
        let (mut seen, mut idle_since) = (0, Instant::now());
        loop {
            let posted = self.posted.load(SeqCst);
            if posted != seen {
                let task = self.latest.lock().clone();
                task.work();
                (seen, idle_since) = (posted, Instant::now());
            } else if idle_since.elapsed() < WATCH {
                spin_loop();
            } else {
                thread::park();
            }
        }
    }
}

pub(super) struct Crew {
    board: Arc<Board>,
    helpers: Vec<Thread>,
}

impl Crew {
    /// Its helpers last as long as the process. They get the caller's CPUs, and leave most of those alone.
    pub fn for_this_thread(most: Option<usize>) -> Self {
        let cpus = thread::available_parallelism().map_or(1, usize::from);
        Self::new((cpus / 4).min(MOST_HELPERS).min(most.unwrap_or(usize::MAX)))
    }

    fn new(helpers: usize) -> Self {
        let board = Arc::<Board>::default();
        let start = |_| {
            let board = board.clone();
            let started = system::spawn(thread::Builder::new(), "copy", move || board.serve());
            started.ok().map(|handle| handle.thread().clone())
        };
        Self { helpers: (0..helpers).filter_map(start).collect(), board }
    }

    pub fn copy(&self, to: Address, from: Address, len: usize) {
        let task = Arc::new(Task { to, from, len, ..Task::default() });
        *self.board.latest.lock() = task.clone();
        self.board.posted.fetch_add(1, SeqCst);
        self.helpers.iter().for_each(Thread::unpark);
        task.work();
        while task.copied.load(SeqCst) < len {
            thread::yield_now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_of_several_callers_are_whole_when_they_return() {
        let crew = Crew::new(2);
        let check = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            for value in 1..40 {
                let len = random.usize(..6 * CHUNK);
                let (from, mut to) = (vec![value; len], vec![0u8; len + 1]);
                crew.copy(to.as_mut_ptr() as Address, from.as_ptr() as Address, len);
                assert!(to[..len] == from && to[len] == 0);
            }
        };
        thread::scope(|scope| (0..3).for_each(|seed| drop(scope.spawn(move || check(seed)))));
    }
}
