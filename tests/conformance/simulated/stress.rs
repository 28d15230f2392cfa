//! Eight threads, each with its own streams and a model of what its buffer must hold.

use std::sync::Barrier;
use std::thread;

use omptgt::runtime::{Buffer, Device, Kernel, PinnedBuffer, Stream};

use super::{Hold, alone, count, folded, queue_fold, rig, second_gpu};
use crate::process::heap_in_use;
use crate::{bytes_of, read};

const THREADS: usize = 8;
const OPERATIONS: usize = 100_000;
const BYTES: usize = 64;

#[derive(Clone, Copy)]
enum Step {
    Fold,
    Write,
    Fill,
    MoveWithinTheGpu,
    VisitTheOtherGpu,
    VisitPinnedMemory,
    VisitPageableMemory,
    ChangeStream,
}
use Step::*;

const ROUND: [Step; 12] = [
    Fold,
    Fold,
    Fold,
    Fold,
    Fold,
    Write,
    Fill,
    MoveWithinTheGpu,
    VisitTheOtherGpu,
    VisitPinnedMemory,
    VisitPageableMemory,
    ChangeStream,
];

struct Lane {
    random: fastrand::Rng,
    fold: Kernel,
    streams: [Stream; 2],
    buffers: [Buffer; 2],
    remote: Buffer,
    pinned: PinnedBuffer,
    pageable: PinnedBuffer,
    model: Vec<u8>,
    /// Launches, copies and fills so far.
    operations: usize,
}

impl Lane {
    fn new(seed: u64, (device, fold): &(Device, Kernel), other: &Device, host: &Device) -> Self {
        let mut streams = [(); 2].map(|()| device.stream().unwrap());
        let buffers = [(); 2].map(|()| device.alloc(BYTES).unwrap());
        streams[0].fill(&buffers[0], 0).unwrap();
        Self {
            random: fastrand::Rng::with_seed(seed),
            fold: fold.clone(),
            streams,
            buffers,
            remote: other.alloc(BYTES).unwrap(),
            pinned: device.alloc_pinned(BYTES).unwrap(),
            pageable: host.alloc_pinned(BYTES).unwrap(),
            model: vec![0; BYTES],
            operations: 0,
        }
    }

    fn queue_rounds(&mut self, rounds: usize) {
        let mut steps = ROUND.repeat(rounds);
        self.random.shuffle(&mut steps);
        steps.into_iter().for_each(|step| self.operations += self.queue(step));
    }

    /// Returns how many operations that took. Data that is moved away is wiped, so a stale read shows.
    fn queue(&mut self, step: Step) -> usize {
        let ([stream, next_stream], [data, spare]) = (&mut self.streams, &self.buffers);
        let (at, value) = (self.random.usize(..BYTES), self.random.u8(..));
        let byte = data.slice(at..at + 1).unwrap();
        match step {
            Fold => {
                queue_fold(stream, &self.fold, value.into(), data);
                let words = self.model.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word));
                self.model = bytes_of(&words.map(|word| folded(word, [value.into()])).collect::<Vec<_>>());
                1
            }
            Write | Fill => {
                if let Write = step { stream.write(&byte, &[value]) } else { stream.fill(&byte, value) }
                    .unwrap();
                self.model[at] = value;
                1
            }
            MoveWithinTheGpu => {
                stream.copy(spare, data).and_then(|()| stream.fill(data, value)).unwrap();
                self.buffers.swap(0, 1);
                2
            }
            VisitTheOtherGpu => {
                stream.copy(&self.remote, data).and_then(|()| stream.fill(data, value)).unwrap();
                stream.copy(data, &self.remote).unwrap();
                3
            }
            VisitPinnedMemory | VisitPageableMemory => {
                let host = if let VisitPinnedMemory = step { &self.pinned } else { &self.pageable };
                stream.download(host, data).and_then(|()| stream.fill(data, value)).unwrap();
                stream.upload(data, host).unwrap();
                3
            }
            ChangeStream => {
                let event = if value % 2 == 0 { stream.record() } else { stream.record_timed() };
                next_stream.wait(&event.unwrap()).unwrap();
                self.streams.swap(0, 1);
                0
            }
        }
    }

    fn check(&mut self) {
        assert_eq!(read(&mut self.streams[0], &self.buffers[0]), self.model, "after {}", self.operations);
        self.streams[1].sync().unwrap();
    }
}

fn in_parallel(lanes: &mut [Lane], work: impl Fn(&mut Lane) + Sync) {
    let start = Barrier::new(lanes.len());
    thread::scope(|scope| {
        for lane in lanes {
            scope.spawn(|| {
                start.wait();
                work(lane);
            });
        }
    });
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn eight_threads_get_right_results_and_leak_nothing() {
    alone(|| {
        assert_ne!(count(c"seed"), 0, "reordering is off");
        let rig = rig();
        let gpus = [(rig.device.clone(), rig.kernel("fold")), second_gpu(&rig)];
        let host = rig.runtime.open("host").unwrap();
        let lane = |index: usize| Lane::new(index as u64, &gpus[index % 2], &gpus[1 - index % 2].0, &host);
        let mut lanes: Vec<_> = (0..THREADS).map(lane).collect();

        // Pools grow to the most that was ever in flight, so first put more in flight than the run ever will.
        let hold = Hold::new();
        in_parallel(&mut lanes, |lane| {
            lane.queue_rounds(10);
            // Both streams get their staging memory.
            for step in [VisitPageableMemory, ChangeStream, VisitPageableMemory] {
                lane.queue(step);
            }
        });
        drop(hold);
        in_parallel(&mut lanes, Lane::check);
        let in_use = || [c"events", c"allocations", c"allocated_bytes", c"queues"].map(count);
        let (before, heap_before) = (in_use(), heap_in_use());

        in_parallel(&mut lanes, |lane| {
            lane.operations = 0;
            while lane.operations < OPERATIONS / THREADS {
                lane.queue_rounds(3);
                lane.check();
                assert_eq!(in_use(), before, "signals, allocations, their bytes, and queues");
            }
        });
        // Even the smallest leak for each operation would be 32 bytes of the heap.
        assert!(
            heap_in_use() < heap_before + 4 * OPERATIONS as u64,
            "{heap_before} bytes became {}",
            heap_in_use()
        );
    });
}
