//! Maintenance tasks that need software beyond Rust.

mod fixtures;

use std::path::Path;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the committed compiler outputs from their sources
    Fixtures(fixtures::Args),
}

/// The root of the checkout.
fn project_root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Fixtures(args) => fixtures::build(&args),
    }
}
