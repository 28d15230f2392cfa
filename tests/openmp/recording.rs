//! Regions that `omptgt record` saves, and `omptgt run` replays.

use std::process::Command;

use crate::harness::{Program, Run, installed, is_for_gpu};

impl Program {
    fn omptgt(&self, line: &str) -> Run {
        let mut command = Command::new("timeout");
        command.arg("240").arg(installed("bin/omptgt")).args(line.split(' ')).current_dir(&self.folder);
        let heap = ("LIBOMPTARGET_HEAP_SIZE", "8388608");
        Run::of(command.env_remove("OMPTGT_LIBDIR").env("XDG_CACHE_HOME", self.folder.path()).envs([heap]))
    }

    #[track_caller]
    fn replays(&self, flags: &str, code: i32, words: &str) {
        let run = self.omptgt(format!("run k.rec {flags}").trim_end());
        assert!(run.code == Some(code) && run.stdout.contains(words), "{run:#?}");
    }
}

#[test]
#[ignore = "needs clang"]
fn a_region_is_recorded_replayed_and_compared_with_a_rebuild() {
    let program = Program::build("recorded.c", &[]);
    program
        .omptgt("record -k amplify --launch 2 -o k.rec ./recorded")
        .passed()
        .said(&["saved launch 2 of amplify, line"]);
    program.replays("", 0, "byte for byte");
    // A process may by chance have something of its own there.
    assert!((0..5).any(|_| program.omptgt("run k.rec").stdout.contains("same addresses")));
    let (same, other) = (Program::build("recorded.c", &["-O1"]), Program::build("recorded.c", &["-DSTEP=2"]));
    program.replays(&format!("--against {} --runs 2", same.path), 0, "lowest median");
    program.replays(&format!("--image {} --compare-as i32", other.path), 1, "is 5, expected 4");
}

#[test]
#[ignore = "needs clang"]
fn a_reduction_is_replayed_with_any_number_of_teams() {
    let program = Program::build("recorded.c", &[]);
    program.omptgt("record -k total -o k.rec ./recorded").passed();
    program.replays("", 0, "byte for byte");
    if is_for_gpu() {
        program.replays("--sweep grid=1,40 --sweep block=64 --runs 1", 0, "lowest median");
    }
}

mod on_the_cpu {
    use super::Program;

    #[test]
    #[ignore = "needs clang"]
    fn a_replay_that_lacks_the_hosts_memory_says_so() {
        let program = Program::build("recorded.c", &[]);
        program.omptgt("record -k peek -o k.rec ./recorded peek").passed();
        let run = program.omptgt("run k.rec");
        // From clang 23 on the arguments lie in an array, and only a parameter itself can be named.
        let is_in_array = program.omptgt("info k.rec").stdout.contains("parameters  1, with 8 bytes");
        let why = if is_in_array { "the host's own memory" } else { "these arguments pointed there" };
        let says_why = (run.stdout.clone() + &run.stderr).contains(why);
        assert!(says_why && matches!(run.code, Some(1 | 3)), "{run:#?}");
    }
}
