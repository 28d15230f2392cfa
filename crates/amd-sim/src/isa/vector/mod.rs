//! Vector arithmetic. `decode` brings every encoding to one form, so an operation is written once.

mod compare;
mod decode;
mod float;
mod integer;
mod operands;

pub use decode::{DPP, SDWA};
use decode::{Instruction, Selection};
use half::f16;
use operands::Output;

use super::Wave;
use super::opcodes::Encoding;
use super::value::Value;
use super::wave::{FIRST_ACCUMULATOR, FIRST_VECTOR, LANES, ZERO};

/// Computes a result for every lane, without changing the wave.
type Evaluate = fn(&Wave, &Instruction) -> Output;

#[derive(Clone, Copy)]
pub enum Operation {
    Lanewise(Evaluate),
    /// The destination is also the third source.
    Accumulating(Evaluate),
    /// Runs on the low and on the high halves of operands that are twice `bits` wide.
    Packed {
        evaluate: Evaluate,
        bits: u32,
    },
    Special(fn(&mut Wave, &Instruction)),
}

/// An [`Evaluate`] from a closure over one lane's sources.
macro_rules! lanewise {
    (|$($source:ident: $Type:ty),+| $result:expr) => {
        lanewise!(_it, _lane, |$($source: $Type),+| $result)
    };
    ($it:ident, $lane:ident, |$($source:ident: $Type:ty),+| $result:expr) => {
        |wave, $it| {
            let mut slots = 0..;
            $(let $source = $it.source(wave, slots.next().unwrap_or_default(), <$Type>::TYPE);)+
            Output::from_fn(|$lane| {
                $(let $source = <$Type>::from_raw($source[$lane]);)+
                $result
            })
        }
    };
}
use lanewise;

pub fn semantics(name: &str) -> Option<Operation> {
    let plain = |name: &str| integer::lanewise(name).or_else(|| float::lanewise(name));
    if let Some(run) = special(name).or_else(|| integer::with_mask(name)).or_else(|| compare::semantics(name))
    {
        return Some(Operation::Special(run));
    }
    let accumulating = |name| plain(name).map(Operation::Accumulating);
    match name {
        "v_mac_f16" => accumulating("v_mad_f16"),
        "v_mac_f32" => accumulating("v_mad_f32"),
        "v_fmac_f32" => accumulating("v_fma_f32"),
        "v_fmac_f64" => accumulating("v_fma_f64"),
        "v_dot2c_f32_f16" => accumulating("v_dot2_f32_f16"),
        "v_dot2c_i32_i16" => accumulating("v_dot2_i32_i16"),
        "v_dot4c_i32_i8" => accumulating("v_dot4_i32_i8"),
        "v_dot8c_i32_i4" => accumulating("v_dot8_i32_i4"),
        _ => match name.strip_prefix("v_pk_") {
            Some(stem) => {
                let bits = if stem.ends_with("32") { 32 } else { 16 };
                Some(Operation::Packed { evaluate: plain(&format!("v_{stem}"))?, bits })
            }
            None => plain(name).map(Operation::Lanewise),
        },
    }
}

pub fn execute(wave: &mut Wave, operation: Operation, encoding: Encoding, number: u32, words: [u32; 2]) {
    let mut it = Instruction::decode(wave, encoding, number, words);
    match operation {
        Operation::Lanewise(evaluate) => it.store(wave, &evaluate(wave, &it)),
        Operation::Accumulating(evaluate) => {
            it.sources[2].code = FIRST_VECTOR + it.destination;
            it.store(wave, &evaluate(wave, &it));
        }
        Operation::Packed { evaluate, bits } => {
            let halves = [0, 1].map(|half| it.half(half, bits));
            let outputs = halves.each_ref().map(|half| evaluate(wave, half));
            halves.iter().zip(&outputs).for_each(|(half, output)| half.store(wave, output));
        }
        Operation::Special(run) => run(wave, &it),
    }
}

/// Instructions that move values between lanes or register files, or whose operands fit no pattern.
fn special(name: &str) -> Option<fn(&mut Wave, &Instruction)> {
    Some(match name {
        "v_readfirstlane_b32" => |wave, it| read_lane(wave, it, wave.exec().trailing_zeros()),
        "v_readlane_b32" => |wave, it| read_lane(wave, it, wave.scalar(it.sources[1].code, 0)),
        "v_writelane_b32" => |wave, it| {
            let [value, lane] = [0, 1].map(|slot| wave.scalar::<u32>(it.sources[slot].code, 0));
            wave.vectors[it.destination as usize][lane as usize % LANES] = value;
        },
        "v_swap_b32" => |wave, it| {
            let mut back = it.clone();
            (back.destination, back.sources[0].code) =
                (it.sources[0].code % FIRST_VECTOR, it.destination + FIRST_VECTOR);
            let (forth_values, back_values) = (copy(wave, it), copy(wave, &back));
            it.store(wave, &forth_values);
            back.store(wave, &back_values);
        },
        "v_accvgpr_read_b32" => |wave, it| move_between_files(wave, it, FIRST_ACCUMULATOR, 0),
        "v_accvgpr_write_b32" => |wave, it| move_between_files(wave, it, 0, FIRST_ACCUMULATOR),
        "v_accvgpr_mov_b32" => |wave, it| move_between_files(wave, it, FIRST_ACCUMULATOR, FIRST_ACCUMULATOR),
        "v_pk_mov_b32" => |wave, it| {
            let low = it.half(0, 32);
            let mut high = low.clone();
            (high.destination, high.sources[0]) = (it.destination + 1, low.sources[1]);
            let (low_values, high_values) = (copy(wave, &low), copy(wave, &high));
            low.store(wave, &low_values);
            high.store(wave, &high_values);
        },
        "v_fma_mix_f32" => |wave, it| it.store(wave, &mixed_fma(wave, it, |value| value)),
        "v_fma_mixlo_f16" => |wave, it| it.half(0, 16).store(wave, &mixed_fma(wave, it, f16::from_f32)),
        "v_fma_mixhi_f16" => |wave, it| it.half(1, 16).store(wave, &mixed_fma(wave, it, f16::from_f32)),
        _ => return None,
    })
}

fn copy(wave: &Wave, it: &Instruction) -> Output {
    let values = it.source(wave, 0, u32::TYPE);
    Output::from_fn(|lane| values[lane] as u32)
}

fn read_lane(wave: &mut Wave, it: &Instruction, lane: u32) {
    let value = match it.sources[0].code.checked_sub(FIRST_VECTOR) {
        Some(register) => wave.vectors[register as usize][lane as usize % LANES],
        None => wave.scalar(it.sources[0].code, it.literal),
    };
    wave.set_scalar(it.destination % ZERO, value);
}

fn move_between_files(wave: &mut Wave, it: &Instruction, from: u32, to: u32) {
    let mut it = it.clone();
    it.sources[0].code += from;
    it.destination += to;
    it.store(wave, &copy(wave, &it));
}

/// Here the packed encoding's high selectors say which sources are halves, and its high negations mean `abs`.
fn mixed_fma<T: Value>(wave: &Wave, it: &Instruction, narrow: fn(f32) -> T) -> Output {
    let mut mixed = it.clone();
    let [a, b, c] = [0, 1, 2].map(|slot| {
        let packing = it.sources[slot].packing;
        let stored = if packing.high[1] { f16::TYPE } else { f32::TYPE };
        let source = &mut mixed.sources[slot];
        [source.negate, source.absolute] = packing.negate;
        source.selection = if packing.high == [true, true] { Selection::HIGH_HALF } else { Selection::WHOLE };
        mixed.source(wave, slot, stored).map(|raw| stored.float_value(raw) as f32)
    });
    Output::from_fn(|lane| narrow(a[lane].mul_add(b[lane], c[lane])))
}
