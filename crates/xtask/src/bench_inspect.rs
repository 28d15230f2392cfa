//! Times `info`, `check` and `extract` on one large library, turn about with cuobjdump.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use crate::program::{Program, median};

#[derive(clap::Args)]
pub struct Args {
    /// The library; the targets are set for libcublasLt.so.12 of nvidia-cublas-cu12 12.9.3.13
    library: PathBuf,
    /// The peer
    #[arg(long, default_value = "cuobjdump")]
    cuobjdump: PathBuf,
    /// Timed runs of each command, after one that warms the cache
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    #[command(flatten)]
    program: Program,
}

/// Our arguments, the peer's, how many times faster we mean to be, and in how many megabytes.
const JOBS: [(&str, &str, f64, f64); 4] = [
    ("info", "-lelf", 20.0, 64.0),
    ("check --target sm_90", "-lelf", 10.0, 64.0),
    ("info --kernels", "-res-usage", 3.0, 256.0),
    ("extract -o out", "-xelf all", 2.0, 256.0),
];

/// Wall seconds and peak megabytes, in an empty folder under `TMPDIR`.
fn measure(program: &OsStr, arguments: &str, library: &Path) -> Result<(f64, f64)> {
    let folder = tempfile::tempdir()?;
    let mut command = Command::new("time");
    command.args(["-f", "%M", "-o", "peak"]).arg(program).args(arguments.split(' ')).arg(library);
    command.current_dir(folder.path()).stdout(Stdio::null());
    let start = Instant::now();
    let status = command.status().context("cannot run GNU time")?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(status.success(), "{} {arguments} failed with {status}", program.display());
    Ok((seconds, std::fs::read_to_string(folder.path().join("peak"))?.trim().parse::<f64>()? * 1024.0 / 1e6))
}

pub fn run(args: &Args) -> Result<()> {
    let (omptgt, library) = (args.program.path(&Shell::new()?)?, args.library.canonicalize()?);
    println!(
        "| omptgt | Time | Peak | cuobjdump | Time | Peak | Ratio | Target |\n|---|---|---|---|---|---|---|---|"
    );
    for (ours, theirs, ratio, megabytes) in JOBS {
        let turn = |_| {
            Ok([
                measure(omptgt.as_os_str(), ours, &library)?,
                measure(args.cuobjdump.as_os_str(), theirs, &library)?,
            ])
        };
        let turns = (0..=args.runs).map(turn).collect::<Result<Vec<_>>>()?;
        let [(time, peak), (peer_time, peer_peak)] = [0, 1].map(|side| {
            let (times, peaks): (Vec<_>, Vec<_>) = turns[1..].iter().map(|turn| turn[side]).unzip();
            (median(times), peaks.into_iter().fold(0.0, f64::max))
        });
        let outcome = if peer_time / time >= ratio && peak < megabytes { "met" } else { "missed" };
        println!(
            "| `{ours}` | {time:.3} s | {peak:.0} MB | `{theirs}` | {peer_time:.2} s | {peer_peak:.0} MB | {:.1} | {ratio} in {megabytes} MB: {outcome} |",
            peer_time / time
        );
    }
    Ok(())
}
