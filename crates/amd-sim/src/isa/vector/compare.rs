//! Vector comparisons.

use std::cmp::Ordering;
use std::num::FpCategory;

use half::f16;

use super::super::value::{Class, Value};
use super::super::wave::{EXEC, Wave};
use super::decode::Instruction;

pub fn semantics(name: &str) -> Option<fn(&mut Wave, &Instruction)> {
    macro_rules! by_type {
        ($function:ident, $wanted:expr, $writes_exec:expr, $($T:ident)*) => {
            match ($wanted, $writes_exec) {
                $(
                    (stringify!($T), false) => Some($function::<$T>),
                    (stringify!($T), true) => Some(|wave, it| {
                        $function::<$T>(wave, it);
                        wave.set_scalar(EXEC, wave.pair(it.mask_destination));
                    }),
                )*
                _ => None,
            }
        };
    }
    match name.split('_').collect::<Vec<_>>()[..] {
        ["v", form @ ("cmp" | "cmpx"), "class", kind] => {
            by_type!(classify, kind, form == "cmpx", f16 f32 f64)
        }
        ["v", form @ ("cmp" | "cmpx"), _, kind] => {
            by_type!(compare, kind, form == "cmpx", f16 f32 f64 i16 u16 i32 u32 i64 u64)
        }
        _ => None,
    }
}

/// The opcode's low bits list the outcomes that count: less, equal, greater and, for floats, unordered.
fn compare<T: Value>(wave: &mut Wave, it: &Instruction) {
    let accepted = it.number & if T::TYPE.class == Class::Float { 0xf } else { 0x7 };
    let (a, b) = (it.source(wave, 0, T::TYPE), it.source(wave, 1, T::TYPE));
    it.store_mask(wave, |lane| {
        let outcome = match T::from_raw(a[lane]).partial_cmp(&T::from_raw(b[lane])) {
            Some(Ordering::Less) => 1,
            Some(Ordering::Equal) => 2,
            Some(Ordering::Greater) => 4,
            None => 8,
        };
        accepted & outcome != 0
    });
}

/// The second source has a bit for signalling NaN, quiet NaN, and then each class from -inf to +inf.
fn classify<T: Value>(wave: &mut Wave, it: &Instruction) {
    let (values, accepted) = (it.source(wave, 0, T::TYPE), it.source(wave, 1, u32::TYPE));
    it.store_mask(wave, |lane| {
        let raw = values[lane];
        let (category, quiet_bit) = match T::TYPE.bits {
            16 => (f16::from_raw(raw).classify(), 9),
            32 => (f32::from_raw(raw).classify(), 22),
            _ => (f64::from_raw(raw).classify(), 51),
        };
        let signed =
            |from_zero: u64| if raw >> (T::TYPE.bits - 1) & 1 == 1 { 5 - from_zero } else { 6 + from_zero };
        let class = match category {
            FpCategory::Nan => raw >> quiet_bit & 1,
            FpCategory::Zero => signed(0),
            FpCategory::Subnormal => signed(1),
            FpCategory::Normal => signed(2),
            FpCategory::Infinite => signed(3),
        };
        accepted[lane] >> class & 1 == 1
    });
}
