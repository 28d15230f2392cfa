//! Streams that fail once they have given too much.

use std::cell::Cell;
use std::io::{self, Read};
use std::ops::Deref;
use std::rc::Rc;

use crate::text;

const BEST_RATIO: u64 = 200;
const LEAST_ALLOWANCE: u64 = 512 << 20;

/// Fails, where `Read::take` would pretend that the stream has ended.
pub(super) struct Limited<R, L, E> {
    pub stream: R,
    pub left: L,
    pub excess: E,
}

impl<R: Read, L: Deref<Target = Cell<u64>>, E: Fn() -> io::Error> Read for Limited<R, L, E> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.left.set(self.left.get().checked_sub(count as u64).ok_or_else(&self.excess)?);
        Ok(count)
    }
}

/// The bytes that a stream may still give, of which its stored bytes earn more. This stops one that inflates far more
/// than real files do, long before it would reach `--max-inflate`.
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
        Earning { stored, credit: self.clone() }
    }

    pub fn spending_on<R: Read>(&self, inflated: R) -> impl Read + use<R> {
        let Self { allowance, left } = self.clone();
        let excess = move || {
            let allowance = text::bytes(allowance);
            io::Error::other(format!(
                "the stream inflates to more than the limit of {allowance} plus {BEST_RATIO} times its size; \
                 --max-inflate raises it"
            ))
        };
        Limited { stream: inflated, left, excess }
    }
}

struct Earning<R> {
    stored: R,
    credit: Credit,
}

impl<R: Read> Read for Earning<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stored.read(buffer).inspect(|&count| _ = self.credit.earn(count as u64))
    }
}
