//! OpenMP programs on our libomptarget. Those that need clang are run by `cargo xtask openmp`.

#![allow(clippy::unwrap_used)]

mod assembly;
mod device_runtime;
mod embedding;
mod harness;
mod pruned;
mod recording;

use std::env::consts::ARCH;
use std::process::Command;

use harness::{Program, Run, installed, is_for_gpu};

const LINES: &str = "-gline-tables-only";

fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
#[ignore = "needs clang"]
fn map_clauses_follow_the_specification() {
    assert_eq!(Program::build("mapping.c", &[]).run(&[]).passed().stderr, "");
}

#[test]
#[ignore = "needs clang"]
fn mappers_nest_pass_on_modifiers_and_take_long_arrays() {
    Program::build("mappers.c", &[]).run(&[]).passed();
}

#[test]
#[ignore = "needs clang"]
fn globals_indirect_calls_constructors_and_lambdas_work() {
    assert_eq!(Program::build("globals.cpp", &[]).run(&[]).passed().stderr, "");
}

#[test]
#[ignore = "needs clang"]
fn routines_allocators_and_interop_work_and_explain_refusals() {
    let refusals = ["omp_target_alloc: there is no device", "cannot allocate", "do not fit a dimension of 3"];
    Program::build("routines.c", &[]).run(&[]).passed().said(&refusals);
}

#[test]
#[ignore = "needs clang"]
fn threads_share_mappings_and_nowait_regions_overlap() {
    Program::build("concurrency.c", &[]).run(&[]).passed();
}

#[test]
#[ignore = "needs clang"]
fn regions_that_are_left_queued_end_before_anything_sees_their_results() {
    let program = Program::build("queued.c", &[LINES]);
    program.run(&["OMPTGT_QUEUE_REGIONS=1"]).passed();
    program.run(&["OMPTGT_EARLY_START=0"]).passed();
}

#[test]
#[ignore = "needs clang"]
fn graphs_of_tasks_give_their_serial_results_with_any_number_of_helper_threads() {
    let program = Program::build("dependences.c", &[]);
    program.run(&[]).passed();
    program.run(&["LIBOMP_NUM_HIDDEN_HELPER_THREADS=2"]).passed();
    program.run(&["final", "LIBOMP_USE_HIDDEN_HELPER_TASK=0"]).passed();
    program.run(&["cancel", "OMP_CANCELLATION=T"]).passed();
}

#[test]
#[ignore = "needs clang and a GPU"]
fn on_a_gpu_nowait_kernels_hold_no_thread() {
    Program::build("queued.c", &[]).run(&["nowait"]).passed();
}

#[test]
#[ignore = "needs clang and a GPU"]
fn on_a_gpu_a_fault_names_the_unmapped_pointers_unless_its_region_was_left_queued() {
    let program = Program::build("queued.c", &[LINES]);
    let run = program.run(&["unmapped"]).aborted().said(&["faulted", "passed unmapped: `forgotten`"]);
    assert_eq!(run.stdout, "");
    program.run(&["unmapped", "OMPTGT_QUEUE_REGIONS=1"]).aborted().said(&["left queued", "faulted"]);
}

#[test]
#[ignore = "needs clang"]
fn a_soak_of_many_threads_ends_with_right_results_and_flat_memory() {
    Program::build("soak.c", &[]).run(&["2"]).passed().said(&["start", "middle", "end", "nowait chains"]);
}

#[test]
#[ignore = "needs clang"]
fn a_program_recovers_from_running_out_of_device_memory() {
    let run = Program::build("soak.c", &[]).run(&["exhaust"]);
    run.passed().said(&["omp_target_alloc: cannot allocate", "ran out after"]);
}

#[test]
#[ignore = "needs clang"]
fn any_number_of_teams_and_threads_runs_within_the_environments_caps() {
    Program::build("launch.c", &[]).run(&["OMP_NUM_TEAMS=2", "OMP_TEAMS_THREAD_LIMIT=3", "2", "3"]).passed();
}

#[test]
#[ignore = "needs clang"]
fn unified_memory_is_used_in_place_or_refused_by_name() {
    let run = Program::build("unified.c", &[]).run(&[]);
    if is_for_gpu() && run.stdout == "no device\n" {
        run.said(&["requires unified_shared_memory", "cannot reach ordinary host memory"]);
    } else {
        run.passed();
    }
}

#[test]
#[ignore = "needs clang"]
fn a_thousand_load_run_and_unload_cycles_leak_nothing() {
    let plugin = Program::build("plugin.c", &["-shared", "-fPIC"]);
    // Blocks in malloc's own caches would count as in use.
    let words = ["GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0", &plugin.path, "1000"];
    Program::build("cycles.c", &["-DWITH_REGION"]).run(&words).passed();
    // Here each unload is that of the last library.
    Program::build_for_host("cycles.c", &[]).run(&words).passed();
}

#[test]
#[ignore = "needs clang"]
fn requirements_that_differ_or_cannot_be_met_are_named() {
    let (program, image) =
        (Program::build_for_host("foreign.c", &[]), fixture(&format!("conformance-{ARCH}.so")));
    program.run(&[&image, "3", "4", "1"]).aborted().said(&["has `requires unified_address`", "does not"]);
    program
        .run(&[&image, "3", "2", "2"])
        .said(&["`requires reverse_offload`", "the region runs on the host"]);
}

#[test]
#[ignore = "needs clang"]
fn a_tool_gets_every_event_in_order_and_trace_records_with_times() {
    let tool = Program::build("tool.c", &["-D_GNU_SOURCE", "-Wl,--export-dynamic"]);
    for form in ["TOOL=plain", "TOOL=emi", "TOOL=both"] {
        tool.run(&[form]).passed();
    }
}

#[test]
#[ignore = "needs clang"]
fn mistakes_name_the_variable_and_the_line() {
    let program = Program::build("failures.c", &[LINES]);
    let run = program.run(&["present"]).aborted().said(&[
        "failures.c:100 (main)",
        "`values[2:3]` (12 bytes",
        "present",
    ]);
    assert_eq!(run.stdout, "started\n");
    program.run(&["overlap"]).aborted().said(&[
        "failures.c:200",
        "`values[5:10]`",
        "overlaps `values[0:10]`",
    ]);
    program.run(&["device"]).aborted().said(&["there is no device 99"]);
    program.run(&["negative"]).aborted().said(&["negative size"]);
    program.run(&["member"]).aborted().said(&["strided section of a struct's member"]);
}

#[test]
#[ignore = "needs clang"]
fn the_environment_decides_where_regions_run() {
    let program = Program::build("failures.c", &[]);
    assert_eq!(program.run(&[]).stdout, "started\ndevice, with devices\n");
    assert_eq!(program.run(&["OMP_TARGET_OFFLOAD=disabled"]).stdout, "started\nhost, with no device\n");
    program.run(&["OMP_DEFAULT_DEVICE=70"]).aborted().said(&["there is no device 70", "build with -g"]);
    program
        .run(&["LIBOMPTARGET_HEAP_SIZE=much"])
        .aborted()
        .said(&["LIBOMPTARGET_HEAP_SIZE cannot be `much`"]);
}

#[test]
#[ignore = "needs clang"]
fn an_image_that_needs_the_gpu_libc_is_refused() {
    Program::build("failures.c", &["-DWITH_GPU_LIBC"])
        .run(&[])
        .aborted()
        .said(&["__llvm_libc_rpc_client", "GPU libc"]);
    if is_for_gpu() {
        let run = Program::build("failures.c", &["-DWITH_UNSERVED_CLIENT"]).run(&[]);
        run.aborted().said(&["faulted", "__llvm_rpc_client", "GPU libc"]);
    }
}

#[test]
#[ignore = "needs clang"]
fn an_image_that_does_not_fit_is_explained_before_the_fallback() {
    let (program, image) = (Program::build_for_host("foreign.c", &[]), fixture("saxpy-sm_100a.cubin"));
    program
        .run(&[&image, "3"])
        .said(&["no device here runs an image for sm_100a", "the region runs on the host"]);
    program.run(&[&image, "3", "OMP_TARGET_OFFLOAD=mandatory"]).aborted().said(&["sm_100a", "is mandatory"]);
    program.run(&[&image, "9"]).aborted().said(&["kernel arguments of version 9", "LLVM 19 to 23"]);
    program.run(&[&fixture("recipes.txt"), "3"]).aborted().said(&["a device image cannot be read"]);
}

#[test]
#[ignore = "needs clang"]
fn info_profile_and_trace_show_what_a_program_did() {
    let program = Program::build("waste.c", &[LINES]);
    let steps =
        ["target at waste.c:50", "new entry: `", "copied `", "launching main, line 50", "removing entry"];
    program.run(&["LIBOMPTARGET_INFO=-1"]).passed().said(&steps);
    assert!(!program.run(&["LIBOMPTARGET_INFO=16"]).passed().said(&["launching"]).stderr.contains("copied"));

    let run = program.run(&["OMPTGT_PROFILE=1", "PMI_RANK=3"]).passed();
    let run = run.said(&["profile of rank 3", "in all: kernels", "SHARE", "OVERHEAD"]);
    assert_eq!(run.stderr.contains("OCCUPANCY"), harness::is_for_gpu(), "{}", run.stderr);

    let waste = ["`table` was sent unchanged 9 of 10 times (36 KiB", "`table` came back unchanged 10 of 10"];
    let mut run = program.exec(&["--profile", "--trace", "trace.json"]).passed();
    run = run.said(&[
        "CALLS",
        " 10 ",
        "160 KiB",
        "target at waste.c:50 (main)",
        "VARIABLE",
        "40 KiB",
        "`state`",
    ]);
    run = waste.into_iter().fold(run, |run, line| run.said(&[line]));
    assert!(
        !run.stderr.contains("waste: `state`") && !run.stderr.contains("waste: `result`"),
        "{}",
        run.stderr
    );
    let is_too_wide = |line: &str| line.split("target at").next().unwrap().len() > 80;
    assert!(!run.stderr.lines().any(is_too_wide), "{}", run.stderr);

    let trace = std::fs::read(program.folder.path().join("trace.json")).unwrap();
    let trace: serde_json::Value = serde_json::from_slice(&trace).unwrap();
    let count = |name: &str| {
        trace["traceEvents"].as_array().unwrap().iter().filter(|span| span["name"] == name).count()
    };
    assert_eq!([count("main, line 50"), count("copy 4096 bytes to the device")], [10, 20]);
}

#[test]
#[ignore = "needs clang"]
fn watch_counts_the_regions_on_a_gpu_and_raises_no_alarm() {
    let program = Program::build("waste.c", &[]);
    let run = program.watch().said(&["ok\n", "ended well"]);
    let report: serde_json::Value = serde_json::from_str(&run.stdout).unwrap();
    let launches: Vec<_> =
        report["kernels"].as_array().unwrap().iter().map(|kernel| &kernel["launches"]).collect();
    assert_eq!(launches, if is_for_gpu() { &[10, 3][..] } else { &[] }, "{report}");
    assert_eq!(report["kernels"][0]["path"].as_str(), is_for_gpu().then_some(&*program.path));
    for list in ["failures", "suspects", "unseen"] {
        assert_eq!(report[list], serde_json::json!([]), "{list}");
    }
}

#[test]
#[ignore = "needs clang"]
fn exec_wins_over_a_run_path_returns_the_status_and_refuses_other_versions() {
    let program = Program::build("failures.c", &["-Wl,--disable-new-dtags,-rpath,$ORIGIN"]);
    let names: Vec<_> = omptgt::omp::abi::LLVM_VERSIONS.map(omptgt::omp::abi::soname).collect();
    for name in &names {
        assert!(installed("lib").join(name).is_file());
        std::fs::write(program.folder.path().join(name), "not a library").unwrap();
    }
    assert_eq!(program.run(&[]).code, Some(127));
    assert_eq!(program.exec(&[]).code, Some(42));

    let needed = std::fs::read_link(program.folder.path().join("libomptarget.so")).unwrap();
    program.patch(needed.file_name().unwrap().to_str().unwrap(), "libomptarget.so.18.1");
    assert_eq!(program.exec(&[]).said(&["needs libomptarget.so.18.1", "LLVM 19 to 23"]).code, Some(2));
}

#[cfg(feature = "cli")]
#[test]
fn exec_needs_its_libraries_and_a_program_and_passes_everything_else_on() {
    let folder = tempfile::tempdir().unwrap();
    let exec = |words: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_omptgt"));
        Run::of(
            command
                .arg("exec")
                .args(words)
                .env("OMPTGT_LIBDIR", folder.path())
                .env("LD_LIBRARY_PATH", "/old"),
        )
    };
    assert_eq!(
        exec(&["true"]).said(&["libomptarget.so.19.1 is not in", "cargo xtask install"]).code,
        Some(2)
    );
    for name in omptgt::omp::abi::LLVM_VERSIONS.map(omptgt::omp::abi::soname) {
        std::fs::write(folder.path().join(name), "").unwrap();
    }
    let run = exec(&["sh", "-c", "echo $LD_LIBRARY_PATH $0; exit 7", "--profile"]);
    assert_eq!((run.code, run.stdout), (Some(7), format!("{}:/old --profile\n", folder.path().display())));
    assert_eq!(exec(&["--", "./absent"]).said(&["cannot run ./absent"]).code, Some(2));
    assert_eq!(
        exec(&["--trace", "/absent/t.json", "true"]).said(&["cannot write /absent/t.json"]).code,
        Some(2)
    );
}

#[test]
#[ignore = "needs clang and a GPU"]
fn on_a_gpu_bitcode_is_compiled_once_and_a_missing_compiler_is_named() {
    let program = Program::build("queued.c", &["-fopenmp-target-jit"]);
    let cache = program.folder.path().join("cache");
    let run = |compiler: &str| {
        program.run(&[
            &format!("XDG_CACHE_HOME={}", cache.display()),
            &format!("OMPTGT_JIT_COMPILER={compiler}"),
        ])
    };
    run("absent").aborted().said(&["cannot be compiled: none of absent was found", "OMPTGT_JIT_COMPILER"]);
    run("false").aborted().said(&["false failed"]);
    run("").passed();
    run("absent").passed();
    let kept = std::fs::read_dir(cache.join("omptgt/jit")).unwrap().next().unwrap().unwrap().path();
    std::fs::write(kept, "damaged").unwrap();
    run("").passed();
}
