//! Maintenance tasks that need software beyond Rust.

mod amd_sim;
mod amd_tests;
mod fixtures;

use std::path::Path;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run a command on two simulated AMD GPUs
    AmdSim(amd_sim::Args),
    /// Run every test that needs ROCr or the simulated AMD GPUs
    AmdTests(amd_tests::Args),
    /// Rebuild the committed compiler outputs from their sources
    Fixtures(fixtures::Args),
}

/// The root of the checkout.
fn project_root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::AmdSim(args) => amd_sim::run(&args),
        Task::AmdTests(args) => amd_tests::run(&args),
        Task::Fixtures(args) => fixtures::build(&args),
    }
}
