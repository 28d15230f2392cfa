//! `omptgt devices`.

use super::failure::{Exit, Outcome};
use super::output::{Output, or_dash, say};
use super::table::{Table, cells};
use crate::analysis::snapshot::Snapshot;
use crate::compat::drivers;
use crate::runtime::{Options, Runtime};
use crate::text::{self, printable};

pub fn run(out: &mut Output) -> Outcome {
    let snapshot = Snapshot::take(&Runtime::new(Options::from_env()?));
    if out.wants_json() {
        // One line, so that many ranks can share a file even where `mpirun` gives each a terminal.
        out.width = None;
        out.json(&snapshot);
        return Ok(Exit::Success);
    }
    let mut table = Table::new([">#", "ID", "NAME", "TARGET", ">MEMORY", "DRIVER"]);
    for device in &snapshot.devices {
        let info = &device.info;
        let real = info
            .real_target
            .as_ref()
            .filter(|&real| *real != info.target)
            .map(|real| format!(" (really {real})"));
        let driver = info.driver.map(|version| drivers::name(&info.target, version));
        let target = format!("{}{}", info.target, real.unwrap_or_default());
        table.row(cells![
            device.index,
            info.id,
            info.name,
            target,
            or_dash(info.memory.map(text::bytes)),
            or_dash(driver)
        ]);
    }
    table.print(out, 0);
    for plugin in &snapshot.unavailable {
        out.paragraph(&format!("{}: ", plugin.plugin), &format!("unavailable ({})", plugin.reason));
    }
    for (name, value) in &snapshot.env {
        say!(out, "set: {}={}", printable(name), printable(value));
    }
    Ok(Exit::Success)
}
