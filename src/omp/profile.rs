//! The report of `exec --profile`: time by region, copies by variable, and copies that changed nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::host_memory;
use super::job::{Bytes, Construct, Operation};
use crate::plugins::Address;
use crate::runtime::Kernel;
use crate::text::{self, printable};

const MOST_ROWS: usize = 20;
/// Smaller copies are mostly counters and sums, which have to be sent each time.
const SMALLEST_WASTE: usize = 1 << 10;

#[derive(Default, Clone, Copy)]
struct Total {
    count: usize,
    bytes: u64,
    time: Duration,
}

impl Total {
    fn add(&mut self, bytes: usize, time: Duration) {
        *self = Self { count: self.count + 1, bytes: self.bytes + bytes as u64, time: self.time + time };
    }
}

#[derive(Default)]
struct Region {
    calls: usize,
    kernels: Duration,
    allocations: Duration,
    copies: Total,
}

/// To the device, then from it.
#[derive(Default)]
struct Variable {
    copies: [Total; 2],
    unchanged: [Total; 2],
}

#[derive(Default)]
struct Totals {
    rows: BTreeMap<String, usize>,
    regions: Vec<Region>,
    variables: BTreeMap<String, Variable>,
    /// A hash of what last crossed for each device, host address and size, and which way.
    contents: HashMap<(i32, Address, usize), (u64, usize)>,
}

#[derive(Default)]
pub(super) struct Profile(Mutex<Totals>);

impl Profile {
    /// Counts one call of a construct or routine, and gives its row.
    pub fn enter(&self, construct: Option<Construct>, kernel: Option<&Kernel>) -> usize {
        let name = construct.map_or_else(
            || "omp_target_* routines".into(),
            |Construct { directive, place, .. }| {
                let place = place.place().or_else(|| Some(printable(&kernel?.info().demangled).into()));
                place.map_or_else(
                    || directive.name().into(),
                    |place| format!("{} at {place}", directive.name()),
                )
            },
        );
        let Totals { rows, regions, .. } = &mut *self.0.lock();
        let row = *rows.entry(name).or_insert(regions.len());
        regions.resize_with(rows.len(), Region::default);
        regions[row].calls += 1;
        row
    }

    /// Adds an operation that has completed.
    pub fn record(&self, row: usize, device: i32, operation: &Operation, time: Duration) {
        match operation {
            Operation::Send(bytes) => self.record_variable(device, bytes, 0, time),
            Operation::Receive(bytes) => self.record_variable(device, bytes, 1, time),
            _ => {}
        }
        let region = &mut self.0.lock().regions[row];
        match operation {
            Operation::Launch { .. } => region.kernels += time,
            Operation::Send(bytes)
            | Operation::Receive(bytes)
            | Operation::Patch(bytes)
            | Operation::Forward { bytes, .. } => {
                region.copies.add(bytes.len, time);
            }
            _ => region.allocations += time,
        }
    }

    fn record_variable(&self, device: i32, bytes: &Bytes, way: usize, time: Duration) {
        let &Bytes { host, len, .. } = bytes;
        let hash = (len >= SMALLEST_WASTE).then(|| host_memory::with_bytes(host..host + len as u64, xxh3_64));
        let name = bytes
            .variable()
            .map_or_else(|| format!("{} at {host:#x}", text::bytes(len as u64)), |name| format!("`{name}`"));
        let Totals { variables, contents, .. } = &mut *self.0.lock();
        let variable = variables.entry(name).or_default();
        variable.copies[way].add(len, time);
        let last = hash.and_then(|hash| contents.insert((device, host, len), (hash, way)));
        // The host may have overwritten what it received before, so only a round trip shows a receive as waste.
        if last.is_some_and(|(last, last_way)| Some(last) == hash && (way == 0 || last_way == 0)) {
            variable.unchanged[way].add(len, time);
        }
    }
}

fn milliseconds(time: Duration) -> String {
    format!("{:.3} ms", time.as_secs_f64() * 1e3)
}

/// Writes the rows that took longest. The name comes last, as it can be of any length.
fn table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    header: [&str; N],
    mut rows: Vec<(Duration, [String; N])>,
) -> fmt::Result {
    rows.sort_by_key(|&(time, _)| Reverse(time));
    let shown = rows.iter().take(MOST_ROWS).map(|(_, cells)| cells.each_ref().map(String::as_str));
    let lines: Vec<_> = [header].into_iter().chain(shown).collect();
    let width = |column: usize| lines.iter().map(|cells| cells[column].len()).max().unwrap_or(0);
    for cells in &lines {
        (0..N - 1).try_for_each(|column| write!(f, "{:>1$}  ", cells[column], width(column)))?;
        writeln!(f, "{}", cells[N - 1])?;
    }
    match rows.len().saturating_sub(MOST_ROWS) {
        0 => writeln!(f),
        more => writeln!(f, "and {more} more\n"),
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let totals = self.0.lock();
        if totals.regions.is_empty() {
            return f.write_str("profile: nothing ran on a device");
        }
        writeln!(f, "profile")?;
        let region = |(name, &row): (&String, &usize)| {
            let Region { calls, kernels, allocations, copies } = totals.regions[row];
            let [kernel, copying, allocating] = [kernels, copies.time, allocations].map(milliseconds);
            (
                kernels + copies.time + allocations,
                [calls.to_string(), kernel, copying, text::bytes(copies.bytes), allocating, name.clone()],
            )
        };
        table(
            f,
            ["CALLS", "KERNEL", "COPYING", "COPIED", "ALLOCATING", "REGION"],
            totals.rows.iter().map(region).collect(),
        )?;
        let variable = |(name, Variable { copies: [to, from], .. }): (&String, &Variable)| {
            let ([sent, received], time) = ([to.bytes, from.bytes].map(text::bytes), to.time + from.time);
            (
                time,
                [
                    to.count.to_string(),
                    sent,
                    from.count.to_string(),
                    received,
                    milliseconds(time),
                    name.clone(),
                ],
            )
        };
        table(
            f,
            ["SENDS", "SENT", "RECEIVES", "RECEIVED", "TIME", "VARIABLE"],
            totals.variables.iter().map(variable).collect(),
        )?;

        let each_way =
            totals.variables.iter().flat_map(|(name, variable)| [0, 1].map(|way| (name, way, variable)));
        let mut waste: Vec<_> =
            each_way.filter(|(_, way, variable)| variable.unchanged[*way].count > 0).collect();
        waste.sort_by_key(|(_, way, variable)| Reverse(variable.unchanged[*way].time));
        for &(name, way, variable) in waste.iter().take(MOST_ROWS) {
            let (Total { count, bytes, time }, all) = (variable.unchanged[way], variable.copies[way].count);
            let (what, cure) = [
                (
                    "was sent unchanged",
                    "unless kernels overwrite it, send it once with `target data`,\n  and drop any `target update`, `always` or `firstprivate` of it",
                ),
                ("came back unchanged", "if kernels only read it, map it with `to`"),
            ][way];
            writeln!(
                f,
                "waste: {name} {what} {count} of {all} times ({}, {});\n  {cure}",
                text::bytes(bytes),
                milliseconds(time)
            )?;
        }
        if waste.is_empty() { writeln!(f, "no array was copied again unchanged") } else { Ok(()) }
    }
}
