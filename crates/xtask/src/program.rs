//! The `omptgt` program that a task measures.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

#[derive(clap::Args)]
pub struct Program {
    /// Use this build of omptgt [default: make a release build]
    #[arg(long, value_name = "FILE")]
    omptgt: Option<PathBuf>,
}

impl Program {
    pub fn path(&self, sh: &Shell) -> Result<PathBuf> {
        if let Some(path) = &self.omptgt {
            return Ok(path.canonicalize()?);
        }
        let _root = sh.push_dir(crate::project_root());
        let messages =
            cmd!(sh, "cargo build --release --bin omptgt --message-format json-render-diagnostics").read()?;
        let executable = |line: &str| {
            Some(serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str()?.into())
        };
        messages.lines().rev().find_map(executable).ok_or_else(|| anyhow::anyhow!("cargo built no program"))
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
