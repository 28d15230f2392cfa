//! Vector integer and bit instructions.

use super::super::value::{Value, field, found};
use super::super::wave::{LANES, Wave};
use super::decode::Instruction;
use super::operands::Output;
use super::{Evaluate, lanewise};
use crate::join;

/// An instruction whose exact result wraps, or saturates with the clamp modifier.
macro_rules! exact {
    ($Result:ty, |$($source:ident: $Type:ty),+| $exact:expr) => {
        lanewise!(it, _lane, |$($source: $Type),+| {
            $(let $source = i64::from($source);)+
            it.narrow::<$Result>($exact)
        })
    };
}

pub fn lanewise(name: &str) -> Option<Evaluate> {
    arithmetic(name).or_else(|| ordering(name)).or_else(|| bitwise(name))
}

fn u24(value: i64) -> i64 {
    value & 0xff_ffff
}

fn i24(value: i64) -> i64 {
    value << 40 >> 40
}

/// The sum of `combine` over the pairs of `width`-bit elements in `a` and `b`.
fn elementwise(a: i64, b: i64, width: u32, signed: bool, combine: fn(i64, i64) -> i64) -> i64 {
    let element = |word: i64, offset| field(word as u64, offset, width, signed) as i64;
    (0..32).step_by(width as usize).map(|offset| combine(element(a, offset), element(b, offset))).sum()
}

fn dot(a: i64, b: i64, width: u32, signed: bool) -> i64 {
    elementwise(a, b, width, signed, |a, b| a * b)
}

fn distance(a: i64, b: i64, width: u32) -> i64 {
    elementwise(a, b, width, false, |a, b| (a - b).abs())
}

fn arithmetic(name: &str) -> Option<Evaluate> {
    Some(match name {
        "v_add_u32" => exact!(u32, |a: u32, b: u32| a + b),
        "v_sub_u32" => exact!(u32, |a: u32, b: u32| a - b),
        "v_subrev_u32" => exact!(u32, |a: u32, b: u32| b - a),
        "v_add_i32" => exact!(i32, |a: i32, b: i32| a + b),
        "v_sub_i32" => exact!(i32, |a: i32, b: i32| a - b),
        "v_add_u16" => exact!(u16, |a: u16, b: u16| a + b),
        "v_sub_u16" => exact!(u16, |a: u16, b: u16| a - b),
        "v_subrev_u16" => exact!(u16, |a: u16, b: u16| b - a),
        "v_add_i16" => exact!(i16, |a: i16, b: i16| a + b),
        "v_sub_i16" => exact!(i16, |a: i16, b: i16| a - b),
        "v_add3_u32" => exact!(u32, |a: u32, b: u32, c: u32| a + b + c),
        "v_xad_u32" => exact!(u32, |a: u32, b: u32, c: u32| (a ^ b) + c),
        "v_lshl_add_u32" => lanewise!(|a: u32, b: u32, c: u32| a.wrapping_shl(b).wrapping_add(c)),
        "v_add_lshl_u32" => lanewise!(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_shl(c)),

        "v_mul_lo_u16" => lanewise!(|a: u16, b: u16| a.wrapping_mul(b)),
        "v_mul_lo_u32" => lanewise!(|a: u32, b: u32| a.wrapping_mul(b)),
        "v_mul_hi_u32" => lanewise!(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        "v_mul_hi_i32" => exact!(i32, |a: i32, b: i32| (a * b) >> 32),
        "v_mul_u32_u24" => exact!(u32, |a: u32, b: u32| u24(a) * u24(b)),
        "v_mul_i32_i24" => exact!(i32, |a: u32, b: u32| i24(a) * i24(b)),
        "v_mul_hi_u32_u24" => exact!(u32, |a: u32, b: u32| (u24(a) * u24(b)) >> 32),
        "v_mul_hi_i32_i24" => exact!(i32, |a: u32, b: u32| (i24(a) * i24(b)) >> 32),
        "v_mad_u32_u24" => exact!(u32, |a: u32, b: u32, c: u32| u24(a) * u24(b) + c),
        "v_mad_i32_i24" => exact!(i32, |a: u32, b: u32, c: i32| i24(a) * i24(b) + c),
        "v_mad_u16" | "v_mad_legacy_u16" => exact!(u16, |a: u16, b: u16, c: u16| a * b + c),
        "v_mad_i16" | "v_mad_legacy_i16" => exact!(i16, |a: i16, b: i16, c: i16| a * b + c),
        "v_mad_u32_u16" => exact!(u32, |a: u16, b: u16, c: u32| a * b + c),
        "v_mad_i32_i16" => exact!(i32, |a: i16, b: i16, c: i32| a * b + c),

        "v_dot2_u32_u16" => exact!(u32, |a: u32, b: u32, c: u32| dot(a, b, 16, false) + c),
        "v_dot2_i32_i16" => exact!(i32, |a: u32, b: u32, c: i32| dot(a, b, 16, true) + c),
        "v_dot4_u32_u8" => exact!(u32, |a: u32, b: u32, c: u32| dot(a, b, 8, false) + c),
        "v_dot4_i32_i8" => exact!(i32, |a: u32, b: u32, c: i32| dot(a, b, 8, true) + c),
        "v_dot8_u32_u4" => exact!(u32, |a: u32, b: u32, c: u32| dot(a, b, 4, false) + c),
        "v_dot8_i32_i4" => exact!(i32, |a: u32, b: u32, c: i32| dot(a, b, 4, true) + c),
        "v_sad_u8" => exact!(u32, |a: u32, b: u32, c: u32| distance(a, b, 8) + c),
        "v_sad_u16" => exact!(u32, |a: u32, b: u32, c: u32| distance(a, b, 16) + c),
        "v_sad_u32" => exact!(u32, |a: u32, b: u32, c: u32| distance(a, b, 32) + c),
        "v_cvt_pk_u16_u32" => lanewise!(|a: u32, b: u32| a.min(0xffff) | b.min(0xffff) << 16),
        "v_cvt_pk_i16_i32" => {
            lanewise!(|a: i32, b: i32| a.clamp(-0x8000, 0x7fff) & 0xffff | b.clamp(-0x8000, 0x7fff) << 16)
        }
        _ => return None,
    })
}

fn ordering(name: &str) -> Option<Evaluate> {
    macro_rules! of_type {
        ($T:ty, $stem:expr) => {
            Some(match $stem {
                "v_min" => lanewise!(|a: $T, b: $T| a.min(b)),
                "v_max" => lanewise!(|a: $T, b: $T| a.max(b)),
                "v_min3" => lanewise!(|a: $T, b: $T, c: $T| a.min(b).min(c)),
                "v_max3" => lanewise!(|a: $T, b: $T, c: $T| a.max(b).max(c)),
                "v_med3" => lanewise!(|a: $T, b: $T, c: $T| c.clamp(a.min(b), a.max(b))),
                _ => return None,
            })
        };
    }
    match name.rsplit_once('_')? {
        (stem, "u16") => of_type!(u16, stem),
        (stem, "i16") => of_type!(i16, stem),
        (stem, "u32") => of_type!(u32, stem),
        (stem, "i32") => of_type!(i32, stem),
        _ => None,
    }
}

fn bitwise(name: &str) -> Option<Evaluate> {
    Some(match name {
        "v_mov_b32" => lanewise!(|a: u32| a),
        "v_not_b32" => lanewise!(|a: u32| !a),
        "v_and_b32" => lanewise!(|a: u32, b: u32| a & b),
        "v_or_b32" => lanewise!(|a: u32, b: u32| a | b),
        "v_xor_b32" => lanewise!(|a: u32, b: u32| a ^ b),
        "v_xnor_b32" => lanewise!(|a: u32, b: u32| !(a ^ b)),
        "v_or3_b32" => lanewise!(|a: u32, b: u32, c: u32| a | b | c),
        "v_and_or_b32" => lanewise!(|a: u32, b: u32, c: u32| a & b | c),
        "v_lshl_or_b32" => lanewise!(|a: u32, b: u32, c: u32| a.wrapping_shl(b) | c),
        "v_bfi_b32" => lanewise!(|mask: u32, a: u32, b: u32| mask & a | !mask & b),

        "v_lshlrev_b16" => lanewise!(|count: u16, a: u16| a.wrapping_shl(count.into())),
        "v_lshrrev_b16" => lanewise!(|count: u16, a: u16| a.wrapping_shr(count.into())),
        "v_ashrrev_i16" => lanewise!(|count: u16, a: i16| a.wrapping_shr(count.into())),
        "v_lshlrev_b32" => lanewise!(|count: u32, a: u32| a.wrapping_shl(count)),
        "v_lshrrev_b32" => lanewise!(|count: u32, a: u32| a.wrapping_shr(count)),
        "v_ashrrev_i32" => lanewise!(|count: u32, a: i32| a.wrapping_shr(count)),
        "v_lshlrev_b64" => lanewise!(|count: u32, a: u64| a.wrapping_shl(count)),
        "v_lshrrev_b64" => lanewise!(|count: u32, a: u64| a.wrapping_shr(count)),
        "v_ashrrev_i64" => lanewise!(|count: u32, a: i64| a.wrapping_shr(count)),
        "v_alignbit_b32" => {
            lanewise!(|high: u32, low: u32, count: u32| (join(low, high) >> (count % 32)) as u32)
        }
        "v_alignbyte_b32" => {
            lanewise!(|high: u32, low: u32, count: u32| (join(low, high) >> (count % 4 * 8)) as u32)
        }
        "v_perm_b32" => {
            lanewise!(|high: u32, low: u32, selectors: u32| permute_bytes(join(low, high), selectors))
        }

        "v_bfe_u32" => {
            lanewise!(|a: u32, at: u32, width: u32| field(a.into(), at % 32, width % 32, false) as u32)
        }
        "v_bfe_i32" => {
            lanewise!(|a: i32, at: u32, width: u32| field(a as u64, at % 32, width % 32, true) as u32)
        }
        "v_bfm_b32" => lanewise!(|width: u32, at: u32| (1u32.wrapping_shl(width) - 1).wrapping_shl(at)),
        "v_bfrev_b32" => lanewise!(|a: u32| a.reverse_bits()),
        "v_ffbh_u32" => lanewise!(|a: u32| found(a.leading_zeros(), 32)),
        "v_ffbh_i32" => lanewise!(|a: i32| found((a ^ (a >> 31)).leading_zeros(), 32)),
        "v_ffbl_b32" => lanewise!(|a: u32| found(a.trailing_zeros(), 32)),
        "v_bcnt_u32_b32" => lanewise!(|a: u32, b: u32| b.wrapping_add(a.count_ones())),
        "v_mbcnt_lo_u32_b32" => {
            lanewise!(it, lane, |a: u32, b: u32| b.wrapping_add(ones_below(join(a, 0), lane)))
        }
        "v_mbcnt_hi_u32_b32" => {
            lanewise!(it, lane, |a: u32, b: u32| b.wrapping_add(ones_below(join(0, a), lane)))
        }
        _ => return None,
    })
}

fn ones_below(mask: u64, lane: usize) -> u32 {
    (mask & ((1 << lane) - 1)).count_ones()
}

fn permute_bytes(bytes: u64, selectors: u32) -> u32 {
    u32::from_le_bytes(selectors.to_le_bytes().map(|selector| match u32::from(selector) {
        index @ 0..8 => (bytes >> (index * 8)) as u8,
        sign @ 8..12 => field(bytes, (sign - 8) * 16 + 15, 1, true) as u8,
        12 => 0,
        _ => 0xff,
    }))
}

/// The instructions that read or write one bit for each lane beside their result.
pub fn with_mask(name: &str) -> Option<fn(&mut Wave, &Instruction)> {
    Some(match name {
        "v_cndmask_b32" => |wave, it| {
            let (choices, mask) = ([0, 1].map(|slot| it.source(wave, slot, u32::TYPE)), it.source_mask(wave));
            it.store(wave, &Output::from_fn(|lane| choices[(mask >> lane & 1) as usize][lane] as u32));
        },
        "v_add_co_u32" => |wave, it| with_carry(wave, it, 0, |a, b, _| a + b),
        "v_sub_co_u32" => |wave, it| with_carry(wave, it, 0, |a, b, _| a - b),
        "v_subrev_co_u32" => |wave, it| with_carry(wave, it, 0, |a, b, _| b - a),
        "v_addc_co_u32" => |wave, it| with_carry(wave, it, it.source_mask(wave), |a, b, carry| a + b + carry),
        "v_subb_co_u32" => {
            |wave, it| with_carry(wave, it, it.source_mask(wave), |a, b, borrow| a - b - borrow)
        }
        "v_subbrev_co_u32" => {
            |wave, it| with_carry(wave, it, it.source_mask(wave), |a, b, borrow| b - a - borrow)
        }
        "v_mad_u64_u32" => wide_multiply_add::<u32, u64>,
        "v_mad_i64_i32" => wide_multiply_add::<i32, i64>,
        // See `v_div_fixup` for why these need not scale.
        "v_div_scale_f32" => unscaled::<f32>,
        "v_div_scale_f64" => unscaled::<f64>,
        _ => return None,
    })
}

fn with_carry(wave: &mut Wave, it: &Instruction, carries: u64, operation: impl Fn(i64, i64, i64) -> i64) {
    let (a, b) = (it.source(wave, 0, u32::TYPE), it.source(wave, 1, u32::TYPE));
    let exact: [i64; LANES] = std::array::from_fn(|lane| {
        operation((a[lane] as u32).into(), (b[lane] as u32).into(), (carries >> lane & 1) as i64)
    });
    it.store(wave, &Output::from_fn(|lane| it.narrow::<u32>(exact[lane])));
    it.store_mask(wave, |lane| exact[lane] >> 32 != 0);
}

fn wide_multiply_add<Factor: Value + Into<i128>, Sum: Value + Into<i128>>(wave: &mut Wave, it: &Instruction) {
    let (a, b, c) =
        (it.source(wave, 0, Factor::TYPE), it.source(wave, 1, Factor::TYPE), it.source(wave, 2, Sum::TYPE));
    let factor = |raw| Factor::from_raw(raw).into();
    let exact = |lane: usize| factor(a[lane]) * factor(b[lane]) + Sum::from_raw(c[lane]).into();
    it.store(wave, &Output::from_fn(|lane| exact(lane) as u64));
    it.store_mask(wave, |lane| exact(lane) >> 64 & 1 == 1);
}

fn unscaled<T: Value>(wave: &mut Wave, it: &Instruction) {
    let values = it.source(wave, 0, T::TYPE);
    it.store(wave, &Output::from_fn(|lane| T::from_raw(values[lane])));
    it.store_mask(wave, |_| false);
}
