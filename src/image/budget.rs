//! What one file may cost with all that lies in it. Without this, each level of nesting multiplies the other limits.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::text;

/// Above the best that deflate can do, so that an ordinary zip file of any size passes.
const INFLATED_PER_BYTE: u64 = 1100;
const INFLATED_FOR_ANY_FILE: u64 = 512 << 20;
/// A compressed library of small kernels needs about 20.
const LISTED_PER_BYTE: u64 = 128;
const LISTED_FOR_ANY_FILE: u64 = 128 << 20;
/// What an image, a member or a problem takes in a report, apart from its names.
const RECORD: u64 = 1 << 10;
/// Names are copied into locations, sets and messages.
const COPIES_OF_A_NAME: u64 = 8;

pub(crate) struct Budget {
    pub max_inflate: u64,
    /// The bytes of all members and images.
    pub inflated: Purse,
    /// The memory for the records of members, images, kernels and problems.
    pub listed: Purse,
}

pub(crate) struct Purse {
    what: &'static str,
    base: u64,
    per_byte: u64,
    left: AtomicU64,
}

impl Budget {
    pub fn new(size: u64, max_inflate: u64) -> Self {
        let purse = |what, base: u64, per_byte| Purse { what, base, per_byte, left: base.into() };
        let inflated = (max_inflate / 8).max(INFLATED_FOR_ANY_FILE.min(max_inflate));
        let listed = (max_inflate / 128).max(LISTED_FOR_ANY_FILE);
        let budget = Self {
            max_inflate,
            inflated: purse("the file's contents inflate to", inflated, INFLATED_PER_BYTE),
            listed: purse("listing the file's contents takes", listed, LISTED_PER_BYTE),
        };
        budget.earn(size);
        budget
    }

    /// Counts more bytes on disk as part of the file.
    pub fn earn(&self, size: u64) {
        for purse in [&self.inflated, &self.listed] {
            let earned = size.saturating_mul(purse.per_byte);
            let _ = purse.left.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_add(earned)));
        }
    }

    /// Pays for one record, whose names have this many bytes.
    pub fn list(&self, names: usize) -> Result<(), String> {
        self.listed.drain(RECORD + COPIES_OF_A_NAME * names as u64)
    }
}

impl Purse {
    pub fn left(&self) -> u64 {
        self.left.load(Relaxed)
    }

    /// A refusal leaves what there is, so that one damaged size does not cost the rest of the file.
    pub fn spend(&self, bytes: u64) -> Result<(), String> {
        let spent = self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes));
        spent.map(drop).map_err(|_| self.refusal())
    }

    /// A refusal empties it.
    pub fn drain(&self, bytes: u64) -> Result<(), String> {
        self.spend(bytes).inspect_err(|_| self.left.store(0, Relaxed))
    }

    pub fn check(&self) -> Result<(), String> {
        if self.left() > 0 { Ok(()) } else { Err(self.refusal()) }
    }

    fn refusal(&self) -> String {
        let (what, base, times) = (self.what, text::bytes(self.base), self.per_byte);
        format!("{what} more than the limit of {base} plus {times} times its size; --max-inflate raises it")
    }
}
