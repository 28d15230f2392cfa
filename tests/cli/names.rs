//! Names from an input stay text.

use serde_json::json;

use crate::build::{self, renamed};
use crate::{Scratch, fixture};

/// Five bytes each, to stand in for `saxpy`.
const STEERING: [&str; 3] = ["\x1b[2J\r", "\u{9b}2J\x7f", "\u{202e}\x07\x08"];

#[test]
fn no_control_character_reaches_the_terminal() {
    for name in STEERING {
        let cubin = renamed(fixture("saxpy.cubin"), "saxpy", name);
        let members = [(name, &cubin[..]), (&format!("cut{name}"), &cubin[..999])];
        let scratch = Scratch::new().with_env("CLICOLOR_FORCE", "1").with_env("HSA_XNACK", name);
        scratch
            .put(&format!("in/{name}"), &cubin)
            .put("in/zip", build::zip(&members))
            .put("in/tar", build::tar(&members))
            .put("in/ar", build::ar(&[("k.o/", &renamed(fixture("saxpy-cuda.o"), "saxpy", name))]))
            .put("in/section", renamed(build::linked(&[("saxpy", &cubin)], &["-c"]), "saxpy", name))
            .put("in/label", renamed(fixture("saxpy-spirv.hipfb"), "nspir", name))
            .put("in/debug", renamed(fixture("saxpy-debug.cubin"), "saxpy", name))
            .put("in/kpack", renamed(build::kpack_library(), "kpack/", &format!("{name}/")))
            .put("nodes", build::snapshot(name, "sm_70", "12.4", json!({"HSA_XNACK": name})));
        let whole = format!("'in/{name}'");
        for command in [
            "info in".into(),
            format!("info {whole} in/debug in/label 'absent{name}'"),
            "info in --images --kernels".into(),
            "info in --sizes".into(),
            "info in -k '*'".into(),
            "check in -t sm_70,gfx942 --all --expect sm_80".into(),
            "check in --devices nodes".into(),
            format!("check in --devices {whole}"),
            "diff in %saxpy.cubin".into(),
            format!("extract in --force -o 'out{name}'"),
            format!("run {whole} --dry-run"),
            format!("run {whole} --dry-run -k other"),
            "devices".into(),
        ] {
            for flag in ["", "--json"] {
                let ran = scratch.run(&format!("{command} {flag}"));
                let found = ran.output().chars().find(|&c| c != '\n' && c.is_control() || c == '\u{202e}');
                assert!(ran.code < 3 && found.is_none(), "{found:?} in {:?}", ran.text);
            }
        }
        let json = scratch.run(&format!("info {whole} --json --kernels")).json();
        assert_eq!(json["files"][0]["images"][0]["kernels"][0]["name"], name);
        // A wildcard turns a file's name into a flag.
        scratch.run(&format!("info '--{name}'")).exits(2).never_says(name);
    }
}

#[test]
fn no_name_becomes_a_path() {
    let bundle = renamed(fixture("saxpy-spirv.hipfb"), "amdgcnspirv", "/../../evil");
    let cubin = renamed(fixture("saxpy.cubin"), "saxpy", "../ev");
    let scratch = Scratch::new();
    let absolute = scratch.path("absolute").display().to_string();
    scratch.put("in", build::zip(&[("../../up", &bundle), (&absolute, &cubin)]));
    scratch.run("extract in -o a/b/out").exits(0);
    let listings = ["", "a", "a/b", "a/b/out"].map(|folder| scratch.listing(folder).join(" "));
    assert_eq!(listings, ["a in", "b", "out", "0.other.spv 1.sm_90.cubin"]);
}

#[test]
fn a_suggested_command_is_safe_to_paste() {
    for name in ["$(>x)", "`>x`_", "';>x'", "\";>x\"", "\n>x\n'", "\x1b'>x\\", "-h>x!", "*;>x&"] {
        let scratch = Scratch::new();
        let file = format!("k{name}");
        let cubin = renamed(fixture("saxpy.cubin"), "saxpy", name);
        scratch.put(&file, cubin);
        let file = shlex::try_quote(&file).unwrap();
        for choice in [format!("{file} -k absent"), format!("absent --image {file}")] {
            let refused = scratch.run(&format!("run {choice} --dry-run i32:1 f32:1 1xf32 1xf32")).exits(2);
            scratch.shell(&format!("omptgt {}", refused.suggestion())).exits(0).says(&["dry run"]);
            assert_eq!(scratch.listing("").len(), 1, "{}", refused.text);
        }
    }
}

#[test]
fn a_closed_pipe_ends_quietly_with_the_answer() {
    for (command, code) in [
        ("info %features.ptx --kernels", 0),
        ("info %features.ptx --kernels --json", 0),
        ("check %saxpy.cubin -t sm_70", 1),
        ("extract %features-cuda12.cubin -o -", 0),
        ("run -d host %saxpy.bundle 4 2 4xf32 4xf32", 0),
        ("devices", 0),
        ("completions bash", 0),
        ("--help", 0),
    ] {
        let scratch = Scratch::new();
        let closed = || std::io::pipe().unwrap().1;
        let output = scratch.command(command).stdout(closed()).output().unwrap();
        assert_eq!((output.status.code(), str::from_utf8(&output.stderr)), (Some(code), Ok("")), "{command}");
        assert_eq!(scratch.command("info absent").stderr(closed()).status().unwrap().code(), Some(2));
    }
}
