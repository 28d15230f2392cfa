use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use super::{Hold, alone, count, folded, queue_fold, rig, rig_with, second_gpu, set};
use crate::read_words;

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn kernels_of_one_stream_keep_their_order_while_those_of_others_overtake() {
    alone(|| {
        let rig = rig_with(|options| options.amd.queues = 1);
        let fold = rig.kernel("fold");
        let mut lanes: Vec<_> = (0..6).map(|_| (rig.stream(), rig.buffer_of(&[0; 8]))).collect();
        for round in 0..30 {
            let hold = Hold::new();
            for digit in 3 * round..3 * round + 3 {
                lanes.iter_mut().for_each(|(stream, data)| queue_fold(stream, &fold, digit, data));
            }
            drop(hold);
            for (stream, data) in &mut lanes {
                assert_eq!(read_words(stream, data), [folded(0, 0..3 * round + 3); 8]);
            }
        }
        assert!(count(c"overtakes") > 0, "the simulator reordered nothing");
    });
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn a_kernel_waits_for_more_events_than_one_barrier_packet_holds() {
    alone(|| {
        let rig = rig_with(|options| options.amd.queues = 16);
        let (fold, mut last) = (rig.kernel("fold"), rig.stream());
        let mut streams: Vec<_> = (0..12).map(|_| rig.stream()).collect();
        for slowest in 0..12 {
            let data = rig.buffer_of(&[0; 12]);
            let digits = |index| 1..if index == slowest { 40 } else { 2 };
            let hold = Hold::new();
            for (index, stream) in streams.iter_mut().enumerate() {
                let word = data.slice(4 * index..4 * index + 4).unwrap();
                digits(index).for_each(|digit| queue_fold(stream, &fold, digit, &word));
                last.wait(&stream.record().unwrap()).unwrap();
            }
            queue_fold(&mut last, &fold, 99, &data);
            drop(hold);
            let expected: Vec<_> = (0..12).map(|index| folded(0, digits(index).chain([99]))).collect();
            assert_eq!(read_words(&mut last, &data), expected);
        }
    });
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn events_order_work_between_gpus_without_blocking() {
    alone(|| {
        let rig = rig();
        let (other, other_fold) = second_gpu(&rig);
        let (here, there) = (rig.buffer_of(&[0; 8]), other.alloc(32).unwrap());
        let (fold, mut first, mut second) = (rig.kernel("fold"), rig.stream(), other.stream().unwrap());
        let hold = Hold::new();
        for digit in (0..60).step_by(2) {
            queue_fold(&mut first, &fold, digit, &here);
            first.copy(&there, &here).unwrap();
            second.wait(&first.record().unwrap()).unwrap();
            queue_fold(&mut second, &other_fold, digit + 1, &there);
            first.wait(&second.record().unwrap()).unwrap();
            first.copy(&here, &there).unwrap();
        }
        drop(hold);
        assert_eq!(read_words(&mut first, &here), [folded(0, 0..60); 8]);
    });
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn a_full_queue_is_waited_for() {
    alone(|| {
        let rig = rig_with(|options| (options.amd.queues, options.amd.queue_size) = (1, 64));
        let (fold, queued) = (rig.kernel("fold"), AtomicU32::new(0));
        // Two streams fill the queue before either has reached its own limit.
        let mut lanes = [(); 2].map(|()| (rig.stream(), rig.buffer_of(&[0])));
        thread::scope(|scope| {
            let _hold = Hold::new();
            scope.spawn(|| {
                for digit in 0..200 {
                    for (stream, data) in &mut lanes {
                        queue_fold(stream, &fold, digit, data);
                        queued.fetch_add(1, Ordering::SeqCst);
                    }
                }
            });
            while queued.load(Ordering::SeqCst) < 64 {
                thread::sleep(Duration::from_millis(1));
            }
            thread::sleep(Duration::from_millis(50));
            assert_eq!(queued.load(Ordering::SeqCst), 64);
        });
        for (stream, data) in &mut lanes {
            assert_eq!(read_words(stream, data), [folded(0, 0..200)]);
        }
    });
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn streams_share_no_more_queues_than_are_allowed_and_give_them_back() {
    alone(|| {
        let rig = rig_with(|options| options.amd.queues = 3);
        let mut lanes: Vec<_> = (0..7).map(|_| (rig.stream(), rig.buffer_of(&[0]))).collect();
        let (before, hold) = (count(c"queues"), Hold::new());
        lanes.iter_mut().for_each(|(stream, data)| queue_fold(stream, &rig.kernel("fold"), 1, data));
        assert_eq!(count(c"queues"), before + 3);
        drop((hold, lanes, rig));
        assert_eq!(count(c"queues"), before);
    });
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn a_busy_queue_serves_when_no_further_one_can_be_made() {
    alone(|| {
        let rig = rig_with(|options| options.amd.queues = 16);
        let mut lanes: Vec<_> = (0..5).map(|_| (rig.stream(), rig.buffer_of(&[0]))).collect();
        let (fold, before, hold) = (rig.kernel("fold"), count(c"queues"), Hold::new());
        for (nth, (stream, data)) in (0..).zip(&mut lanes) {
            // ROCr tries some of a queue's allocations again, so each of them gets its turn to fail.
            set(c"fail_allocation", nth);
            queue_fold(stream, &fold, 1, data);
        }
        set(c"fail_allocation", 0);
        assert!(count(c"queues") < before + 5, "every queue was made");
        drop(hold);
        lanes.iter_mut().for_each(|(stream, data)| assert_eq!(read_words(stream, data), [1]));
    });
}
