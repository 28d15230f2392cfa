//! Reading sources and writing results, with their modifiers.

use std::array;

use super::super::value::{Class, Type, Value, field};
use super::super::wave::{FIRST_VECTOR, LANES, Wave, lanes};
use super::decode::{Instruction, Selection, Unused, dpp_source};
use crate::join;

pub struct Output {
    kind: Type,
    values: [u64; LANES],
}

impl Output {
    #[inline]
    pub fn from_fn<T: Value>(value: impl Fn(usize) -> T) -> Self {
        Self { kind: T::TYPE, values: array::from_fn(|lane| value(lane).to_raw()) }
    }
}

impl Instruction {
    /// Every lane's value of a source. The bits above those of `kind` are left for the caller to drop.
    pub fn source(&self, wave: &Wave, slot: usize, kind: Type) -> [u64; LANES] {
        let source = &self.sources[slot];
        let mut values =
            match source.code.checked_sub(FIRST_VECTOR).map(|register| &wave.vectors[register as usize..]) {
                Some([low, high, ..]) if kind.bits == 64 => {
                    array::from_fn(|lane| join(low[lane], high[lane]))
                }
                Some([low, ..]) => array::from_fn(|lane| low[lane].into()),
                _ => [wave.raw_scalar(source.code, self.literal, kind); LANES],
            };
        if let (0, Some(control)) = (slot, self.dpp_control) {
            values = array::from_fn(|lane| {
                dpp_source(control, lane as u32, wave.exec()).map_or(0, |from| values[from])
            });
        }
        if source.selection != Selection::WHOLE {
            values = values
                .map(|raw| field(raw, source.selection.offset, source.selection.width, source.sign_extend));
        }
        if source.absolute || source.negate {
            let sign = |wanted: bool| u64::from(wanted) << (kind.bits - 1);
            values = values.map(|raw| raw & !sign(source.absolute) ^ sign(source.negate));
        }
        values
    }

    /// The third source as one bit for each lane: a carry, or the condition of a select.
    pub fn source_mask(&self, wave: &Wave) -> u64 {
        wave.scalar(self.sources[2].code, 0)
    }

    pub fn store(&self, wave: &mut Wave, output: &Output) {
        let modified;
        let mut values = &output.values;
        if output.kind.class == Class::Float && (self.clamp || self.output_modifier != 0) {
            modified = values.map(|raw| output.kind.float_bits(self.modify(output.kind.float_value(raw))));
            values = &modified;
        }
        let registers = &mut wave.vectors[self.destination as usize..];
        if self.selection != Selection::WHOLE {
            lanes(self.active)
                .for_each(|lane| registers[0][lane] = self.insert(registers[0][lane], values[lane]));
            return;
        }
        for (word, register) in (0..output.kind.bits.div_ceil(32)).zip(registers) {
            if self.active == u64::MAX {
                *register = array::from_fn(|lane| (values[lane] >> (word * 32)) as u32);
            } else {
                lanes(self.active).for_each(|lane| register[lane] = (values[lane] >> (word * 32)) as u32);
            }
        }
    }

    /// Writes one bit for each lane. Those of inactive lanes are cleared.
    pub fn store_mask(&self, wave: &mut Wave, is_set: impl Fn(usize) -> bool) {
        let mask: u64 = (0..LANES).map(|lane| u64::from(is_set(lane)) << lane).sum();
        wave.set_scalar(self.mask_destination, mask & self.active);
    }

    /// Brings an exact integer result into `T`'s range: by saturating if the instruction clamps, else by wrapping.
    pub fn narrow<T: Value>(&self, exact: i64) -> T {
        let span = T::TYPE.mask() as i64;
        let lowest = if T::TYPE.class == Class::Signed { -span / 2 - 1 } else { 0 };
        T::from_raw(if self.clamp { exact.clamp(lowest, lowest + span) } else { exact } as u64)
    }

    fn modify(&self, value: f64) -> f64 {
        let scaled = value * [1.0, 2.0, 4.0, 0.5][self.output_modifier as usize];
        match self.clamp {
            true if scaled > 0.0 => scaled.min(1.0),
            true => 0.0,
            false => scaled,
        }
    }

    fn insert(&self, old: u32, value: u64) -> u32 {
        let Selection { offset, width } = self.selection;
        let placed = (field(value, 0, width, self.unused == Unused::SignExtend) << offset) as u32;
        let kept = if self.unused == Unused::Preserve { old & !(((1 << width) - 1) << offset) } else { 0 };
        placed | kept
    }
}
