//! Vector floating-point instructions and conversions.

use std::f64::consts::TAU;

use half::f16;

use super::super::value::Value;
use super::operands::Output;
use super::{Evaluate, lanewise};

/// Most operations are written once, on `f64`. Rounding its sum, product, quotient or square root to a
/// narrower type gives the same as computing in that type.
trait Float: Value + Into<f64> {
    fn round(value: f64) -> Self;
    fn fused(self, b: Self, c: Self) -> Self;
}

impl Float for f16 {
    fn round(value: f64) -> Self {
        Self::from_f32(round_to_odd(value))
    }
    fn fused(self, b: Self, c: Self) -> Self {
        Self::round(f64::from(self).mul_add(b.into(), c.into()))
    }
}

impl Float for f32 {
    fn round(value: f64) -> Self {
        value as Self
    }
    fn fused(self, b: Self, c: Self) -> Self {
        self.mul_add(b, c)
    }
}

impl Float for f64 {
    fn round(value: f64) -> Self {
        value
    }
    fn fused(self, b: Self, c: Self) -> Self {
        self.mul_add(b, c)
    }
}

/// Narrows so that a second rounding, to fewer bits still, is the same as a single one.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || !nearest.is_finite() {
        return nearest;
    }
    f32::from_bits((nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs())) | 1)
}

/// An instruction on values of type `$T`, which the closure sees as `f64`.
macro_rules! rounded {
    ($T:ty, |$($source:ident),+| $result:expr) => {
        lanewise!(|$($source: $T),+| {
            $(let $source = f64::from($source);)+
            <$T as Float>::round($result)
        })
    };
}

pub fn lanewise(name: &str) -> Option<Evaluate> {
    macro_rules! of_type {
        ($T:ty, $Exponent:ty, $stem:expr) => {
            Some(match $stem {
                "v_add" => rounded!($T, |a, b| a + b),
                "v_sub" => rounded!($T, |a, b| a - b),
                "v_subrev" => rounded!($T, |a, b| b - a),
                "v_mul" => rounded!($T, |a, b| a * b),
                "v_fma" | "v_fma_legacy" | "v_div_fmas" => lanewise!(|a: $T, b: $T, c: $T| a.fused(b, c)),
                "v_mad" => lanewise!(|a: $T, b: $T, c: $T| a * b + c),
                "v_madak" => lanewise!(it, _lane, |a: $T, b: $T| a * b + <$T>::from_raw(it.literal.into())),
                "v_madmk" => lanewise!(it, _lane, |a: $T, c: $T| a * <$T>::from_raw(it.literal.into()) + c),
                // Compilers divide by scaling, refining a reciprocal and this fix-up, which together round
                // correctly. Dividing here gives the same result, and leaves `v_div_scale` nothing to do.
                "v_div_fixup" | "v_div_fixup_legacy" => {
                    lanewise!(|_estimate: $T, below: $T, above: $T| above / below)
                }
                "v_min" => rounded!($T, |a, b| min(a, b)),
                "v_max" => rounded!($T, |a, b| max(a, b)),
                "v_min3" => rounded!($T, |a, b, c| min(min(a, b), c)),
                "v_max3" => rounded!($T, |a, b, c| max(max(a, b), c)),
                "v_med3" => rounded!($T, |a, b, c| median(a, b, c)),
                "v_trunc" => rounded!($T, |a| a.trunc()),
                "v_ceil" => rounded!($T, |a| a.ceil()),
                "v_floor" => rounded!($T, |a| a.floor()),
                "v_rndne" => rounded!($T, |a| a.round_ties_even()),
                "v_fract" => lanewise!(|a: $T| fraction(a)),
                "v_rcp" | "v_rcp_iflag" => rounded!($T, |a| a.recip()),
                "v_sqrt" => rounded!($T, |a| a.sqrt()),
                "v_rsq" => rounded!($T, |a| a.sqrt().recip()),
                "v_exp" => rounded!($T, |a| a.exp2()),
                "v_log" => rounded!($T, |a| a.log2()),
                "v_sin" => rounded!($T, |turns| (turns.fract() * TAU).sin()),
                "v_cos" => rounded!($T, |turns| (turns.fract() * TAU).cos()),
                "v_ldexp" => {
                    lanewise!(|a: $T, by: $Exponent| <$T as Float>::round(libm::ldexp(a.into(), by.into())))
                }
                "v_frexp_mant" => rounded!($T, |a| libm::frexp(a).0),
                "v_frexp_exp_i16" | "v_frexp_exp_i32" => {
                    lanewise!(|a: $T| libm::frexp(a.into()).1 as $Exponent)
                }
                _ => return None,
            })
        };
    }
    conversion(name).or_else(|| match name.rsplit_once('_')? {
        (stem, "f16") => of_type!(f16, i16, stem),
        (stem, "f32") => of_type!(f32, i32, stem),
        (stem, "f64") => of_type!(f64, i32, stem),
        _ => None,
    })
}

/// Unlike Rust's, the hardware's minimum and maximum order the two zeros.
fn min(a: f64, b: f64) -> f64 {
    if a == b && a.is_sign_negative() {
        a
    } else if a == b {
        b
    } else {
        a.min(b)
    }
}

fn max(a: f64, b: f64) -> f64 {
    -min(-a, -b)
}

fn median(a: f64, b: f64, c: f64) -> f64 {
    if a.is_nan() || b.is_nan() || c.is_nan() { min(min(a, b), c) } else { max(min(a, b), min(max(a, b), c)) }
}

/// Stays below one, even for a tiny negative number.
fn fraction<T: Float>(value: T) -> T {
    let (fraction, one) = (T::round(value.into() - value.into().floor()), T::round(1.0));
    if fraction == one { T::from_raw(one.to_raw() - 1) } else { fraction }
}

fn half_toward_zero(value: f32) -> u32 {
    let nearest = f16::from_f32(value);
    u32::from(nearest.to_bits()) - u32::from(nearest.to_f32().abs() > value.abs())
}

/// Rust's casts to integers saturate and turn NaN into zero, as the hardware does.
fn conversion(name: &str) -> Option<Evaluate> {
    let evaluate: Evaluate = match name {
        "v_cvt_f32_i32" => lanewise!(|a: i32| a as f32),
        "v_cvt_f32_u32" => lanewise!(|a: u32| a as f32),
        "v_cvt_f64_i32" => lanewise!(|a: i32| f64::from(a)),
        "v_cvt_f64_u32" => lanewise!(|a: u32| f64::from(a)),
        "v_cvt_f16_i16" => lanewise!(|a: i16| f16::from_f32(a.into())),
        "v_cvt_f16_u16" => lanewise!(|a: u16| f16::from_f32(a.into())),
        "v_cvt_i32_f32" => lanewise!(|a: f32| a as i32),
        "v_cvt_u32_f32" => lanewise!(|a: f32| a as u32),
        "v_cvt_i32_f64" => lanewise!(|a: f64| a as i32),
        "v_cvt_u32_f64" => lanewise!(|a: f64| a as u32),
        "v_cvt_i16_f16" => lanewise!(|a: f16| a.to_f32() as i16),
        "v_cvt_u16_f16" => lanewise!(|a: f16| a.to_f32() as u16),
        "v_cvt_flr_i32_f32" => lanewise!(|a: f32| a.floor() as i32),
        "v_cvt_rpi_i32_f32" => lanewise!(|a: f32| (a + 0.5).floor() as i32),
        "v_cvt_f32_f64" => lanewise!(|a: f64| a as f32),
        "v_cvt_f64_f32" => lanewise!(|a: f32| f64::from(a)),
        "v_cvt_f16_f32" => lanewise!(|a: f32| f16::from_f32(a)),
        "v_cvt_f32_f16" => lanewise!(|a: f16| a.to_f32()),
        "v_cvt_f32_ubyte0" => lanewise!(|a: u32| f32::from(a as u8)),
        "v_cvt_f32_ubyte1" => lanewise!(|a: u32| f32::from((a >> 8) as u8)),
        "v_cvt_f32_ubyte2" => lanewise!(|a: u32| f32::from((a >> 16) as u8)),
        "v_cvt_f32_ubyte3" => lanewise!(|a: u32| f32::from((a >> 24) as u8)),
        "v_cvt_pkrtz_f16_f32" => lanewise!(|a: f32, b: f32| half_toward_zero(a) | half_toward_zero(b) << 16),
        "v_pack_b32_f16" => lanewise!(|a: f16, b: f16| (a.to_raw() | b.to_raw() << 16) as u32),
        "v_dot2_f32_f16" => lanewise!(|a: u32, b: u32, c: f32| {
            let half = |word: u32, shift: u32| f16::from_raw((word >> shift).into()).to_f32();
            half(a, 0).mul_add(half(b, 0), half(a, 16).mul_add(half(b, 16), c))
        }),
        _ => return None,
    };
    Some(evaluate)
}
