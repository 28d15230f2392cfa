//! What no simulator shows, guarded in the machine code.

use std::path::Path;
use std::process::Command;

use crate::harness::{PROGRAMS, Program, Run, installed, output, told_flags};

/// The instructions of each function, without padding.
struct Assembly(Vec<(String, Vec<String>)>);

impl Assembly {
    fn of_saxpy(target: &str, flags: &[&str]) -> Self {
        Self::of("device/saxpy.c", target, flags)
    }

    fn of(source: &str, target: &str, flags: &[&str]) -> Self {
        Self::of_program(&Program::build_as_told(&["--target", target], source, flags), target)
    }

    fn of_program(program: &Program, target: &str) -> Self {
        let images = program.folder.path().join("images");
        output(Command::new(installed("bin/omptgt")).args(["extract", &program.path, "-o"]).arg(&images));
        let mut files = walkdir::WalkDir::new(images).into_iter().map(Result::unwrap);
        let image = files.find(|entry| entry.file_type().is_file()).unwrap().into_path();
        if target.starts_with("gfx") { Self::of_code_object(&image) } else { Self::of_cubin(&image) }
    }

    fn of_cubin(image: &Path) -> Self {
        let tools = Path::new(&std::env::var_os("CUDA_HOME").expect("CUDA_HOME is not set")).join("bin");
        let text = output(Command::new(tools.join("nvdisasm")).arg("--print-code").arg(image));
        Self::parse(
            &text,
            // In a whole program, a kernel has its own copy of each function that it calls.
            |line| line.strip_prefix(".text.").or(line.strip_prefix("$__omp")),
            |line| Some(line.trim().strip_prefix("/*")?.split_once("*/")?.1.split_once(';')?.0),
        )
    }

    fn of_code_object(image: &Path) -> Self {
        let text = output(Command::new("llvm-objdump-22").arg("--disassemble").arg(image));
        Self::parse(
            &text,
            |line| line.strip_suffix(">:"),
            |line| Some(line.strip_prefix('\t')?.split_once("//")?.0),
        )
    }

    fn parse(text: &str, name: fn(&str) -> Option<&str>, instruction: fn(&str) -> Option<&str>) -> Self {
        let mut functions: Vec<(String, Vec<String>)> = Vec::new();
        for line in text.lines() {
            if let Some(name) = name(line) {
                functions.push((name.into(), Vec::new()));
            } else if let Some(instruction) = instruction(line).map(str::trim) {
                let is_padding = ["NOP", "s_nop 0", "s_code_end"].contains(&instruction);
                functions.last_mut().unwrap().1.extend((!is_padding).then(|| instruction.into()));
            }
        }
        Self(functions)
    }

    fn function(&self, part_of_name: &str) -> &[String] {
        let found = self.0.iter().find(|(name, _)| name.contains(part_of_name));
        &found.unwrap_or_else(|| panic!("no function has `{part_of_name}` in its name")).1
    }
}

fn kernels(program: &Program) -> Vec<serde_json::Value> {
    let listing =
        output(Command::new(installed("bin/omptgt")).args(["info", "--kernels", "--json", &program.path]));
    let listing: serde_json::Value = serde_json::from_str(&listing).unwrap();
    listing["files"][0]["images"][0]["kernels"].as_array().unwrap().clone()
}

fn count(code: &[String], text: &str) -> usize {
    code.iter().filter(|instruction| instruction.contains(text)).count()
}

/// What follows the first instruction with this text.
#[track_caller]
fn after<'a>(code: &'a [String], text: &str) -> &'a [String] {
    let at = code.iter().position(|instruction| instruction.contains(text));
    &code[at.unwrap_or_else(|| panic!("`{text}` is missing from {code:#?}")) + 1..]
}

#[track_caller]
fn before<'a>(code: &'a [String], text: &str) -> &'a [String] {
    &code[..code.len() - after(code, text).len() - 1]
}

/// The constant that `guarded` adds.
const ADDEND: &str = "0x3039";

#[test]
#[ignore = "needs clang 22 and CUDA's tools"]
fn critical_is_fenced_on_nvidia() {
    let assembly = Assembly::of_saxpy("sm_90", &[]);
    let with_the_lock = after(assembly.function("4lock3set"), ".CAS.64.STRONG.GPU");
    after(before(with_the_lock, "RET"), "CCTL.IVALL");
    let once_written = after(after(assembly.function("guarded"), ADDEND), "STG.E ");
    after(before(once_written, ".STRONG.GPU"), "MEMBAR.ALL.GPU");
}

#[test]
#[ignore = "needs clang 22"]
fn critical_is_fenced_on_amd() {
    let assembly = Assembly::of_saxpy("gfx90a", &[]);
    let with_the_lock = after(assembly.function("4lock3set"), "atomic_cmpswap_x2");
    after(before(with_the_lock, "s_setpc"), "buffer_wbinvl1_vol");
    let once_written = after(after(assembly.function("guarded"), ADDEND), "store_dword ");
    after(before(once_written, "store_dwordx2"), "s_waitcnt vmcnt(0)");
}

/// rustc's optimiser would copy a barrier that stands between two tests of one flag, as those of a region do.
#[test]
#[ignore = "needs LLVM 22"]
fn the_runtime_has_each_barrier_of_a_region_once() {
    let bitcode = installed("lib/omptgt/nvptx64-nvidia-cuda/libomptarget-nvptx.bc");
    let text = output(Command::new("llvm-dis-22").arg(bitcode).arg("-o=-"));
    let mut functions = text.split("\ndefine ");
    let region =
        functions.find(|text| text.lines().next().unwrap().contains("@__kmpc_parallel_60(")).unwrap();
    assert_eq!(region.matches("call void @__kmpc_barrier_simple_spmd(").count(), 2);
    assert_eq!(region.matches("bar.sync 1").count(), 2);
}

/// The function of each loop, with its most instructions, registers and barriers.
type Bounds = [(&'static str, usize, u64, usize); 5];

const ON_NVIDIA: Bounds = [
    ("saxpy", 50, 14, 0),
    ("wide", 45, 16, 0),
    ("stencil", 180, 30, 0),
    ("dot", 1100, 32, 13),
    ("reverse", 30, 12, 1),
];
const ON_AMD: Bounds = [
    ("saxpy", 60, 10, 0),
    ("wide", 60, 8, 0),
    ("stencil", 240, 16, 0),
    ("dot", 720, 44, 13),
    ("reverse", 35, 8, 2),
];

#[test]
#[ignore = "needs clang 22 and CUDA's tools"]
fn loops_stay_small_and_plain_ones_have_no_state_whatever_they_are_linked_with() {
    for (target, bounds, barrier, costly) in [
        ("sm_90", ON_NVIDIA, "BAR.SYNC", ["CALL.ABS", "STL"]),
        ("gfx90a", ON_AMD, "s_barrier", ["s_swappc", "buffer_store"]),
    ] {
        for flags in [&[][..], &["-DWITH_GENERIC"]] {
            let program = Program::build_as_told(&["--target", target], "device/saxpy.c", flags);
            let assembly = Assembly::of_program(&program, target);
            let kernels = kernels(&program);
            for (name, instructions, registers, barriers) in bounds {
                let name = format!("_{name}_l");
                let code = assembly.function(&name);
                let kernel =
                    kernels.iter().find(|kernel| kernel["name"].as_str().unwrap().contains(&name)).unwrap();
                let number = |field: &str| kernel[field].as_u64().unwrap();
                let found = (code.len(), number("registers"), count(code, barrier), number("shared_size"));
                let case = format!("{name} for {target} {flags:?}: {found:?}");
                assert!(found.0 <= instructions && found.1 <= registers && found.2 <= barriers, "{case}");
                // Beside a generic kernel, one with barriers keeps the state of its threads.
                let state = if flags.is_empty() { 0 } else { 4096 };
                assert!(found.3 <= if barriers == 0 { 0 } else { 1024 + state }, "{case}");
                assert!(barriers > 2 || costly.map(|text| count(code, text)) == [0, 0], "{case}");
            }
        }
    }
}

#[test]
#[ignore = "needs clang 22 and CUDA's tools"]
fn on_nvidia_structs_move_in_words_arrays_stay_in_registers_and_loads_go_together() {
    let assembly = Assembly::of("device/tuned.c", "sm_90", &["-lm"]);
    assert_eq!(count(assembly.function("_copied_l"), "LDG.E.64"), 12);
    assert_eq!(count(assembly.function("_unrolled_l"), "STL"), 0);
    let between_sums = assembly.function("_pairs_l").split(|instruction| instruction.starts_with("FADD"));
    assert!(between_sums.map(|code| count(code, "LDG")).max() >= Some(32));
}

/// The first launch of an image that imports it takes NVIDIA's driver milliseconds.
#[test]
#[ignore = "needs clang 22 and CUDA's tools"]
fn only_a_program_that_asserts_imports_assert() {
    for (source, asserts) in [("device/saxpy.c", false), ("device/output.c", true)] {
        let program = Program::build_as_told(&["--target", "sm_90"], source, &[]);
        let bytes = std::fs::read(&program.path).unwrap();
        assert_eq!(memchr::memmem::find(&bytes, b"__assertfail").is_some(), asserts, "{source}");
    }
}

#[test]
#[ignore = "needs clang 22 and CUDA's tools"]
fn a_kernel_that_recurses_is_marked_for_a_larger_stack() {
    for (calls, recurses) in [("-DNEXT=first", true), ("-DNEXT=second", true), ("-DNEXT=last", false)] {
        let program = Program::build_as_told(&["--target", "sm_90"], "device/recursion.c", &[calls]);
        assert_eq!(kernels(&program)[0]["dynamic_stack"], recurses, "{calls}");
    }
}

#[test]
#[ignore = "needs clang 22 and CUDA's tools"]
fn bitcode_for_nvidia_becomes_ptx_that_its_chip_takes() {
    let driver = std::env::current_exe().unwrap().with_file_name("libfake_cuda.so");
    let program = Program::build_as_told(&["--target", "sm_90"], "queued.c", &["-fopenmp-target-jit"]);
    let cache = program.folder.path().join("omptgt/jit");
    // The fake driver cannot run this kernel, but the image is compiled before that.
    program.run(&[
        &format!("LD_PRELOAD={}", driver.display()),
        &format!("XDG_CACHE_HOME={}", program.folder.path().display()),
    ]);
    let ptx =
        std::fs::read_to_string(std::fs::read_dir(cache).unwrap().next().unwrap().unwrap().path()).unwrap();
    assert!(ptx.contains(".version 7.8\n.target sm_90") && ptx.contains(".entry __omp_offloading"));
}

#[test]
#[ignore = "needs clang 22 and CUDA's tools"]
fn clang_23_gets_its_own_library() {
    let folder = tempfile::tempdir().unwrap();
    let clang = folder.path().join("clang");
    std::fs::write(&clang, "#!/bin/sh\necho /absent/lib/clang/23\n").unwrap();
    output(Command::new("chmod").arg("+x").arg(&clang));
    for target in ["sm_90", "gfx90a"] {
        assert!(told_flags(&["-t", target, "--compiler", clang.to_str().unwrap()]).contains("/omptgt/23 "));
    }
}

#[test]
#[ignore = "needs clang 22 and CUDA's tools"]
fn the_link_warns_of_a_miscompiled_teams_loop_and_of_no_other() {
    for target in ["sm_90", "gfx90a"] {
        for (macro_name, is_miscompiled) in [("-DWITH_TEAMS_LOOP", true), ("-DNOTHING", false)] {
            let mut clang = Command::new("clang-22");
            clang.args(told_flags(&["--target", target]).split_whitespace()).current_dir(PROGRAMS);
            let run = Run::of(clang.args(["-O2", macro_name, "device/league.c", "-o", "/dev/null"]));
            assert_eq!(
                (run.code, run.stderr.contains("target teams loop")),
                (Some(0), is_miscompiled),
                "{run:#?}"
            );
        }
    }
}

/// A kernel with such a barrier claims all 16, and so only four of its blocks fit a multiprocessor.
#[test]
#[ignore = "needs clang 22 and CUDA's tools"]
fn no_barrier_has_its_number_in_a_register() {
    let assembly = Assembly::of_saxpy("sm_90", &["-DWITH_GENERIC"]);
    let code = assembly.function("_generic_l");
    assert!(count(code, "BAR.SYNC") > 0);
    assert_eq!(count(code, "BAR.SYNC.DEFER_BLOCKING 0x"), count(code, "BAR.SYNC"));
}

#[test]
#[ignore = "needs clang 22 and CUDA's tools"]
fn one_build_serves_old_chips_and_wavefronts_of_32() {
    for (target, barrier) in [
        ("sm_60", "BAR.SYNC"),
        ("gfx942", "s_barrier"),
        ("gfx1100", "s_barrier"),
        ("gfx1201", "s_barrier_wait"),
    ] {
        let assembly = Assembly::of_saxpy(target, &["-DWITH_GENERIC"]);
        assert!(count(assembly.function("_generic_l"), barrier) > 0, "{target}");
    }
}

#[test]
#[ignore = "needs clang 22 and CUDA's tools"]
fn programs_link_for_nvidia_with_and_without_lto() {
    for (sources, flags) in [
        ("device/regions.c device/elsewhere.c", ["-O0", "-fno-offload-lto"]),
        ("device/exclusion.c", ["-O2", "-latomic"]),
        ("device/strings.cpp", ["-O2", "-fno-offload-lto"]),
        ("device/bare.cpp", ["-O2", "-foffload-lto"]),
    ] {
        let program = Program::build_as_told(&["--target", "sm_90"], sources, &flags);
        output(Command::new(installed("bin/omptgt")).args(["check", "--target", "sm_90", &program.path]));
    }
}

#[test]
#[ignore = "needs flang 22 and CUDA's tools"]
fn fortran_for_nvidia_is_optimised_with_the_runtime_and_has_math() {
    for source in ["device/reductions.f90", "device/arrays.f90", "device/math.f90"] {
        let kernels = kernels(&Program::build_fortran("sm_90", source, &["-O2"]));
        assert!(kernels.iter().all(|kernel| kernel["registers"].as_u64().unwrap() <= 100), "{kernels:#?}");
    }
}

#[test]
#[ignore = "needs clang 22 and CUDA's tools"]
fn a_table_that_is_read_from_local_memory_has_been_written_there() {
    let assembly = Assembly::of("device/table.c", "sm_90", &[]);
    let code = assembly.function("_main_l");
    assert!(count(before(code, "LDL"), "STL") > 0, "{code:#?}");
}

#[test]
#[ignore = "needs clang 22 and CUDA's tools"]
fn a_private_copy_in_constant_memory_keeps_its_value() {
    let assembly = Assembly::of("device/constant_copy.c", "sm_90", &[]);
    assert_eq!(count(assembly.function("_main_l"), "STG"), 1);
}
