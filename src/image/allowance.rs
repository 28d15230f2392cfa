//! Tables can point at the same bytes again and again, and so make a small file cost time and memory without end.

use std::cell::Cell;

use super::problem::{Problem, Result};

/// Real files share names and sections, and nest containers, well within this.
const TIMES_THE_SIZE: u64 = 16;
const FOR_ANY_FILE: u64 = 1 << 20;

/// The bytes that the tables of one file may still refer to; `None` once they have asked for more.
#[derive(Debug)]
pub(super) struct Allowance(Cell<Option<u64>>);

impl Allowance {
    pub fn for_size(size: u64) -> Self {
        Self(Cell::new(Some(size.saturating_mul(TIMES_THE_SIZE).saturating_add(FOR_ANY_FILE))))
    }

    /// For what each of countless tiny images could ask for.
    pub fn in_proportion_to(size: u64) -> Self {
        Self(Cell::new(Some(size.saturating_mul(TIMES_THE_SIZE))))
    }

    pub fn left(&self) -> u64 {
        self.0.get().unwrap_or(0)
    }

    /// After one refusal, all later requests are refused too.
    pub fn grants(&self, bytes: u64) -> bool {
        self.0.set(self.0.get().and_then(|left| left.checked_sub(bytes)));
        self.is_left()
    }

    pub fn is_left(&self) -> bool {
        self.0.get().is_some()
    }

    /// As [`Self::grants`], with a problem at `offset` for a refusal.
    pub fn spend(&self, bytes: u64, offset: u64) -> Result<()> {
        if self.grants(bytes) {
            return Ok(());
        }
        let limit = format!("the limit of {TIMES_THE_SIZE} times its size");
        Err(Problem::new(offset, format!("its parts overlap, and add up to more than {limit}")))
    }

    /// Fails if a request was ever refused.
    pub fn check(&self, offset: u64) -> Result<()> {
        self.spend(0, offset)
    }
}
