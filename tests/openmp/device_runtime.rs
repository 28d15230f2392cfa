//! Programs on our device runtime. `cargo xtask openmp --device-runtime` runs these.

use std::process::Command;

use crate::harness::{FLANG, PROGRAMS, Program, Run, arch, clang_version, is_for_amd, output, told_flags};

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
    let needs_lto = is_for_amd() && clang_version() == 23;
    for flags in BUILDS.into_iter().filter(|flags| !(needs_lto && flags.contains(&"-fno-offload-lto"))) {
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
fn a_combined_loop_has_the_teams_and_threads_that_it_can_see() {
    optimised_and_not("league.c").for_each(|program| drop(program.run(&[]).passed()));
}

#[test]
#[ignore = "needs clang 22 and an NVIDIA GPU"]
fn loops_on_nvidia_run_to_the_end_of_32_bits_and_without_idle_teams() {
    let run = Program::build("device/league.c", &[]).run(&["long", "LIBOMPTARGET_INFO=16"]);
    run.passed().said(&["16 teams", "100 teams"]);
}

#[test]
#[ignore = "needs clang 22 and a GPU"]
fn a_miscompiled_teams_loop_stops_with_its_cause() {
    for level in ["-O2", "-O0"] {
        let program = Program::build("device/league.c", &[level, "-DWITH_TEAMS_LOOP"]);
        program.run(&[]).aborted().said(&["write `target teams loop`"]);
    }
}

#[test]
#[ignore = "needs clang 22 and a GPU"]
fn a_chain_of_regions_is_queued_while_its_first_kernel_runs() {
    Program::build("dependences.c", &[]).run(&["early"]).passed();
}

#[test]
#[ignore = "needs clang 22, and LLVM 19's libomptarget"]
fn llvms_own_library_is_refused_before_the_program_starts() {
    let program = Program::build("device/table.c", &[]);
    let link = program.folder.path().join(omptgt::omp::abi::soname(clang_version()));
    std::os::unix::fs::symlink("/usr/lib/llvm-19/lib/libomptarget.so.19.1", link).unwrap();
    let run = Run::of(Command::new(&program.path).env("LD_LIBRARY_PATH", program.folder.path()));
    assert_eq!(run.said(&["version `OMPTGT_1' not found"]).stdout, "");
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
        let run = program.run(&["LIBOMPTARGET_STACK_SIZE=16384"]);
        if is_for_amd() && clang_version() == 23 {
            run.aborted().said(&["clang 23 miscompiles a task"]);
        } else {
            run.passed();
        }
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

#[test]
#[ignore = "needs clang 22 and a GPU"]
fn the_functions_of_string_h_work_and_give_way_to_a_programs_own() {
    for flags in [&["-O2"][..], &["-O0"], &["-DOWN"]] {
        Program::build("device/strings.cpp", flags).run(&[]).passed();
    }
}

#[test]
#[ignore = "needs clang 22 and a GPU"]
fn a_local_table_is_read_at_any_index() {
    optimised_and_not("table.c").for_each(|program| drop(program.run(&[]).passed()));
}

#[test]
#[ignore = "needs clang 22 and a GPU"]
fn bare_kernels_have_three_dimensions_and_the_bound_on_teams_is_the_environments() {
    for program in optimised_and_not("bare.cpp") {
        assert_eq!(program.run(&[]).stdout, "0\n");
        assert_eq!(program.run(&["OMP_NUM_TEAMS=7"]).stdout, "7\n");
    }
}

#[test]
#[ignore = "needs flang 22 and a GPU"]
fn fortrans_reductions_are_exact() {
    for level in ["-O2", "-O0"] {
        Program::build_fortran(&arch(), "device/reductions.f90", &[level]).run(&[]).passed();
    }
}

#[test]
#[ignore = "needs flang 22 and an NVIDIA GPU"]
fn fortrans_math_functions_on_nvidia_run() {
    Program::build_fortran(&arch(), "device/math.f90", &["-O2"]).run(&[]).passed();
}

#[test]
#[ignore = "needs flang 22 and a GPU"]
fn fortrans_arrays_are_mapped_assigned_and_named() {
    for level in ["-O2", "-O0"] {
        let program = Program::build_fortran(&arch(), "device/arrays.f90", &[level]);
        program.run(&["LIBOMPTARGET_INFO=-1"]).passed().said(&["launching main, line", "`sums` (16 bytes"]);
        program.run(&["reshape"]).aborted().said(&["cannot change an array's shape"]);
    }
}

#[test]
#[ignore = "needs clang 22, flang 22, CMake and a GPU"]
fn cmake_finds_openmp_and_links_device_code_from_a_static_library() {
    let project = format!(
        "cmake_minimum_required(VERSION 3.25)
         project(example C Fortran)
         find_package(OpenMP REQUIRED)
         add_library(elsewhere STATIC {PROGRAMS}/device/elsewhere.c)
         target_link_libraries(elsewhere PUBLIC OpenMP::OpenMP_C)
         add_executable(regions {PROGRAMS}/device/regions.c)
         target_link_libraries(regions elsewhere)
         add_executable(arrays {PROGRAMS}/device/arrays.f90)
         target_link_libraries(arrays OpenMP::OpenMP_Fortran)"
    );
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("CMakeLists.txt"), project).unwrap();
    let flags =
        |compiler| format!("-O2 {}", told_flags(&["--compiler", compiler, "--target", &arch()]).trim());
    for arguments in [["-B", "build"], ["--build", "build"]] {
        let mut cmake = Command::new("cmake");
        cmake.env("CC", "clang-22").env("CFLAGS", flags("clang-22"));
        output(cmake.env("FC", FLANG).env("FFLAGS", flags(FLANG)).args(arguments).current_dir(&folder));
    }
    for name in ["regions", "arrays"] {
        let mut command = Command::new(folder.path().join("build").join(name));
        assert_eq!(output(command.env("OMP_TARGET_OFFLOAD", "mandatory")), "ok\n");
    }
}

#[test]
#[ignore = "needs clang 22 and an AMD GPU"]
fn an_old_code_object_on_amd_is_refused() {
    let program = Program::build("device/table.c", &["-mcode-object-version=4"]);
    program.run(&["OMP_TARGET_OFFLOAD=mandatory"]).aborted().said(&["needs code object version 5"]);
}
