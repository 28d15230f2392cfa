//! Scalar arithmetic and control flow.

use super::Wave;
use super::opcodes::{Encoding, LITERAL};
use super::value::{Value, field, found};
use super::wave::{EXEC, M0, VCC, ZERO};
use crate::kfd::{LDS_APERTURE, SCRATCH_APERTURE};
use crate::{bits, stop};

pub struct Instruction {
    destination: u32,
    sources: [u32; 2],
    literal: u32,
    /// The second word of `s_setreg_imm32_b32`.
    extra: u32,
}

impl Instruction {
    /// An immediate becomes the literal, and SOPK's register the first source, so they need no semantics of
    /// their own.
    pub fn decode(encoding: Encoding, [word, second]: [u32; 2]) -> Self {
        let destination = bits(word, 16, 7);
        let (sources, literal) = match encoding {
            Encoding::Sopk | Encoding::Sopp => ([destination, LITERAL], word as i16 as u32),
            Encoding::Sop1 => ([bits(word, 0, 8), ZERO], second),
            _ => ([bits(word, 0, 8), bits(word, 8, 8)], second),
        };
        Self { destination, sources, literal, extra: second }
    }

    fn source<T: Value>(&self, wave: &Wave, index: usize) -> T {
        wave.scalar(self.sources[index], self.literal)
    }

    fn branch(&self, wave: &mut Wave, taken: bool) {
        if taken {
            wave.pc = wave.pc.wrapping_add_signed(i64::from(self.literal as i32) * 4);
        }
    }

    /// The hardware register, first bit and width that `s_getreg` and `s_setreg` name.
    fn hardware_field(&self) -> (u32, u32, u32) {
        (bits(self.literal, 0, 6), bits(self.literal, 6, 5), bits(self.literal, 11, 5) + 1)
    }
}

/// Runs `operation` on both sources and SCC. It returns the result and the new SCC.
fn apply<A: Value, B: Value, R: Value>(
    wave: &mut Wave,
    it: &Instruction,
    operation: impl Fn(A, B, bool) -> (R, bool),
) {
    let (result, scc) = operation(it.source(wave, 0), it.source(wave, 1), wave.scc);
    wave.set_scalar(it.destination, result);
    wave.scc = scc;
}

/// An instruction that sets SCC itself.
macro_rules! flagged {
    ($operation:expr) => {
        |wave, it| apply(wave, it, $operation)
    };
}

/// An instruction that leaves SCC alone.
macro_rules! plain {
    (|$a:ident: $A:ty| $result:expr) => {
        plain!(|$a: $A, _b: u32| $result)
    };
    (|$a:ident: $A:ty, $b:ident: $B:ty| $result:expr) => {
        flagged!(|$a: $A, $b: $B, scc| ($result, scc))
    };
}

/// An instruction that sets SCC if its result is not zero.
macro_rules! logic {
    (|$a:ident: $A:ty| $result:expr) => {
        logic!(|$a: $A, _b: u32| $result)
    };
    (|$a:ident: $A:ty, $b:ident: $B:ty| $result:expr) => {
        flagged!(|$a: $A, $b: $B, _| {
            let result = $result;
            (result, result != 0)
        })
    };
}

/// An instruction that only sets SCC.
macro_rules! test {
    (|$a:ident: $A:ty, $b:ident: $B:ty| $result:expr) => {
        |wave, it| {
            let ($a, $b): ($A, $B) = (it.source(wave, 0), it.source(wave, 1));
            wave.scc = $result;
        }
    };
}

/// An instruction that saves EXEC and combines it with its source.
macro_rules! save_exec {
    (|$source:ident, $exec:ident| $result:expr) => {
        |wave, it| {
            let ($source, $exec): (u64, u64) = (it.source(wave, 0), wave.exec());
            wave.set_scalar(it.destination, $exec);
            wave.set_scalar(EXEC, $result);
            wave.scc = wave.exec() != 0;
        }
    };
}

type Run = fn(&mut Wave, &Instruction);

pub fn semantics(name: &str) -> Option<Run> {
    arithmetic(name).or_else(|| bitwise(name)).or_else(|| comparison(name)).or_else(|| control(name))
}

fn arithmetic(name: &str) -> Option<Run> {
    fn carry_out(wide: u64) -> (u32, bool) {
        (wide as u32, wide >> 32 != 0)
    }
    Some(match name {
        "s_mov_b32" => plain!(|a: u32| a),
        "s_mov_b64" => plain!(|a: u64| a),
        "s_movk_i32" => plain!(|_a: u32, b: u32| b),
        "s_cmovk_i32" => flagged!(|a: u32, b: u32, scc| (if scc { b } else { a }, scc)),
        "s_cmov_b32" => conditional_move::<u32>,
        "s_cmov_b64" => conditional_move::<u64>,
        "s_cselect_b32" => flagged!(|a: u32, b: u32, scc| (if scc { a } else { b }, scc)),
        "s_cselect_b64" => flagged!(|a: u64, b: u64, scc| (if scc { a } else { b }, scc)),
        "s_add_u32" => flagged!(|a: u32, b: u32, _| a.overflowing_add(b)),
        "s_sub_u32" => flagged!(|a: u32, b: u32, _| a.overflowing_sub(b)),
        "s_add_i32" | "s_addk_i32" => flagged!(|a: i32, b: i32, _| a.overflowing_add(b)),
        "s_sub_i32" => flagged!(|a: i32, b: i32, _| a.overflowing_sub(b)),
        "s_addc_u32" => flagged!(|a: u32, b: u32, scc| carry_out(a as u64 + b as u64 + scc as u64)),
        "s_subb_u32" => {
            flagged!(|a: u32, b: u32, scc| carry_out((a as u64).wrapping_sub(b as u64 + scc as u64)))
        }
        "s_lshl1_add_u32" => flagged!(|a: u32, b: u32, _| carry_out(((a as u64) << 1) + b as u64)),
        "s_lshl2_add_u32" => flagged!(|a: u32, b: u32, _| carry_out(((a as u64) << 2) + b as u64)),
        "s_lshl3_add_u32" => flagged!(|a: u32, b: u32, _| carry_out(((a as u64) << 3) + b as u64)),
        "s_lshl4_add_u32" => flagged!(|a: u32, b: u32, _| carry_out(((a as u64) << 4) + b as u64)),
        "s_min_i32" => flagged!(|a: i32, b: i32, _| (a.min(b), a < b)),
        "s_min_u32" => flagged!(|a: u32, b: u32, _| (a.min(b), a < b)),
        "s_max_i32" => flagged!(|a: i32, b: i32, _| (a.max(b), a > b)),
        "s_max_u32" => flagged!(|a: u32, b: u32, _| (a.max(b), a > b)),
        "s_mul_i32" | "s_mulk_i32" => plain!(|a: i32, b: i32| a.wrapping_mul(b)),
        "s_mul_hi_u32" => plain!(|a: u32, b: u32| ((a as u64 * b as u64) >> 32) as u32),
        "s_mul_hi_i32" => plain!(|a: i32, b: i32| ((a as i64 * b as i64) >> 32) as i32),
        "s_abs_i32" => logic!(|a: i32| a.wrapping_abs()),
        "s_absdiff_i32" => logic!(|a: i32, b: i32| a.wrapping_sub(b).wrapping_abs()),
        "s_sext_i32_i8" => plain!(|a: u32| a as i8 as i32),
        "s_sext_i32_i16" => plain!(|a: u32| a as i16 as i32),
        _ => return None,
    })
}

fn conditional_move<T: Value>(wave: &mut Wave, it: &Instruction) {
    if wave.scc {
        wave.set_scalar(it.destination, it.source::<T>(wave, 0));
    }
}

fn bitwise(name: &str) -> Option<Run> {
    /// The instructions that exist for both widths.
    macro_rules! of_width {
        ($T:ty, $stem:expr) => {
            Some(match $stem {
                "s_not" => logic!(|a: $T| !a),
                "s_and" => logic!(|a: $T, b: $T| a & b),
                "s_or" => logic!(|a: $T, b: $T| a | b),
                "s_xor" => logic!(|a: $T, b: $T| a ^ b),
                "s_andn2" => logic!(|a: $T, b: $T| a & !b),
                "s_orn2" => logic!(|a: $T, b: $T| a | !b),
                "s_nand" => logic!(|a: $T, b: $T| !(a & b)),
                "s_nor" => logic!(|a: $T, b: $T| !(a | b)),
                "s_xnor" => logic!(|a: $T, b: $T| !(a ^ b)),
                "s_lshl" => logic!(|a: $T, b: u32| a.wrapping_shl(b)),
                "s_lshr" => logic!(|a: $T, b: u32| a.wrapping_shr(b)),
                "s_bfm" => plain!(|a: u32, b: u32| (<$T>::wrapping_shl(1, a) - 1).wrapping_shl(b)),
                "s_brev" => plain!(|a: $T| a.reverse_bits()),
                "s_bcnt0_i32" => logic!(|a: $T| a.count_zeros()),
                "s_bcnt1_i32" => logic!(|a: $T| a.count_ones()),
                "s_ff0_i32" => plain!(|a: $T| found(a.trailing_ones(), <$T>::BITS)),
                "s_ff1_i32" => plain!(|a: $T| found(a.trailing_zeros(), <$T>::BITS)),
                "s_flbit_i32" => plain!(|a: $T| found(a.leading_zeros(), <$T>::BITS)),
                "s_bitcmp0" => test!(|a: $T, b: u32| a.wrapping_shr(b) & 1 == 0),
                "s_bitcmp1" => test!(|a: $T, b: u32| a.wrapping_shr(b) & 1 == 1),
                "s_bitset0" => |wave, it| set_bit::<$T>(wave, it, 0),
                "s_bitset1" => |wave, it| set_bit::<$T>(wave, it, 1),
                _ => return None,
            })
        };
    }
    Some(match name {
        "s_ashr_i32" => logic!(|a: i32, b: u32| a.wrapping_shr(b)),
        "s_ashr_i64" => logic!(|a: i64, b: u32| a.wrapping_shr(b)),
        "s_bfe_u32" => logic!(|a: u32, b: u32| field(a.into(), b & 31, bits(b, 16, 7), false) as u32),
        "s_bfe_i32" => logic!(|a: i32, b: u32| field(a as u64, b & 31, bits(b, 16, 7), true) as u32),
        "s_bfe_u64" => logic!(|a: u64, b: u32| field(a, b & 63, bits(b, 16, 7), false)),
        "s_bfe_i64" => logic!(|a: i64, b: u32| field(a as u64, b & 63, bits(b, 16, 7), true)),
        "s_flbit_i32" => plain!(|a: i32| found((a ^ (a >> 31)).leading_zeros(), 32)),
        "s_flbit_i32_i64" => plain!(|a: i64| found((a ^ (a >> 63)).leading_zeros(), 64)),
        "s_pack_ll_b32_b16" => plain!(|a: u32, b: u32| a & 0xffff | b << 16),
        "s_pack_lh_b32_b16" => plain!(|a: u32, b: u32| a & 0xffff | b & 0xffff_0000),
        "s_pack_hh_b32_b16" => plain!(|a: u32, b: u32| a >> 16 | b & 0xffff_0000),
        _ if name.ends_with("_b32") => return of_width!(u32, name.strip_suffix("_b32")?),
        _ => return of_width!(u64, name.strip_suffix("_b64")?),
    })
}

fn set_bit<T: Value>(wave: &mut Wave, it: &Instruction, value: u64) {
    let index = it.source::<u32>(wave, 0) % T::TYPE.bits;
    wave.set_scalar(it.destination, T::from_raw(wave.pair(it.destination) & !(1 << index) | value << index));
}

fn comparison(name: &str) -> Option<Run> {
    macro_rules! of_types {
        ($A:ty, $B:ty, $relation:expr) => {
            Some(match $relation {
                "eq" => test!(|a: $A, b: $B| a == <$A>::from(b)),
                "lg" => test!(|a: $A, b: $B| a != <$A>::from(b)),
                "gt" => test!(|a: $A, b: $B| a > <$A>::from(b)),
                "ge" => test!(|a: $A, b: $B| a >= <$A>::from(b)),
                "lt" => test!(|a: $A, b: $B| a < <$A>::from(b)),
                "le" => test!(|a: $A, b: $B| a <= <$A>::from(b)),
                _ => return None,
            })
        };
    }
    match name.split('_').collect::<Vec<_>>()[..] {
        ["s", "cmp" | "cmpk", relation, "i32"] => of_types!(i32, i32, relation),
        ["s", "cmp", relation, "u32"] => of_types!(u32, u32, relation),
        ["s", "cmpk", relation, "u32"] => of_types!(u32, u16, relation),
        ["s", "cmp", relation, "u64"] => of_types!(u64, u64, relation),
        _ => None,
    }
}

fn control(name: &str) -> Option<Run> {
    Some(match name {
        "s_branch" => |wave, it| it.branch(wave, true),
        "s_cbranch_scc0" => |wave, it| it.branch(wave, !wave.scc),
        "s_cbranch_scc1" => |wave, it| it.branch(wave, wave.scc),
        "s_cbranch_vccz" => |wave, it| it.branch(wave, wave.pair(VCC) == 0),
        "s_cbranch_vccnz" => |wave, it| it.branch(wave, wave.pair(VCC) != 0),
        "s_cbranch_execz" => |wave, it| it.branch(wave, wave.exec() == 0),
        "s_cbranch_execnz" => |wave, it| it.branch(wave, wave.exec() != 0),
        "s_getpc_b64" => |wave, it| wave.set_scalar(it.destination, wave.pc),
        "s_setpc_b64" => |wave, it| wave.pc = it.source(wave, 0),
        "s_swappc_b64" => |wave, it| {
            let target = it.source(wave, 0);
            wave.set_scalar(it.destination, wave.pc);
            wave.pc = target;
        },
        "s_call_b64" => |wave, it| {
            wave.set_scalar(it.destination, wave.pc);
            it.branch(wave, true);
        },
        "s_and_saveexec_b64" => save_exec!(|source, exec| source & exec),
        "s_or_saveexec_b64" => save_exec!(|source, exec| source | exec),
        "s_xor_saveexec_b64" => save_exec!(|source, exec| source ^ exec),
        "s_andn1_saveexec_b64" => save_exec!(|source, exec| !source & exec),
        "s_andn2_saveexec_b64" => save_exec!(|source, exec| source & !exec),
        "s_orn1_saveexec_b64" => save_exec!(|source, exec| !source | exec),
        "s_orn2_saveexec_b64" => save_exec!(|source, exec| source | !exec),
        "s_nand_saveexec_b64" => save_exec!(|source, exec| !(source & exec)),
        "s_nor_saveexec_b64" => save_exec!(|source, exec| !(source | exec)),
        "s_xnor_saveexec_b64" => save_exec!(|source, exec| !(source ^ exec)),
        "s_movrels_b32" => |wave, it| move_relative::<u32>(wave, it, [1, 0]),
        "s_movrels_b64" => |wave, it| move_relative::<u64>(wave, it, [1, 0]),
        "s_movreld_b32" => |wave, it| move_relative::<u32>(wave, it, [0, 1]),
        "s_movreld_b64" => |wave, it| move_relative::<u64>(wave, it, [0, 1]),
        "s_set_gpr_idx_on" => |wave, it| {
            set_register_index(wave, it.source(wave, 0), it.sources[1]);
            wave.indexing = true;
        },
        "s_set_gpr_idx_idx" => {
            |wave, it| set_register_index(wave, it.source(wave, 0), wave.scalars[M0 as usize] >> 12)
        }
        "s_set_gpr_idx_mode" => |wave, it| set_register_index(wave, wave.scalars[M0 as usize], it.literal),
        "s_set_gpr_idx_off" => |wave, _| wave.indexing = false,
        "s_getreg_b32" => get_hardware_register,
        "s_setreg_b32" => |wave, it| set_hardware_register(wave, it, it.source(wave, 0)),
        "s_setreg_imm32_b32" => |wave, it| set_hardware_register(wave, it, it.extra),
        _ => return None,
    })
}

/// Adds M0 to the number of the source or of the destination, as `relative` says.
fn move_relative<T: Value>(wave: &mut Wave, it: &Instruction, relative: [u32; 2]) {
    let [from, to] = relative.map(|factor| factor * (wave.scalars[M0 as usize] % ZERO));
    let source = if from == 0 { it.sources[0] } else { (it.sources[0] + from) % ZERO };
    wave.set_scalar((it.destination + to) % ZERO, wave.scalar::<T>(source, it.literal));
}

fn set_register_index(wave: &mut Wave, index: u32, operands: u32) {
    let m0 = &mut wave.scalars[M0 as usize];
    *m0 = *m0 & !0xf0ff | index & 0xff | (operands & 0xf) << 12;
}

const MODE: u32 = 1;
const HARDWARE_ID: u32 = 4;
const APERTURES: u32 = 15;

fn get_hardware_register(wave: &mut Wave, it: &Instruction) {
    let (register, offset, width) = it.hardware_field();
    let value = match register {
        MODE => wave.mode.into(),
        HARDWARE_ID => 0,
        APERTURES => SCRATCH_APERTURE >> 48 | LDS_APERTURE >> 48 << 16,
        _ => stop(format_args!("unknown opcode s_getreg_b32 of hardware register {register}")),
    };
    wave.set_scalar(it.destination, field(value, offset, width, false) as u32);
}

fn set_hardware_register(wave: &mut Wave, it: &Instruction, value: u32) {
    let (register, offset, width) = it.hardware_field();
    if register != MODE {
        stop(format_args!("unknown opcode s_setreg_b32 of hardware register {register}"));
    }
    let mask = (u32::MAX >> (32 - width)) << offset;
    wave.mode = wave.mode & !mask | (value << offset) & mask;
    if bits(wave.mode, 0, 4) != 0 {
        stop(format_args!("unknown opcode s_setreg_b32 of a rounding mode other than nearest"));
    }
}
