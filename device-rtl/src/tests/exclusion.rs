use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::atomic;
use crate::barrier::__kmpc_barrier;
use crate::lock::*;
use crate::queries::omp_get_thread_num;

/// Each thread adds 1 in steps that another would come between.
fn count_under(set: impl Fn(&AtomicU64) + Sync, unset: impl Fn(&AtomicU64) + Sync) {
    for warp_size in [1, 4] {
        let (lock, count) = (AtomicU64::new(0), AtomicU64::new(0));
        Kernel { warp_size, ..Kernel::spmd(3, 6) }.run(|| {
            parallel(ALL, || {
                set(&lock);
                let before = count.load(Relaxed);
                arch::pause(1);
                count.store(before + 1, Relaxed);
                unset(&lock);
            });
        });
        assert_eq!((count.into_inner(), lock.into_inner()), (18, 0));
    }
}

#[test]
fn critical_and_locks_exclude_across_teams() {
    count_under(|name| __kmpc_critical(HERE, 0, name), |name| __kmpc_end_critical(HERE, 0, name));
    count_under(|lock| omp_set_lock(lock), |lock| omp_unset_lock(lock));
    let set_twice_and_unset = |lock: &AtomicU64| {
        omp_set_nest_lock(lock);
        omp_set_nest_lock(lock);
        omp_unset_nest_lock(lock);
    };
    count_under(set_twice_and_unset, |lock| omp_unset_nest_lock(lock));
}

#[test]
fn testing_a_lock_tells_its_holder_the_depth_and_others_nothing() {
    let (simple, nested, seen) = (AtomicU64::new(0), AtomicU64::new(0), Log::new());
    Kernel::spmd(1, 2).run(|| {
        parallel(ALL, || {
            for turn in [0, 0, 1] {
                if omp_get_thread_num() == turn {
                    seen.push([omp_test_lock(&simple), omp_test_nest_lock(&nested)]);
                }
                __kmpc_barrier(HERE, 0);
            }
        });
    });
    assert_eq!(seen.in_order(), [[1, 1], [0, 2], [0, 0]]);
}

fn add_atomically<const WORDS: usize>() {
    let mut object = [0u64; WORDS];
    let (size, address) = (size_of_val(&object), object.as_mut_ptr().expose_provenance());
    Kernel::spmd(3, 5).run(|| unsafe {
        let (object, mut old) = (std::ptr::with_exposed_provenance_mut(address), [0u64; WORDS]);
        atomic::load(size, object, old.as_mut_ptr().cast(), 0);
        arch::pause(1);
        loop {
            let mut new = old.map(|word| word + 1);
            if atomic::compare_exchange(size, object, old.as_mut_ptr().cast(), new.as_mut_ptr().cast(), 0, 0)
            {
                break;
            }
        }
    });
    assert_eq!(object, [15; WORDS]);
    Kernel::spmd(1, 1).run(|| unsafe {
        atomic::store(
            size,
            std::ptr::with_exposed_provenance_mut(address),
            [7u64; WORDS].as_mut_ptr().cast(),
            0,
        );
    });
    assert_eq!(object, [7; WORDS]);
}

#[test]
fn atomics_on_wide_objects_lose_no_update() {
    add_atomically::<1>();
    add_atomically::<2>();
}
