//! Reports the files that could not be read.

use super::failure::Exit;
use super::output::Output;
use crate::analysis::inventory::{FileRecord, Status};
use crate::image::Problem;
use crate::text::printable;

pub fn report<'a>(files: impl IntoIterator<Item = &'a FileRecord>, out: &mut Output) -> Exit {
    let mut exit = Exit::Success;
    for file in files.into_iter().filter(|file| !file.problems.is_empty()) {
        let path = printable(&file.path);
        let line = |problem: &Problem| match file.status {
            Status::Unreadable => format!("{path}: {}", printable(&problem.message)),
            _ => format!("{path} is damaged: {problem}"),
        };
        first_few(file.problems.iter().map(line)).for_each(|line| out.error(line));
        exit = Exit::BadInput;
    }
    exit
}

/// The first lines, and one that counts the rest.
pub fn first_few(lines: impl ExactSizeIterator<Item = String>) -> impl Iterator<Item = String> {
    const MOST: usize = 10;
    let more = lines.len().saturating_sub(MOST);
    lines.take(MOST).chain((more > 0).then(|| format!("and {more} more; --json lists them all")))
}
