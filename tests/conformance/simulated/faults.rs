use std::thread;

use omptgt::runtime::{Arg, Dims, Error, ErrorKind};

use super::{Hold, alone, queue_fold, rig, second_gpu, set};
use crate::{Rig, fixture, launch, load};

fn assert_fault(error: &Error, words: &[&str]) {
    let text = error.to_string();
    assert!(error.kind() == ErrorKind::Fault && words.iter().all(|words| text.contains(words)), "{text}");
}

/// Launches a kernel that fails, between two that do not, while others wait for it in every way there is.
fn assert_everyone_learns_of(rig: Rig, kernel: &str, args: &[Arg], words: &[&str]) {
    let (other, other_fold) = second_gpu(&rig);
    let (data, other_data) = (rig.buffer_of(&[0]), other.alloc(4).unwrap());
    let pageable = rig.runtime.open("host").unwrap().alloc_pinned(4).unwrap();
    let (mut failing, mut copying, mut remote) = (rig.stream(), rig.stream(), other.stream().unwrap());

    let hold = Hold::new();
    queue_fold(&mut failing, &rig.kernel("fold"), 1, &data);
    launch(&mut failing, &rig.kernel(kernel), Dims::default(), args).unwrap();
    queue_fold(&mut failing, &rig.kernel("fold"), 1, &data);
    let event = failing.record().unwrap();
    copying.wait(&event).unwrap();
    copying.download(&pageable, &data).unwrap();
    remote.wait(&event).unwrap();
    queue_fold(&mut remote, &other_fold, 1, &other_data);
    thread::scope(|scope| {
        let waiters = [&mut failing, &mut copying, &mut remote].map(|stream| scope.spawn(|| stream.sync()));
        let watcher = scope.spawn(|| event.sync());
        drop(hold);
        for waiter in waiters.into_iter().chain([watcher]) {
            assert_fault(&waiter.join().unwrap().unwrap_err(), words);
        }
    });

    assert_fault(&rig.stream().fill(&data, 0).unwrap_err(), words);
    assert_fault(&load(&rig.device, &fixture("amd-v4.hsaco")).unwrap_err(), words);
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn a_memory_fault_wakes_every_waiter_and_names_the_kernel() {
    let words = ["memory fault at 0x1000 (page not present), in kernel store_at on amdgpu:0"];
    alone(|| assert_everyone_learns_of(rig(), "store_at", &[0x1000u64.into()], &words));
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn a_trap_wakes_every_waiter_and_names_the_kernel() {
    let words = ["queue error (HSA_STATUS_ERROR_EXCEPTION", "in kernel give_up on amdgpu:0"];
    alone(|| assert_everyone_learns_of(rig(), "give_up", &[], &words));
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn overrunning_the_dynamic_stack_names_the_kernel() {
    alone(|| {
        let rig = rig();
        let sum = rig.buffer_of(&[0]);
        assert_everyone_learns_of(rig, "go_deep", &[200u32.into(), (&sum).into()], &["in kernel go_deep"]);
    });
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn a_packet_that_the_gpu_rejects_names_its_kernel() {
    alone(|| {
        let rig = rig();
        let (data, mut stream) = (rig.buffer_of(&[0]), rig.stream());
        set(c"fail_dispatch", 1);
        queue_fold(&mut stream, &rig.kernel("fold"), 1, &data);
        assert_fault(&stream.sync().unwrap_err(), &["queue error", "in kernel fold"]);
    });
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn a_copy_that_faults_is_not_blamed_on_a_kernel() {
    alone(|| {
        let rig = rig();
        let (data, mut stream) = (rig.buffer_of(&[0]), rig.stream());
        set(c"fail_copy", 1);
        queue_fold(&mut stream, &rig.kernel("fold"), 1, &data);
        assert_fault(
            &stream.read(&mut [0; 4], &data).unwrap_err(),
            &["memory fault", "in a copy on amdgpu:0"],
        );
    });
}
