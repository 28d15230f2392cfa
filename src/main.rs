//! The `omptgt` program.
fn main() {}
