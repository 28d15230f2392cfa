//! LLVM's own offload runtime on the simulated GPUs: a user of ROCr that was written for real hardware.

use std::process::Command;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/openmp.c");
const OPENMP: [&str; 3] = ["-fopenmp", "--offload-arch=gfx90a", "-nogpulib"];
const LIBRARIES: [&str; 2] =
    ["/usr/lib/llvm-19/lib/libomptarget.devicertl.a", "-Wl,-rpath,/usr/lib/llvm-19/lib"];

fn run(command: &mut Command) {
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?}");
}

#[test]
#[ignore = "needs clang 19 with its libomp, and `cargo xtask amd-sim`"]
fn an_openmp_program_gives_right_results_on_llvm_19() {
    let folder = tempfile::tempdir().unwrap();
    let [object, program] = ["openmp.o", "openmp"].map(|name| folder.path().join(name));
    for level in ["-O0", "-O2"] {
        run(Command::new("clang-19").args(OPENMP).args([level, "-c", SOURCE, "-o"]).arg(&object));
        // clang 19 crashes when it links this device runtime with less optimisation.
        run(Command::new("clang-19")
            .args(OPENMP)
            .arg("-O2")
            .arg(&object)
            .args(LIBRARIES)
            .arg("-o")
            .arg(&program));
        // Without the copy engines, ROCr copies with kernels of its own.
        for copy_engines in ["1", "0"] {
            let environment = [("OMP_TARGET_OFFLOAD", "mandatory"), ("HSA_ENABLE_SDMA", copy_engines)];
            run(Command::new("timeout").arg("120").arg(&program).envs(environment));
        }
    }
}
