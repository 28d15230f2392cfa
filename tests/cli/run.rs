use crate::{Scratch, column, fixture, omptgt};

const SAXPY: &str = "run -d host %saxpy.bundle";

fn host_kernel(rest: &str) -> crate::Ran {
    omptgt(&format!("run -d host %conformance-{}.so {rest}", std::env::consts::ARCH))
}

fn npy(descriptor: &str, is_fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!(
        "{{'descr': '{descriptor}', 'fortran_order': {}, 'shape': {shape}, }}\n",
        if is_fortran { "True" } else { "False" }
    );
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

#[test]
fn a_kernel_runs_and_is_checked() {
    omptgt(&format!("{SAXPY} 4 -2 in:4xf32:iota 4xf32:1,2,3,4 --expect y=1,0,-1,-2"))
        .exits(0)
        .says(&["y 4xf32 1 0 -1 -2", "ok: y"]);
    let json =
        omptgt(&format!("{SAXPY} i32:3M f32:2 in:3Mxf32:1 3Mxf32:3 --expect 3=5 --warmup 1 --runs 2 --json"))
            .exits(0)
            .json();
    assert_eq!(
        (&json["passed"], &json["runs"]["samples"], &json["expectations"][0]["elements"]),
        (&true.into(), &2.into(), &(3 << 20).into())
    );
}

#[test]
fn a_failed_expectation_gives_count_places_and_worst_error() {
    let command = format!("{SAXPY} 2 0.5 in:4xf32:1 y=4xf32:3 --expect y=3.5");
    omptgt(&command).exits(1).says(&[
        "differs in 2 of 4 elements, the worst by 0.5",
        "y[2] is 3, expected 3.5",
        "y[3]",
    ]);
    assert_eq!(
        column(&omptgt(&format!("{command} --json")).exits(1).json()["expectations"][0]["first"], "index"),
        "2 3"
    );
    omptgt(&format!("{command} --atol 0.5")).exits(0);
    omptgt(&format!("{command} --rtol 0.1")).exits(1);
    host_kernel("-k store_at 1 out:3xi32 --expect data=0,1,0").exits(1).says(&["2 never written"]);
}

#[test]
fn numpy_files_go_in_and_out() {
    let scratch = Scratch::new();
    let big_endian_columns: Vec<u8> =
        [1f32, 4.0, 2.0, 5.0, 3.0, 6.0].iter().flat_map(|value| value.to_be_bytes()).collect();
    let doubled: Vec<u8> = (1..=6).flat_map(|value| (2.0 * f64::from(value)).to_le_bytes()).collect();
    scratch
        .put("x.npy", npy(">f4", true, "(2, 3)", &big_endian_columns))
        .put("ref.npy", npy("<f8", false, "(2, 3)", &doubled));
    scratch
        .run(&format!("{SAXPY} 6 2 in:@x.npy y=2x3xf32 --expect y=@ref.npy --save y=y.npy --save y=y.raw"))
        .exits(0);
    assert!(scratch.get("y.npy").ends_with(&scratch.get("y.raw")) && scratch.get("y.raw").len() == 24);
    scratch
        .run(&format!("{SAXPY} 6 -1 @y.npy 6xf32:@y.raw --expect 3=0"))
        .exits(0)
        .says(&["x 2x3xf32 2 4 6 8 10 12"]);
    scratch
        .run(&format!("{SAXPY} 6 2 6xf32 3x2xf32 --expect y=@ref.npy"))
        .exits(2)
        .says(&["holds 2x3xf64, not 3x2xf32"]);
    scratch
        .put("cut.npy", npy("<f4", false, "(9999999999,)", b""))
        .run(&format!("{SAXPY} 1 2 @cut.npy 1xf32"))
        .exits(2)
        .says(&["cut short"]);
}

#[test]
fn random_values_follow_the_seed() {
    let values = |seed| {
        omptgt(&format!("{SAXPY} 0 0 4xf32:rand 4xf32:rand --seed {seed} --json")).json()["arguments"].take()
    };
    assert!(
        values(1) == values(1)
            && values(1) != values(2)
            && values(1)[2]["preview"] != values(1)[3]["preview"]
    );
}

#[test]
fn each_refusal_suggests_a_command_that_runs() {
    let scratch = Scratch::new();
    for (rest, words) in [
        ("", "takes 4 arguments, not 0: i32 n, f32 a, pointer x, pointer y"),
        ("4 2 4xf32 4xf32 9", "takes 4 arguments, not 5"),
        ("i64:4 2 4xf32 4xf32 --expect y=0", "the parameter is i32, and the argument is i64:4"),
        ("4 i32:2 4xf32 4xf32", "the parameter is f32"),
        ("4 2 7 4xf32", "takes a buffer"),
        ("4.5 2 4xf32 4xf32", "not a whole number"),
        ("-n 64 -b 32 4 2 4xf32 4xf32", "grid and block must be 1"),
    ] {
        let refused = scratch.run(&format!("{SAXPY} {rest}")).exits(2).says(&[words]);
        scratch.run(refused.suggestion()).exits(0);
    }
}

#[test]
fn a_cubin_has_no_types_so_a_bare_number_is_refused() {
    omptgt("run --dry-run %saxpy.cubin i32:4 2 4xf32 4xf32").exits(2).says(&["write i32:2 or f32:2"]);
    for name in ["saxpy.ptx", "saxpy-debug.cubin", "saxpy.hipfb"] {
        omptgt(&format!("run --dry-run %{name} 4 2 in:4xf32 null"))
            .exits(0)
            .says(&["i32:4", "f32:2", "16 B, in", "null", "dry run"]);
    }
    omptgt("run --dry-run %features-cuda12.cubin -k by_value i8:1 bytes:00 1xf64")
        .exits(2)
        .says(&["16 bytes", &"00".repeat(16)]);
}

#[test]
fn kernels_are_chosen_by_any_unique_name() {
    omptgt("run --dry-run %features.ptx").exits(2).says(&["has 8 kernels", "no_params", "-k"]);
    omptgt("run --dry-run %features.ptx -k scale").exits(2).says(&["matches 2 kernels"]);
    omptgt("run --dry-run %features.ptx -k hungery").exits(2).says(&["no kernel", "hungry"]);
    for name in ["'scale<float>'", "_Z5scaleIfEvPT_S0_l", "If"] {
        omptgt(&format!("run --dry-run %features.ptx -k {name} null 1 1"))
            .exits(0)
            .says(&["scale<float>", "f32:1"]);
    }
}

#[test]
fn the_target_may_be_a_kernel_when_the_image_is_given_apart() {
    let scratch = Scratch::new().with_env("OMPTGT_IMAGE", "image");
    scratch.put("image", fixture("saxpy.bundle")).run("run --device host saxpy 0 0 null null").exits(0);
    omptgt("run --device 0 --image %saxpy.bundle saxpy 0 0 null null").exits(0);
    omptgt("run --device 0 saxpy").exits(2).says(&["no file `saxpy`", "--image", "OMPTGT_IMAGE"]);
}

#[test]
fn wrong_devices_and_files_are_refused() {
    omptgt("run -d host %saxpy.cubin").exits(2).says(&["no image runs on host:0", "sm_90"]);
    omptgt("run -d 99 %saxpy.bundle").exits(2).says(&["no device `99`", "host:0"]);
    omptgt("run .").exits(2).says(&["folder"]);
    assert_eq!(omptgt("run --json %cut-short.fatbin").exits(2).json()["error"]["exit"], 2);
    omptgt(&format!("{SAXPY} 1 1 in:1xf32 1xf32 --expect x=1")).exits(2).says(&["not copied back"]);
    omptgt(&format!("{SAXPY} 1 1 1xf32 1xf32 --save y=no/such/y.npy")).exits(2).never_says("time");
    omptgt(&format!("{SAXPY} 1 1 1Tx1Txf32 1xf32")).exits(2).says(&["not enough host memory"]);
}

#[test]
fn a_fault_or_a_hang_is_exit_3() {
    host_kernel("-k store_at 64 64xi32").exits(3).says(&["store_at", "illegal memory access"]);
    host_kernel("-k wait_for 1xi32 --timeout 100ms").exits(3).says(&["wait_for timed out"]);
}

#[test]
fn host_functions_cannot_spoil_the_result() {
    let scratch = Scratch::new();
    let source = "#include <stdio.h>\n#include <stdlib.h>\nvoid leave(int *y) { exit(0); }\nvoid talk(int *y) { puts(\"noise\"); }\n\
                  struct Big { double v[3]; };\nstruct Big make(int *y) { return (struct Big){0}; }";
    let mut cc = std::process::Command::new("cc");
    assert!(
        cc.args(["-g", "-shared", "-fPIC", "k.c", "-o", "k.so"])
            .current_dir(scratch.put("k.c", source).path(""))
            .status()
            .unwrap()
            .success()
    );
    scratch.run("run k.so -k leave y=1xi32 --expect y=5").exits(3).says(&["called exit"]);
    assert_eq!(scratch.run("run k.so -k talk 1xi32 --json").exits(0).says(&["noise"]).json()["passed"], true);
    scratch.run("run k.so -k make 1xi32").exits(2).says(&["24-byte struct result"]);
}

#[test]
fn a_regions_scalars_need_their_source_type() {
    omptgt("run --dry-run %openmp19 4 4xf32 2.5 4xf32")
        .exits(2)
        .says(&["type that the source gives it", "i32:4 4xf32 f32:2.5 4xf32"]);
}

#[test]
fn a_trace_is_written() {
    let scratch = Scratch::new();
    scratch.run(&format!("{SAXPY} 1 1 1xf32 1xf32 --trace trace.json")).exits(0);
    let trace: serde_json::Value = serde_json::from_slice(&scratch.get("trace.json")).unwrap();
    assert!(column(&trace["traceEvents"], "name").contains("saxpy"));
}
