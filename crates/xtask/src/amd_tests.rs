//! The tests that need ROCr or the simulator, in each configuration that CI covers.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

/// A run that takes longer has hung.
const SECONDS: &str = "900";

#[derive(clap::Args)]
pub struct Args {
    /// The prefix of ROCr 6.3, with its headers. The system's own ROCr is tested as the old runtime
    #[arg(long, env = "OMPTGT_ROCR", value_name = "PREFIX")]
    rocr: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let sh = Shell::new()?;
    let rocr = std::path::absolute(&args.rocr)?;
    sh.change_dir(crate::project_root());
    let (xtask, cargo) = (std::env::current_exe()?, env!("CARGO"));
    let simulated = |options: &str, tests: &str| {
        let (options, tests) = (options.split_whitespace(), tests.split_whitespace());
        cmd!(sh, "{xtask} amd-sim {options...} -- timeout {SECONDS} {cargo} test --locked {tests...}")
            .env("OMPTGT_ROCR", &rocr)
    };
    let suite = "--test conformance -- --ignored amdgpu::";

    simulated("", "-p hsa-sys -p amd-sim -- --ignored").run()?;
    simulated("", &format!("{suite} simulated::")).run()?;
    simulated("--xnack --seed 2", suite).run()?;
    // Without the copy engines, ROCr copies with kernels of its own.
    simulated("--seed 3", suite).env("HSA_ENABLE_SDMA", "0").run()?;
    simulated("", &format!("{suite} simulated::faults simulated::copies simulated::loader"))
        .env_remove("OMPTGT_ROCR")
        .run()?;
    Ok(())
}
