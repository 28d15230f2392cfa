//! The types that instructions give to register contents.

use half::f16;

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Type {
    pub bits: u32,
    pub class: Class,
}

impl Type {
    pub const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    pub fn float_bits(self, value: f64) -> u64 {
        match self.bits {
            16 => f16::from_f64(value).to_raw(),
            32 => (value as f32).to_raw(),
            _ => value.to_raw(),
        }
    }

    pub fn float_value(self, raw: u64) -> f64 {
        match self.bits {
            16 => f16::from_raw(raw).into(),
            32 => f32::from_raw(raw).into(),
            _ => f64::from_raw(raw),
        }
    }
}

pub trait Value: Copy + PartialOrd {
    const TYPE: Type;
    /// Takes the low bits.
    fn from_raw(raw: u64) -> Self;
    /// Fills the high bits with zeros.
    fn to_raw(self) -> u64;
}

macro_rules! integers {
    ($($type:ty, $unsigned:ty, $class:ident;)*) => {$(
        impl Value for $type {
            const TYPE: Type = Type { bits: <$type>::BITS, class: Class::$class };
            fn from_raw(raw: u64) -> Self {
                raw as Self
            }
            fn to_raw(self) -> u64 {
                (self as $unsigned).into()
            }
        }
    )*};
}
integers! {
    u16, u16, Unsigned; u32, u32, Unsigned; u64, u64, Unsigned;
    i16, u16, Signed; i32, u32, Signed; i64, u64, Signed;
}

macro_rules! floats {
    ($($type:ty, $unsigned:ty;)*) => {$(
        impl Value for $type {
            const TYPE: Type = Type { bits: <$unsigned>::BITS, class: Class::Float };
            fn from_raw(raw: u64) -> Self {
                Self::from_bits(raw as $unsigned)
            }
            fn to_raw(self) -> u64 {
                self.to_bits().into()
            }
        }
    )*};
}
floats! { f16, u16; f32, u32; f64, u64; }

/// `width` bits of `raw` from `offset` on, with the last of them repeated above if `signed`.
pub fn field(raw: u64, offset: u32, width: u32, signed: bool) -> u64 {
    let unused = 64 - width.min(64);
    match (width, signed) {
        (0, _) => 0,
        (_, true) => ((raw as i64 >> offset) << unused >> unused) as u64,
        (_, false) => (raw >> offset) << unused >> unused,
    }
}

/// The result of the find-bit instructions: `count`, or -1 if the search ran through all `bits`.
pub fn found(count: u32, bits: u32) -> u32 {
    if count == bits { u32::MAX } else { count }
}
