//! Runs `omptgt bench` turn about with `benches/cuda_floor.cu`, which does the least that the driver allows.

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::program::{Program, median};

const FLOOR: &str = include_str!("../../../benches/cuda_floor.cu");

#[derive(clap::Args)]
pub struct Args {
    /// Runs of each side, of which the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    #[command(flatten)]
    program: Program,
}

/// Our result, the start of the floor's line and the place of the number in it, and the least ratio of speeds.
const ROWS: [(&str, &str, usize, Option<f64>); 7] = [
    ("h2d-pinned", "262144 KiB", 0, Some(0.97)),
    ("d2h-pinned", "262144 KiB", 1, Some(0.97)),
    ("h2d-staged", "262144 KiB", 2, Some(4.0)),
    ("d2h-staged", "262144 KiB", 3, Some(2.0)),
    ("d2d", "262144 KiB", 4, None),
    ("launch-wait", "launch + sync", 0, Some(1.0 / 1.1)),
    ("launch-queued", "launch, queued", 0, None),
];

/// GB/s for a copy, and microseconds for a launch.
fn ours(results: &[Value], name: &str) -> Option<f64> {
    let result = results
        .iter()
        .flat_map(|document| document["results"].as_array())
        .flatten()
        .find(|result| result["name"] == name)?;
    let nanoseconds = result["median_ns"].as_f64()?;
    Some(result["bytes"].as_f64().map_or(nanoseconds / 1e3, |bytes| bytes / nanoseconds))
}

fn floor(output: &str, start: &str, place: usize) -> Option<f64> {
    output
        .lines()
        .find_map(|line| line.trim().strip_prefix(start))?
        .split_whitespace()
        .nth(place)?
        .parse()
        .ok()
}

pub fn run(args: &Args) -> Result<()> {
    let sh = Shell::new()?;
    let omptgt = args.program.path(&sh)?;
    let folder = sh.create_temp_dir()?;
    sh.change_dir(folder.path());
    sh.write_file("floor.cu", FLOOR)?;
    cmd!(sh, "nvcc -O3 -arch=native floor.cu -lcuda -o floor").run()?;

    let mut turns = Vec::new();
    for _ in 0..args.runs {
        let copy = cmd!(sh, "{omptgt} bench copy -d cuda --sizes 256M --json").read()?;
        let launch = cmd!(sh, "{omptgt} bench launch -d cuda --json").read()?;
        let floor = folder.path().join("floor");
        turns.push((
            [serde_json::from_str::<Value>(&copy)?, serde_json::from_str(&launch)?],
            cmd!(sh, "{floor}").read()?,
        ));
    }
    println!(
        "{}\n\n| Case | omptgt | Driver | Ratio of speeds | Target |\n|---|---|---|---|---|",
        turns[0].0[0]["device"]
    );
    for (name, start, place, target) in ROWS {
        let pairs =
            turns.iter().map(|(results, output)| ours(results, name).zip(floor(output, start, place)));
        let (ours, floors): (Vec<_>, Vec<_>) =
            pairs.collect::<Option<_>>().with_context(|| format!("no figure for {name}"))?;
        let (ours, floor) = (median(ours), median(floors));
        let (unit, ratio) =
            if name.starts_with("launch") { ("us", floor / ours) } else { ("GB/s", ours / floor) };
        let outcome =
            target.map(|target| format!("{target:.2}: {}", if ratio >= target { "met" } else { "missed" }));
        println!(
            "| `{name}` | {ours:.1} {unit} | {floor:.1} {unit} | {ratio:.2} | {} |",
            outcome.unwrap_or_default()
        );
    }
    Ok(())
}
