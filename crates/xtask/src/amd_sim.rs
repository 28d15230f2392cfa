//! Runs a command on AMD's runtime, over the simulated GPUs of `crates/amd-sim`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

const ROCR: &str = "libhsa-runtime64.so.1";
const HOW_TO_GET_ROCR: &str = "\
Get it in one of these ways:
  micromamba create -y -p \"$HOME/rocr\" -c conda-forge rocr-runtime=6.3 && export OMPTGT_ROCR=\"$HOME/rocr\"
  apt-get install libhsa-runtime64-1    (Debian 12 has 5.2, which refuses code object v6)";

#[derive(clap::Args)]
pub struct Args {
    /// The prefix in which ROCr is installed [default: the system's]
    #[arg(long, env = "OMPTGT_ROCR", value_name = "PREFIX")]
    rocr: Option<PathBuf>,
    /// Seeds the delays and the order of unordered work; 0 turns both off
    #[arg(long, env = "AMD_SIM_SEED", default_value_t = 1)]
    seed: u64,
    /// Start the GPUs with xnack on
    #[arg(long)]
    xnack: bool,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Becomes the command, so that its exit status and its signals are the caller's to see.
pub fn run(args: &Args) -> Result<()> {
    let (program, arguments) = args.command.split_first().context("no command given")?;
    let mut command = Command::new(program);
    command.args(arguments).env("AMD_SIM_SEED", args.seed.to_string());
    if args.xnack {
        command.env("AMD_SIM_XNACK", "1");
    }
    if let Some(folder) = rocr_folder(args.rocr.as_deref())? {
        command.env("LD_LIBRARY_PATH", prepended(&folder, "LD_LIBRARY_PATH"));
    }
    command.env("LD_PRELOAD", prepended(&build_simulator()?, "LD_PRELOAD"));
    Err(command.exec()).with_context(|| format!("cannot run {}", program.display()))
}

/// The folder that holds ROCr, unless the dynamic loader finds it unaided.
fn rocr_folder(prefix: Option<&Path>) -> Result<Option<PathBuf>> {
    if let Some(prefix) = prefix {
        let folder = std::path::absolute(prefix.join("lib"))?;
        ensure!(folder.join(ROCR).exists(), "{} has no lib/{ROCR}. {HOW_TO_GET_ROCR}", prefix.display());
        return Ok(Some(folder));
    }
    // SAFETY: ROCr's constructors do not touch the driver, and this process uses nothing that they change.
    if unsafe { libloading::Library::new(ROCR) }.is_ok() {
        return Ok(None);
    }
    let rocm = Path::new("/opt/rocm/lib");
    ensure!(rocm.join(ROCR).exists(), "AMD's runtime ROCr ({ROCR}) is not installed. {HOW_TO_GET_ROCR}");
    Ok(Some(rocm.into()))
}

fn build_simulator() -> Result<PathBuf> {
    let sh = Shell::new()?;
    sh.change_dir(crate::project_root());
    let cargo = env!("CARGO");
    let messages =
        cmd!(sh, "{cargo} build --quiet -p amd-sim --message-format=json-render-diagnostics").read()?;
    for message in messages.lines() {
        let message: serde_json::Value = serde_json::from_str(message)?;
        if let Some(library) = message["filenames"][0].as_str().filter(|path| path.ends_with("libamd_sim.so"))
        {
            ensure!(
                !library.contains([' ', ':']),
                "LD_PRELOAD cannot name `{library}`; move the target folder"
            );
            return Ok(library.into());
        }
    }
    bail!("cargo built no libamd_sim.so; the simulator needs Linux")
}

fn prepended(path: &Path, variable: &str) -> OsString {
    let earlier = std::env::var_os(variable).filter(|value| !value.is_empty());
    [path.into()].into_iter().chain(earlier).collect::<Vec<OsString>>().join(":".as_ref())
}
