use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::barrier::__kmpc_barrier;
use crate::cancel::{__kmpc_cancel, __kmpc_cancellationpoint, PARALLEL};
use crate::queries::*;
use crate::single::{__kmpc_copyprivate, __kmpc_masked};

fn for_each_shape(test: impl Fn(Kernel, u32)) {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let threads = random.u32(1..10);
        test(Kernel::random(&mut random, 1, threads), threads);
    }
}

#[test]
fn no_thread_passes_a_barrier_before_all_have_come() {
    for_each_shape(|kernel, threads| {
        let (arrived, seen) = (AtomicU32::new(0), Log::new());
        kernel.run(|| {
            parallel(threads as i32, || {
                for round in 1..=3 {
                    arrived.fetch_add(1, Relaxed);
                    __kmpc_barrier(HERE, 0);
                    seen.push(arrived.load(Relaxed) == round * threads);
                    __kmpc_barrier(HERE, 0);
                }
            });
        });
        assert_eq!(seen.in_order(), vec![true; 3 * threads as usize], "{kernel:?}");
    });
}

#[test]
fn a_nested_region_has_one_thread_and_knows_its_ancestors() {
    for_each_shape(|kernel, threads| {
        let seen = Log::new();
        kernel.run(|| {
            parallel(threads as i32, || {
                parallel(3, || {
                    let outer =
                        [omp_get_ancestor_thread_num(1), omp_get_team_size(1), omp_get_active_level()];
                    seen.push((outer, [omp_get_level(), omp_get_num_threads(), omp_get_thread_num()]));
                });
            });
        });
        let expected = (0..threads as i32).map(|me| ([me, threads as i32, (threads > 1).into()], [2, 1, 0]));
        assert_eq!(seen.sorted(), expected.collect::<Vec<_>>(), "{kernel:?}");
    });
}

#[test]
fn control_variables_are_inherited_and_restored() {
    let seen = Log::new();
    Kernel { mode: Mode::Generic, ..Kernel::spmd(1, 8) }.run(|| {
        omp_set_num_threads(3);
        parallel(ALL, || {
            let inherited = omp_get_max_threads();
            omp_set_num_threads(10 + omp_get_thread_num());
            __kmpc_barrier(HERE, 0);
            seen.push([inherited, omp_get_max_threads()]);
        });
        seen.push([omp_get_device_num(), omp_get_max_threads()]);
    });
    assert_eq!(seen.sorted(), [[1, 3], [3, 10], [3, 11], [3, 12]]);
}

#[test]
fn copyprivate_gives_all_the_value_of_one() {
    extern "C" fn assign(to: *const *mut u8, from: *const *mut u8) {
        unsafe { (*to).cast::<i32>().write((*from).cast::<i32>().read()) };
    }
    for_each_shape(|kernel, threads| {
        let seen = Log::new();
        kernel.run(|| {
            parallel(threads as i32, || {
                let mut value = omp_get_thread_num();
                let (list, is_source) = ([(&raw mut value).cast()], __kmpc_masked(HERE, 0, threads - 1));
                unsafe { __kmpc_copyprivate(HERE, 0, size_of_val(&list), list.as_ptr(), assign, is_source) };
                seen.push(value);
            });
        });
        assert_eq!(seen.in_order(), vec![threads as i32 - 1; threads as usize], "{kernel:?}");
    });
}

#[test]
fn a_cancelled_region_leaves_no_thread_waiting_and_the_next_is_whole() {
    for settings in [&SETTINGS, &Settings { cancellation: 1, ..SETTINGS }] {
        for_each_shape(|kernel, threads| {
            let finished = Log::new();
            Kernel { settings, ..kernel }.run(|| {
                for canceller in [0, -1] {
                    parallel(threads as i32, || {
                        if omp_get_thread_num() == canceller && __kmpc_cancel(HERE, 0, PARALLEL) != 0 {
                            return;
                        }
                        __kmpc_barrier(HERE, 0);
                        if __kmpc_cancellationpoint(HERE, 0, PARALLEL) == 0 {
                            finished.push(canceller);
                        }
                    });
                }
            });
            let of_first = if settings.cancellation == 0 { threads } else { 0 };
            assert_eq!(
                finished.in_order(),
                [vec![0; of_first as usize], vec![-1; threads as usize]].concat()
            );
        });
    }
}
