//! The runtime inside a program that has threads, forks, loads libraries, ends, and runs for long.

use std::process::Command;

use crate::harness::{PROGRAMS, Program, installed, is_for_amd, is_for_gpu, output};

/// The simulated GPU is slow.
fn rounds(on_hardware: u32) -> String {
    (if is_for_amd() { on_hardware / 50 } else { on_hardware }).to_string()
}

#[test]
#[ignore = "needs clang"]
fn no_copy_passes_over_an_attached_pointer() {
    Program::build("attached.c", &[]).run(&[&rounds(5000)]).passed();
}

#[test]
#[ignore = "needs clang"]
fn constructors_run_once_on_a_device_that_is_set_up() {
    Program::build("constructors.cpp", &[]).run(&[]).passed();
}

#[test]
#[ignore = "needs clang"]
fn a_forked_child_runs_regions_or_is_told_why_it_cannot() {
    if is_for_gpu() {
        Program::build("fork.c", &[]).run(&["refused"]).passed().said(&["child of fork()", "exec"]);
    } else {
        let program = Program::build("fork.c", &["-DON_CPU"]);
        program.run(&["idle"]).passed();
        program.run(&["busy"]).passed();
        program.run(&["stuck"]).passed().said(&["forked while another thread was using a device"]);
    }
}

#[test]
#[ignore = "needs clang"]
fn destructors_and_other_threads_can_offload_while_the_process_ends() {
    let program = Program::build("ending.cpp", &[]);
    for case in ["thread-local", "unawaited", "running", "running", "running"] {
        assert_eq!(program.run(&[case]).passed().stderr, "", "{case}");
    }
    program.run(&["reopened", &Program::build("plugin.c", &["-shared", "-fPIC"]).path]).passed();
    if is_for_gpu() && !is_for_amd() {
        program.run(&["late"]).aborted().said(&["driver has shut down", "atexit"]);
        return;
    }
    for case in ["late", "only-late"] {
        assert_eq!(program.run(&[case]).passed().stderr, "", "{case}");
    }
    let library = Program::build("plugin.c", &["-shared", "-fPIC", "-DAT_END"]);
    assert_eq!(program.run(&["library", &library.path]).stdout, "41\n");
    assert_eq!(program.run(&["library", &library.path, "used"]).stdout, "42\n");
}

#[test]
#[ignore = "needs clang"]
fn a_plugin_that_brought_in_the_runtimes_is_unloaded() {
    let plugin = Program::build("plugin.c", &["-shared", "-fPIC"]);
    let path = plugin.folder.path().join("host").display().to_string();
    output(Command::new("cc").current_dir(PROGRAMS).args(["unloading.c", "-ldl", "-o", &path]));
    Program { folder: plugin.folder, path }.run(&[&plugin.path]).passed();
}

#[test]
#[ignore = "needs clang"]
fn a_constructor_offloads_while_another_thread_does() {
    let library = Program::build("plugin.c", &["-shared", "-fPIC", "-DAT_LOAD"]);
    let program = Program::build("loading.c", &[]);
    program.run(&[&library.path, &rounds(500)]).passed();
    let library = Program::build("plugin.c", &["-shared", "-fPIC", "-DAT_LOAD", "-DWITH_TEAMS"]);
    program.run(&[&library.path, &rounds(100), "in-team"]).passed();
}

#[test]
#[ignore = "needs clang"]
fn a_tool_tells_the_target_task_from_the_task_that_made_it() {
    Program::build("target_task.c", &[]).run(&[]).passed();
}

#[test]
#[ignore = "needs clang"]
fn watching_does_not_change_where_variables_go() {
    let program = Program::build("watched.c", &[]);
    let distance = |words: &[&str]| program.run(words).stdout.trim().parse::<i64>().unwrap();
    let trace = format!("OMPTGT_TRACE={}.json", program.path);
    let watched = distance(&["OMPTGT_PROFILE=1", &trace, "LIBOMPTARGET_INFO=-1"]);
    // On the CPU nothing is packed, and each has a slab at an address of its own.
    assert_eq!(watched.abs() < 4096, is_for_gpu());
    assert!(!is_for_gpu() || watched == distance(&[]));
}

#[test]
#[ignore = "needs clang"]
fn what_llvm_allows_and_its_other_entry_points_work() {
    assert_eq!(Program::build("lenient.c", &[]).run(&[]).passed().stderr, "");
    let image =
        Program::build_for_host("older_launch.c", &["-shared", "-fPIC", "-DIMAGE", "-Wl,--as-needed"]);
    Program::build_for_host("older_launch.c", &[]).run(&[&image.path]).passed();
}

#[test]
#[ignore = "needs clang"]
fn host_memory_is_used_in_place_on_an_integrated_gpu_or_when_asked() {
    let program = Program::build("zero_copy.c", &[]);
    // Only the simulated GPUs take notice of the first two.
    let (paging, integrated) = ("AMD_SIM_XNACK=1", "AMD_SIM_APU=1");
    let is_in_place = |words: &[&str]| match program.run(words).stdout.as_str() {
        "in place\n" => true,
        "copied\n" => false,
        other => panic!("{words:?}: {other}"),
    };
    assert!(!is_in_place(&[]) && !is_in_place(&[paging]) && !is_in_place(&[integrated]));
    assert_eq!(is_in_place(&[paging, integrated]), is_for_amd());
    assert!(!is_in_place(&[paging, integrated, "OMPTGT_ZERO_COPY=0"]));
    // An NVIDIA GPU may or may not reach ordinary memory.
    assert!(is_in_place(&[paging, "OMPTGT_ZERO_COPY=1"]) || (is_for_gpu() && !is_for_amd()));
}

#[test]
#[ignore = "needs clang"]
fn a_gpus_uid_is_its_uuid_and_its_id_still_finds_it() {
    let listed = output(Command::new(installed("bin/omptgt")).args(["devices", "--json"]));
    let listed: serde_json::Value = serde_json::from_str(&listed).unwrap();
    let (id, uid) = match &listed["devices"][0] {
        gpu if is_for_gpu() => (gpu["id"].as_str().unwrap(), gpu["uuid"].as_str().unwrap()),
        _ => ("host:0", "host:0"),
    };
    assert_eq!(uid.starts_with("GPU-"), is_for_gpu());
    assert_eq!(Program::build("uids.c", &[]).run(&[id]).stdout, format!("{uid} 0\n"));
}

#[test]
#[ignore = "needs clang"]
fn on_sm_90_a_kernel_brings_back_results_once_there_have_been_many() {
    let driver = std::env::current_exe().unwrap().with_file_name("libfake_cuda.so");
    let (program, preload) =
        (Program::build_for_host("many_results.c", &[]), format!("LD_PRELOAD={}", driver.display()));
    for (chip, launches) in [("FAKE_CUDA_SM=90", 1021), ("FAKE_CUDA_SM=120", 1011)] {
        let run = program.run(&[&preload, chip]);
        assert_eq!(run.stdout, format!("7 1011, {launches} launches, 0 misuses\n"), "{}", run.stderr);
    }
}

/// These measure the process's own memory and threads, of which a GPU's driver has its share.
mod on_the_cpu {
    use super::*;

    #[test]
    #[ignore = "needs clang"]
    fn a_long_trace_and_profile_stay_out_of_memory() {
        let program = Program::build("bounded.c", &[]);
        let path = program.folder.path().join("trace.json");
        let trace = format!("OMPTGT_TRACE={}", path.display());
        program
            .run(&["regions", "150000", &trace, "OMPTGT_PROFILE=1"])
            .passed()
            .said(&["150000", "other addresses"]);
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Trace {
            trace_events: Vec<serde::de::IgnoredAny>,
        }
        let trace: Trace = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert!((450_000..450_020).contains(&trace.trace_events.len()));
        let mut files = std::fs::read_dir(&program.folder).unwrap().map(|entry| entry.unwrap().path());
        assert!(files.all(|path| path.extension().is_none_or(|ending| ending != "part")));
    }

    #[test]
    #[ignore = "needs clang"]
    fn many_blocks_leave_the_process_its_mappings_and_are_given_back() {
        let program = Program::build("bounded.c", &[]);
        program.run(&["live", "40000"]).passed();
        program.run(&["reuse", "60000"]).passed();
    }

    #[test]
    #[ignore = "needs clang"]
    fn a_region_in_a_team_changes_threads_only_if_it_could_tell() {
        for flags in [&[][..], &["-DASKS"]] {
            Program::build("own_thread.c", flags).run(&[]).passed();
        }
    }
}
