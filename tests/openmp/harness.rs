//! Builds the C, C++ and Fortran programs, and runs them on an installation that `cargo xtask openmp` has made.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

/// Seconds after which a program counts as hung.
const PATIENCE: &str = "240";
pub const FLANG: &str = "flang-22";
pub const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/openmp/programs");
const COMMON_FLAGS: [&str; 5] =
    ["-O2", "-fopenmp", "-fopenmp-version=51", "-fopenmp-extensions", "-Qunused-arguments"];

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run these tests with `cargo xtask openmp`"))
}

pub fn installed(path: &str) -> PathBuf {
    Path::new(&setting("OMPTGT_TEST_PREFIX")).join(path)
}

/// The GPU that the programs run on, or nothing for the CPU.
pub fn arch() -> String {
    setting("OMPTGT_TEST_ARCH")
}

pub fn is_for_gpu() -> bool {
    !arch().is_empty()
}

pub fn is_for_amd() -> bool {
    arch().starts_with("gfx")
}

pub fn clang_version() -> u32 {
    let version = Run::of(Command::new(setting("OMPTGT_TEST_CLANG")).arg("-dumpversion")).stdout;
    version.split('.').next().unwrap().parse().unwrap()
}

/// What a command prints, which must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let run = Run::of(command);
    assert_eq!(run.code, Some(0), "{command:?}:\n{}", run.stderr);
    run.stdout
}

pub fn told_flags(options: &[&str]) -> String {
    output(Command::new(installed("bin/omptgt")).arg("flags").args(options))
}

pub struct Program {
    pub folder: TempDir,
    pub path: String,
}

impl Program {
    /// Spaces part the names of several sources.
    pub fn build(sources: &str, flags: &[&str]) -> Self {
        let common = setting("OMPTGT_TEST_FLAGS");
        Self::compile(sources, &common.lines().chain(flags.iter().copied()).collect::<Vec<_>>())
    }

    /// A program without device code of its own.
    pub fn build_for_host(sources: &str, flags: &[&str]) -> Self {
        let common = setting("OMPTGT_TEST_FLAGS");
        let is_offload_flag = |flag: &str| {
            ["offload", "openmp-target", "--device-", "ompdevice"].iter().any(|word| flag.contains(word))
        };
        // A flag with -X passes the next one on.
        let with_previous = [""].into_iter().chain(common.lines()).zip(common.lines());
        let host_flags = with_previous
            .filter(|(previous, flag)| !previous.starts_with("-X") && !is_offload_flag(flag))
            .map(|(_, flag)| flag);
        Self::compile(
            sources,
            &host_flags.chain(flags.iter().copied()).chain(["-lomptarget"]).collect::<Vec<_>>(),
        )
    }

    /// Builds it with what `omptgt flags` says to these options.
    pub fn build_as_told(options: &[&str], sources: &str, flags: &[&str]) -> Self {
        let told = told_flags(options);
        Self::compile(sources, &told.split_whitespace().chain(flags.iter().copied()).collect::<Vec<_>>())
    }

    /// Builds it with flang, and with what `omptgt flags` says for this GPU.
    pub fn build_fortran(target: &str, source: &str, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("program").display().to_string();
        // flang finds CUDA only by its programs.
        let toolkit = env::var_os("CUDA_HOME").map(|home| Path::new(&home).join("bin"));
        let inherited = env::var_os("PATH").unwrap_or_default();
        let search_path = env::join_paths(toolkit.into_iter().chain(env::split_paths(&inherited))).unwrap();
        let mut command = Command::new(FLANG);
        command.current_dir(folder.path()).env("PATH", search_path).args(flags);
        command.args(told_flags(&["--compiler", FLANG, "--target", target]).split_whitespace());
        output(command.arg(Path::new(PROGRAMS).join(source)).args(["-o", &path]));
        Self { folder, path }
    }

    fn compile(sources: &str, flags: &[&str]) -> Self {
        let (clang, folder) = (setting("OMPTGT_TEST_CLANG"), TempDir::new().unwrap());
        let soname = omptgt::omp::abi::soname(clang_version());
        // Not every clang comes with a library to link against.
        std::os::unix::fs::symlink(installed("lib").join(soname), folder.path().join("libomptarget.so"))
            .unwrap();
        let drive = |driver: &str, files: &[&str]| {
            let mut command = Command::new(driver);
            command.current_dir(PROGRAMS);
            command.args(sources.ends_with(".cpp").then_some("--driver-mode=g++"));
            command.args(COMMON_FLAGS).args(files).args(flags).arg("-L").arg(folder.path());
            output(&mut command);
        };
        let stem =
            |source: &str| folder.path().join(Path::new(source).file_stem().unwrap()).display().to_string();
        let objects: Vec<_> = sources.split(' ').map(|source| stem(source) + ".o").collect();
        for (source, object) in sources.split(' ').zip(&objects) {
            drive(&clang, &["-c", source, "-o", object]);
        }
        let path = stem(sources);
        drive(
            &setting("OMPTGT_TEST_LINKER"),
            &objects.iter().map(String::as_str).chain(["-o", &path]).collect::<Vec<_>>(),
        );
        Self { folder, path }
    }

    /// Runs it with our library first in `LD_LIBRARY_PATH`. A word with `=` sets a variable.
    pub fn run(&self, words: &[&str]) -> Run {
        let (variables, arguments): (Vec<&str>, _) = words.iter().partition(|word| word.contains('='));
        let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders = [installed("lib")].into_iter().chain(env::split_paths(&inherited));
        let mut command = Command::new("timeout");
        command
            .args([PATIENCE, &self.path])
            .args(arguments)
            .env("LD_LIBRARY_PATH", env::join_paths(folders).unwrap());
        Run::of(command.envs(variables.iter().filter_map(|word| word.split_once('='))))
    }

    /// Runs it through `omptgt exec` with these options, in its own folder.
    pub fn exec(&self, options: &[&str]) -> Run {
        let mut command = Command::new("timeout");
        command.arg(PATIENCE).arg(installed("bin/omptgt")).arg("exec").args(options).args(["--", &self.path]);
        Run::of(command.current_dir(&self.folder).env_remove("OMPTGT_LIBDIR"))
    }

    /// Runs it through `omptgt watch` and `omptgt exec`. The report is on stdout, and the program's output on stderr.
    pub fn watch(&self) -> Run {
        let (mut command, omptgt) = (Command::new("timeout"), installed("bin/omptgt"));
        command
            .arg(PATIENCE)
            .arg(&omptgt)
            .args(["watch", "--json", "--"])
            .arg(&omptgt)
            .args(["exec", &self.path]);
        Run::of(command.env_remove("OMPTGT_LIBDIR").env("XDG_CACHE_HOME", self.folder.path()))
    }

    /// Prunes it in place for one target, and returns those that were removed.
    pub fn prune(&self, target: &str) -> serde_json::Value {
        let arguments = ["prune", &self.path, "--target", target, "--in-place", "--json"];
        let report = output(Command::new(installed("bin/omptgt")).args(arguments));
        serde_json::from_str::<serde_json::Value>(&report).unwrap()["files"][0]["removed"].take()
    }

    /// Changes some bytes of the file.
    pub fn patch(&self, old: &str, new: &str) {
        let mut bytes = fs::read(&self.path).unwrap();
        let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
        bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
        fs::write(&self.path, bytes).unwrap();
    }
}

#[derive(Debug)]
pub struct Run {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn passed(self) -> Self {
        assert!(self.code == Some(0) && self.stdout == "ok\n", "{self:#?}");
        self
    }

    #[track_caller]
    pub fn aborted(self) -> Self {
        assert!(matches!(self.code, None | Some(134)), "{self:#?}");
        self
    }

    /// Asserts that these are on stderr, in this order.
    #[track_caller]
    pub fn said(self, phrases: &[&str]) -> Self {
        phrases.iter().fold(self.stderr.as_str(), |rest, phrase| {
            rest.split_once(phrase)
                .unwrap_or_else(|| panic!("`{phrase}` is missing from:\n{}", self.stderr))
                .1
        });
        self
    }
}
