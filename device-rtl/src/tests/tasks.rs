use super::*;
use crate::queries::omp_in_final;
use crate::task::*;
use crate::task_reduction::{__kmpc_task_reduction_get_th_data, __kmpc_taskred_init, Variable};

#[repr(C)]
struct LoopTask {
    task: Task,
    first: u64,
    last: u64,
}

type Body<'a> = &'a dyn Fn(&LoopTask);

fn new_task(flags: u32, body: Body) -> Handle {
    extern "C" fn routine(_: i32, task: *mut Task) -> i32 {
        unsafe { (*task).shared.cast::<Body>().read()(&*task.cast()) };
        0
    }
    let task = __kmpc_omp_task_alloc(HERE, 0, flags, size_of::<LoopTask>(), size_of::<Body>(), routine);
    unsafe { (*task.0).shared.cast::<Body>().write(body) };
    task
}

fn task(flags: u32, body: impl Fn()) {
    __kmpc_omp_task(HERE, 0, new_task(flags, &|_| body()));
}

#[test]
fn a_task_runs_at_once_and_its_children_are_final_too() {
    let seen = Log::new();
    Kernel::spmd(1, 1).run(|| {
        task(IS_FINAL, || task(0, || seen.push(omp_in_final())));
        task(0, || seen.push(omp_in_final()));
    });
    assert_eq!(seen.in_order(), [1, 0]);
}

#[test]
fn a_task_loop_is_cut_as_its_clause_says() {
    let parts = |count: u64, measure, amount, is_strict| {
        let seen = Log::new();
        Kernel::spmd(1, 1).run(|| unsafe {
            let body = |task: &LoopTask| seen.push((task.first, task.last));
            let pattern = new_task(0, &body);
            let task = pattern.0.cast::<LoopTask>();
            ((*task).first, (*task).last) = (0, count.wrapping_sub(1));
            let (first, last) = (&raw mut (*task).first, &raw mut (*task).last);
            __kmpc_taskloop_5(HERE, 0, pattern, 1, first, last, 1, 0, measure, amount, is_strict, None);
        });
        seen.in_order()
    };
    assert_eq!(parts(10, BY_GRAINSIZE, 4, 1), [(0, 3), (4, 7), (8, 9)]);
    assert_eq!(parts(10, BY_GRAINSIZE, 4, 0), [(0, 4), (5, 9)]);
    assert_eq!(parts(10, BY_NUMBER, 3, 0), [(0, 3), (4, 6), (7, 9)]);
    assert_eq!(parts(2, BY_NUMBER, 5, 0), [(0, 0), (1, 1)]);
    assert_eq!(parts(0, 0, 0, 0), []);
}

#[test]
fn a_task_reduction_reaches_its_variable_when_its_own_group_ends() {
    extern "C" fn combine(shared: *mut u8, private: *mut u8) {
        unsafe { *shared += *private };
    }
    let seen = Log::new();
    Kernel::spmd(1, 1).run(|| unsafe {
        let mut sum = 100u8;
        let shared = &raw mut sum;
        let variable = Variable {
            shared,
            original: shared,
            size: 1,
            initialise: None,
            destroy: None,
            combine,
            flags: 0,
        };
        __kmpc_taskgroup(HERE, 0);
        __kmpc_taskred_init(0, 1, &variable);
        __kmpc_taskgroup(HERE, 0);
        for _ in 0..2 {
            task(0, || *__kmpc_task_reduction_get_th_data(0, HERE, shared) += 5);
            __kmpc_end_taskgroup(HERE, 0);
            seen.push(*shared);
        }
    });
    assert_eq!(seen.in_order(), [100, 110]);
}
