//! The read-modify-write operations that global and shared memory have in common.

use half::f16;

use super::value::{Value, field};

#[derive(Clone, Copy)]
pub struct Atomic {
    pub bytes: u32,
    operation: Operation,
}

/// Takes the old value, the operand, the value to compare with, and the width in bits.
type Operation = fn(u64, u64, u64, u32) -> u64;

fn signed(raw: u64, bits: u32) -> i64 {
    field(raw, 0, bits, true) as i64
}

fn float(old: u64, operand: u64, bits: u32, operation: fn(f64, f64) -> f64) -> u64 {
    let float = if bits == 64 { f64::TYPE } else { f32::TYPE };
    float.float_bits(operation(float.float_value(old), float.float_value(operand)))
}

impl Atomic {
    /// `name` is as global atomics spell it, without the width.
    pub fn named(name: &str, bytes: u32) -> Option<Self> {
        let operation: Operation = match name {
            "swap" => |_, operand, _, _| operand,
            "cmpswap" => |old, operand, expected, _| if old == expected { operand } else { old },
            "add" => |old, operand, _, _| old.wrapping_add(operand),
            "sub" => |old, operand, _, _| old.wrapping_sub(operand),
            "rsub" => |old, operand, _, _| operand.wrapping_sub(old),
            "smin" => |old, operand, _, bits| signed(old, bits).min(signed(operand, bits)) as u64,
            "smax" => |old, operand, _, bits| signed(old, bits).max(signed(operand, bits)) as u64,
            "umin" => |old, operand, _, _| old.min(operand),
            "umax" => |old, operand, _, _| old.max(operand),
            "and" => |old, operand, _, _| old & operand,
            "or" => |old, operand, _, _| old | operand,
            "xor" => |old, operand, _, _| old ^ operand,
            "inc" => |old, limit, _, _| if old >= limit { 0 } else { old + 1 },
            "dec" => |old, limit, _, _| if old == 0 || old > limit { limit } else { old - 1 },
            "add_f" => |old, operand, _, bits| float(old, operand, bits, |a, b| a + b),
            "min_f" => |old, operand, _, bits| float(old, operand, bits, f64::min),
            "max_f" => |old, operand, _, bits| float(old, operand, bits, f64::max),
            "pk_add_f16" => |old, operand, _, _| {
                let half = |shift: u32| {
                    (f16::from_raw(old >> shift) + f16::from_raw(operand >> shift)).to_raw() << shift
                };
                half(0) | half(16)
            },
            _ => return None,
        };
        Some(Self { bytes, operation })
    }

    pub fn apply(self, old: u64, operand: u64, expected: u64) -> u64 {
        (self.operation)(old, operand, expected, self.bytes * 8)
    }
}
