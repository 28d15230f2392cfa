//! Programs on our device runtime. `cargo xtask openmp --device-runtime` runs these.

use crate::harness::{Program, arch, is_for_amd};

const BUILDS: [&[&str]; 4] = [&["-O2"], &["-O0"], &["-O2", "-fno-offload-lto"], &["-O0", "-fno-offload-lto"]];

/// At -O2 most of the runtime is folded away, and at -O0 none of it.
fn optimised_and_not(source: &str) -> impl Iterator<Item = Program> {
    ["-O2", "-O0"]
        .into_iter()
        .map(move |level| Program::build(&format!("device/{source}"), &[level, "-latomic"]))
}

#[test]
#[ignore = "needs clang 22 and a GPU"]
fn regions_of_a_program_of_several_files_work_however_it_is_built() {
    for flags in BUILDS {
        Program::build("device/regions.c device/elsewhere.c", flags).run(&[]).passed();
    }
}

#[test]
#[ignore = "needs clang 22 and a GPU"]
fn schedules_give_each_iteration_to_the_thread_that_they_name() {
    optimised_and_not("loops.c").for_each(|program| drop(program.run(&[]).passed()));
}

#[test]
#[ignore = "needs clang 22 and a GPU"]
fn reductions_take_any_number_of_threads_and_any_record() {
    optimised_and_not("reductions.c").for_each(|program| drop(program.run(&[]).passed()));
}

#[test]
#[ignore = "needs clang 22 and a GPU"]
fn critical_locks_and_atomics_exclude_across_teams() {
    for program in optimised_and_not("exclusion.c") {
        if is_for_amd() {
            program.run(&["3", "1"]).passed();
            program.run(&["1", "2"]).aborted().said(&["two lanes of one wavefront contend for a lock"]);
        } else {
            program.run(&["300", "70"]).passed();
        }
    }
}

#[test]
#[ignore = "needs clang 22 and a GPU"]
fn tasks_and_their_reductions_run() {
    for program in optimised_and_not("tasks.cpp") {
        program.run(&["LIBOMPTARGET_STACK_SIZE=16384"]).passed();
    }
}

#[test]
#[ignore = "needs clang 22 and a GPU"]
fn the_heap_is_used_again_and_allocators_keep_their_traits() {
    for program in optimised_and_not("memory.c") {
        program.run(&["LIBOMPTARGET_HEAP_SIZE=16777216"]).passed();
    }
}

#[test]
#[ignore = "needs clang 22 and a GPU"]
fn cancellation_happens_only_if_it_is_turned_on() {
    for program in optimised_and_not("cancel.c") {
        program.run(&["OMP_CANCELLATION=true"]).passed();
        program.run(&["OMP_CANCELLATION=false"]).passed();
    }
}

#[test]
#[ignore = "needs clang 22 and a GPU"]
fn printf_assert_and_error_reach_the_host() {
    for program in optimised_and_not("output.c") {
        let stdout = program.run(&[]).stdout;
        let start = "before\n-3  2.50 constant mapped 1099511627776 z 0xff%\n";
        assert!(stdout.starts_with(start) && stdout.ends_with("many\nafter\nok\n"), "{stdout}");
        assert!((0..300).all(|line| stdout.matches(&format!("line {line} of many\n")).count() == 1));
        program.run(&["assert"]).aborted().said(&["output.c:", "thread: [69,0,0]", "!= 69` failed"]);
        program.run(&["error"]).aborted().said(&["as was asked"]);
    }
}

#[test]
#[ignore = "needs clang 22 and a GPU"]
fn the_debug_build_traces_its_calls() {
    let stdout =
        Program::build_as_told(&["--debug", "--target", &arch()], "device/output.c", &[]).run(&[]).stdout;
    for call in ["team 0, thread 0: __kmpc_target_init\n", "team 1, thread 5: __kmpc_for_static_init_4\n"] {
        assert!(stdout.contains(call), "no `{call}`");
    }
}
