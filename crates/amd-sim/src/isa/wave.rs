//! A wave's registers, and the operand codes that name them.

use std::ops::Range;

use super::opcodes::LITERAL;
use super::value::{Class, Type, Value};
use crate::kfd::{LDS_APERTURE, SCRATCH_APERTURE};
use crate::{join, stop};

pub const LANES: usize = 64;

pub const FLAT_SCRATCH: u32 = 102;
pub const VCC: u32 = 106;
pub const M0: u32 = 124;
pub const EXEC: u32 = 126;
/// The operand code of the constant zero.
pub const ZERO: u32 = 128;
/// The operand code of `v0`.
pub const FIRST_VECTOR: u32 = 256;
/// Where `a0` lies in [`Wave::vectors`].
pub const FIRST_ACCUMULATOR: u32 = 256;

/// Vector and accumulator registers, with room for a wide operand that starts at the last one.
type Vectors = [[u32; LANES]; 520];

/// Registers of waves that have ended. As on hardware, a new wave finds stale values in them.
#[derive(Default)]
pub struct RegisterPool(Vec<Box<Vectors>>);

impl RegisterPool {
    pub fn reclaim(&mut self, wave: Wave) {
        self.0.push(wave.vectors);
    }
}

pub struct Wave {
    pub(super) pc: u64,
    pub(super) scalars: [u32; 144],
    pub(super) scc: bool,
    pub(super) mode: u32,
    /// Whether M0 is added to the numbers of vector registers.
    pub(super) indexing: bool,
    pub(super) vectors: Box<Vectors>,
    pub(super) stack: Range<u64>,
}

impl Wave {
    /// A wave with one active lane for each value of `v0`.
    pub fn new(
        pool: &mut RegisterPool,
        pc: u64,
        scalars: impl Iterator<Item = u32>,
        v0: impl Iterator<Item = u32>,
        stack: Range<u64>,
    ) -> Self {
        const STALE: u32 = 0xdead_c0de;
        let vectors = pool.0.pop().unwrap_or_else(|| Box::new([[STALE; LANES]; _]));
        let mut wave = Self { pc, scalars: [STALE; _], scc: false, mode: 0, indexing: false, vectors, stack };
        wave.scalars.iter_mut().zip(scalars).for_each(|(register, value)| *register = value);
        let active = wave.vectors[0].iter_mut().zip(v0).map(|(lane, value)| *lane = value).count();
        wave.set_scalar(EXEC, u64::MAX.unbounded_shr((LANES - active) as u32));
        wave
    }

    pub(super) fn pair(&self, register: u32) -> u64 {
        join(self.scalars[register as usize], self.scalars[register as usize + 1])
    }

    pub(super) fn exec(&self) -> u64 {
        self.pair(EXEC)
    }

    pub(super) fn set_scalar<T: Value>(&mut self, register: u32, value: T) {
        self.scalars[register as usize] = value.to_raw() as u32;
        if T::TYPE.bits == 64 {
            self.scalars[register as usize + 1] = (value.to_raw() >> 32) as u32;
        }
    }

    pub(super) fn scalar<T: Value>(&self, code: u32, literal: u32) -> T {
        T::from_raw(self.raw_scalar(code, literal, T::TYPE))
    }

    /// A scalar register or a constant. The bits above those of `wanted` are left for the caller to drop.
    pub(super) fn raw_scalar(&self, code: u32, literal: u32, wanted: Type) -> u64 {
        /// The last is 1/(2 pi) as the hardware rounds it.
        const FLOATS: [f64; 9] =
            [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, f64::from_bits(0x3fc4_5f30_6dc9_c882)];
        match code {
            ..ZERO => self.pair(code),
            ZERO..=192 => (code - ZERO).into(),
            193..=208 => (192 - i64::from(code)) as u64,
            235 => LDS_APERTURE,
            236 => LDS_APERTURE | u64::from(u32::MAX),
            237 => SCRATCH_APERTURE,
            238 => SCRATCH_APERTURE | u64::from(u32::MAX),
            240..=248 => {
                let is_short_integer = wanted.bits == 16 && wanted.class != Class::Float;
                (if is_short_integer { f32::TYPE } else { wanted }).float_bits(FLOATS[code as usize - 240])
            }
            251 => (self.pair(VCC) == 0).into(),
            252 => (self.exec() == 0).into(),
            253 => self.scc.into(),
            LITERAL if wanted == f64::TYPE => u64::from(literal) << 32,
            LITERAL if wanted == i64::TYPE => literal as i32 as u64,
            LITERAL => literal.into(),
            _ => stop(format_args!("unknown operand {code} before {:#x}", self.pc)),
        }
    }

    /// One lane of a vector register, or of two if `bytes` is 8.
    pub(super) fn lane(&self, register: u32, lane: usize, bytes: u32) -> u64 {
        let word = |index: u32| self.vectors[index as usize][lane];
        join(word(register), if bytes == 8 { word(register + 1) } else { 0 })
    }

    pub(super) fn set_lane(&mut self, register: u32, lane: usize, bytes: u32, value: u64) {
        self.vectors[register as usize][lane] = value as u32;
        if bytes == 8 {
            self.vectors[register as usize + 1][lane] = (value >> 32) as u32;
        }
    }
}

/// The lanes whose bits are set.
pub fn lanes(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}
