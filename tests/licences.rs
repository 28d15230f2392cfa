//! Everything that is built into our programs and libraries may be shipped under our licence.
#![allow(clippy::unwrap_used)]

use std::process::Command;

use spdx::{Expression, ParseMode};

/// These ask for no more than that their notice is passed on.
const PERMISSIVE: [&str; 9] = [
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "bzip2-1.0.6",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Zlib",
];

fn is_allowed(licence: &str) -> bool {
    // Old crates write `/` for OR.
    Expression::parse_mode(licence, ParseMode::LAX).is_ok_and(|expression| {
        expression.evaluate(|term| term.license.id().is_some_and(|id| PERMISSIVE.contains(&id.name)))
    })
}

#[test]
fn every_dependency_has_a_permissive_licence() {
    let mut tree = Command::new(env!("CARGO"));
    tree.args(["tree", "--locked", "--workspace", "--all-features", "--edges=normal,build", "--prefix=none"]);
    let output = tree.arg("--format={l}|{p}").output().unwrap();
    let listing = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success() && listing.contains("|cudarc "),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let packages = listing.lines().filter_map(|line| line.split_once('|'));
    assert_eq!(packages.filter(|(licence, _)| !is_allowed(licence)).collect::<Vec<_>>(), []);
}

#[test]
fn copyleft_and_missing_licences_are_refused_unless_there_is_a_choice() {
    assert_eq!(["", "GPL-3.0-only", "MIT AND MPL-2.0"].map(is_allowed), [false; 3]);
    assert_eq!(["MIT/GPL-3.0-only", env!("CARGO_PKG_LICENSE")].map(is_allowed), [true; 2]);
}
