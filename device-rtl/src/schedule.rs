//! The arithmetic of schedules. clang numbers the iterations of every loop from 0 in steps of 1, and their count
//! fits the loop's type.

/// Iterations from `first` to `last`, inclusive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub first: u64,
    pub last: u64,
}

/// One of the four types that clang counts iterations in.
pub trait Index: Copy + Ord {
    const MAX: u64;
    fn widen(self) -> u64;
    fn narrow(value: u64) -> Self;

    /// A chunk size, which has the signed type of the same width.
    fn size(self) -> u64 {
        self.max(Self::narrow(1)).widen()
    }
}

macro_rules! index {
    ($($type:ty as $unsigned:ty),*) => {$(
        impl Index for $type {
            const MAX: u64 = <$type>::MAX as u64;

            fn widen(self) -> u64 {
                self as $unsigned as u64
            }

            fn narrow(value: u64) -> Self {
                value as $type
            }
        }
    )*};
}
index!(i32 as u32, u32 as u32, i64 as u64, u64 as u64);

/// A member's first chunk, and the step from there to each further one.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub chunk: Span,
    pub stride: u64,
    pub has_last: bool,
}

impl Span {
    pub fn of<T: Index>(first: T, last: T) -> Option<Self> {
        (first <= last).then(|| Self { first: first.widen(), last: last.widen() })
    }

    pub fn len(self) -> u64 {
        self.last - self.first + 1
    }

    /// Up to `len` iterations from `offset` on.
    pub fn part(self, offset: u64, len: u64) -> Option<Self> {
        (offset < self.len() && len > 0).then(|| {
            let first = self.first + offset;
            Self { first, last: first + (len - 1).min(self.last - first) }
        })
    }

    pub fn chunk(self, index: u64, size: u64) -> Option<Self> {
        self.part(index.saturating_mul(size), size)
    }

    /// One of `count` parts that differ in length by at most 1.
    pub fn block(self, index: u64, count: u64) -> Option<Self> {
        // `distribute` mostly gets a team for each iteration, and a GPU divides in software.
        if self.len() <= count {
            return self.part(index, 1);
        }
        let (len, longer) = (self.len() / count, self.len() % count);
        if index < count {
            self.part(index * len + index.min(longer), len + u64::from(index < longer))
        } else {
            None
        }
    }

    /// A step never goes further than just past the end, so that a member with one chunk cannot overflow.
    fn share(self, chunk: Option<Self>, stride: u64, has_last: bool) -> Share {
        let chunk = chunk.unwrap_or(Self { first: self.last + 1, last: self.last });
        Share { chunk, stride: stride.min(self.last + 1 - chunk.first), has_last }
    }

    pub fn block_share(self, member: u64, members: u64) -> Share {
        let block = self.block(member, members);
        self.share(block, u64::MAX, block.is_some_and(|block| block.last == self.last))
    }

    /// Whether a member would step past `max` after its last chunk, as clang's loop does before it tests.
    pub fn overflows(self, size: u64, members: u64, max: u64) -> bool {
        let stride = size.saturating_mul(members);
        may_overflow(size, max) && stride < self.len() && stride.saturating_add(size) > max - self.last
    }

    pub fn round_robin_share(self, size: u64, member: u64, members: u64, max: u64) -> Share {
        let has_last = (self.len() - 1) / size % members == member;
        let stride = size.saturating_mul(members);
        let share = self.share(self.chunk(member, size), stride, has_last);
        if may_overflow(size, max) { share } else { Share { stride, ..share } }
    }
}

/// Small chunks would take centuries to get to the end of 64 bits. Knowing that saves kernels several registers.
fn may_overflow(size: u64, max: u64) -> bool {
    max <= u32::MAX.into() || size > 1 << 16
}

/// How much of `remaining` a guided loop hands out next.
pub fn guided_size(remaining: u64, least: u64, members: u64) -> u64 {
    (remaining / (2 * members)).max(least).min(remaining)
}
