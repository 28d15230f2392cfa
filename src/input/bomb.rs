//! Stops a stream that inflates far more than real files do, long before it would reach `--max-inflate`.

use std::cell::Cell;
use std::io::{self, Read};
use std::rc::Rc;

use crate::text;

const BEST_RATIO: u64 = 200;
const LEAST_ALLOWANCE: u64 = 512 << 20;

/// The bytes that a stream may still give. Its stored bytes earn more.
#[derive(Clone)]
pub(super) struct Credit {
    allowance: u64,
    left: Rc<Cell<u64>>,
}

impl Credit {
    pub fn new(max_inflate: u64) -> Self {
        let allowance = LEAST_ALLOWANCE.max(max_inflate / 32);
        Self { allowance, left: Rc::new(allowance.into()) }
    }

    pub fn earn(&self, stored: u64) -> &Self {
        self.left.set(self.left.get().saturating_add(stored.saturating_mul(BEST_RATIO)));
        self
    }

    pub fn earning_from<R: Read>(&self, stored: R) -> impl Read + use<R> {
        let credit = self.clone();
        Watched(stored, move |count| {
            credit.earn(count);
            Ok(())
        })
    }

    pub fn spending_on<R: Read>(&self, inflated: R) -> impl Read + use<R> {
        let Self { allowance, left } = self.clone();
        Watched(inflated, move |count| {
            let excess = || {
                let allowance = text::bytes(allowance);
                io::Error::other(format!(
                    "the stream inflates to more than the limit of {allowance} plus {BEST_RATIO} times its size; \
                     --max-inflate raises it"
                ))
            };
            left.get().checked_sub(count).map(|rest| left.set(rest)).ok_or_else(excess)
        })
    }
}

/// Tells a function how much each read gave.
struct Watched<R, F>(R, F);

impl<R: Read, F: Fn(u64) -> io::Result<()>> Read for Watched<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1(count as u64).map(|()| count)
    }
}
