//! The vector encodings, with their SDWA and DPP extensions.

use super::super::Wave;
use super::super::opcodes::Encoding;
use super::super::wave::{FIRST_VECTOR, LANES, M0, VCC, ZERO};
use crate::{bit, bits, stop};

/// As the first source, announces a second word that selects bytes and halves of registers.
pub const SDWA: u32 = 0xf9;
/// As the first source, announces a second word that takes that source from other lanes.
pub const DPP: u32 = 0xfa;

/// Some bits of a register.
#[derive(Clone, Copy, PartialEq)]
pub struct Selection {
    pub offset: u32,
    pub width: u32,
}

impl Selection {
    pub const WHOLE: Self = Self { offset: 0, width: 32 };
    pub const HIGH_HALF: Self = Self::half(true);

    const fn half(high: bool) -> Self {
        Self { offset: 16 * high as u32, width: 16 }
    }

    fn sdwa(code: u32) -> Self {
        match code {
            0..4 => Self { offset: code * 8, width: 8 },
            4 | 5 => Self::half(code == 5),
            _ => Self::WHOLE,
        }
    }
}

/// What becomes of the destination's bits outside its [`Selection`].
#[derive(Clone, Copy, PartialEq)]
pub enum Unused {
    Zero,
    SignExtend,
    Preserve,
}

/// A packed source's modifiers, for the low and for the high result.
#[derive(Clone, Copy, Default)]
pub struct Packing {
    pub high: [bool; 2],
    pub negate: [bool; 2],
}

#[derive(Clone, Copy)]
pub struct Source {
    pub code: u32,
    pub selection: Selection,
    pub sign_extend: bool,
    pub absolute: bool,
    pub negate: bool,
    pub packing: Packing,
}

impl Source {
    fn new(code: u32) -> Self {
        let (selection, packing) = (Selection::WHOLE, Packing::default());
        Self { code, selection, sign_extend: false, absolute: false, negate: false, packing }
    }

    /// `modifiers` is one source's byte of the SDWA word.
    fn sdwa(register: u32, modifiers: u32) -> Self {
        Self {
            selection: Selection::sdwa(bits(modifiers, 0, 3)),
            sign_extend: bit(modifiers, 3),
            negate: bit(modifiers, 4),
            absolute: bit(modifiers, 5),
            ..Self::new(if bit(modifiers, 7) { register } else { FIRST_VECTOR + register })
        }
    }
}

#[derive(Clone)]
pub struct Instruction {
    /// The opcode. Comparisons keep their relation in its low bits.
    pub number: u32,
    pub sources: [Source; 3],
    pub literal: u32,
    pub destination: u32,
    pub selection: Selection,
    pub unused: Unused,
    /// The scalar pair that takes a comparison's result or a carry.
    pub mask_destination: u32,
    /// The lanes that are written.
    pub active: u64,
    pub clamp: bool,
    /// Multiplies a float result by 1, 2, 4 or a half.
    pub output_modifier: u32,
    pub dpp_control: Option<u32>,
}

impl Instruction {
    pub fn decode(wave: &Wave, encoding: Encoding, number: u32, words: [u32; 2]) -> Self {
        let [word, second] = words;
        let mut it = Self {
            number,
            sources: [bits(word, 0, 9), FIRST_VECTOR + bits(word, 9, 8), VCC].map(Source::new),
            literal: second,
            destination: bits(word, 17, 8),
            selection: Selection::WHOLE,
            unused: Unused::Zero,
            mask_destination: VCC,
            active: wave.exec(),
            clamp: false,
            output_modifier: 0,
            dpp_control: None,
        };
        match (encoding, bits(word, 0, 9)) {
            (Encoding::Vop3, _) => it.vop3(words),
            (Encoding::Vop3p, _) => it.vop3p(words),
            (_, SDWA) => it.sdwa(encoding, words),
            (_, DPP) => it.dpp(second),
            _ => {}
        }
        if wave.indexing {
            it.add_register_index(wave.scalars[M0 as usize]);
        }
        it
    }

    fn three_sources(&mut self, [word, second]: [u32; 2]) {
        self.sources = [0, 9, 18].map(|low| Source::new(bits(second, low, 9)));
        self.destination = bits(word, 0, 8);
        self.clamp = bit(word, 15);
    }

    fn vop3(&mut self, words @ [word, second]: [u32; 2]) {
        let writes_carry = matches!(self.number, 0x119..=0x11e | 0x1e0 | 0x1e1 | 0x1e8 | 0x1e9);
        // The 16-bit instructions that gfx9 added keep the other half. Older ones clear it.
        let writes_half = matches!(self.number, 0x1f4..=0x1fc | 0x203..=0x207 | 0x29e | 0x29f);
        self.three_sources(words);
        self.output_modifier = bits(second, 27, 2);
        self.mask_destination = bits(word, if writes_carry { 8 } else { 0 }, 7);
        for (slot, source) in (0..).zip(&mut self.sources) {
            source.negate = bit(second, 29 + slot);
            source.absolute = !writes_carry && bit(word, 8 + slot);
            if !writes_carry && bit(word, 11 + slot) {
                source.selection = Selection::HIGH_HALF;
            }
        }
        if writes_half {
            (self.selection, self.unused) = (Selection::half(bit(word, 14)), Unused::Preserve);
        }
    }

    fn vop3p(&mut self, words @ [word, second]: [u32; 2]) {
        self.three_sources(words);
        let high_for_high = [bit(second, 27), bit(second, 28), bit(word, 14)];
        for (slot, source) in (0..).zip(&mut self.sources) {
            source.packing = Packing {
                high: [bit(word, 11 + slot), high_for_high[slot as usize]],
                negate: [bit(second, 29 + slot), bit(word, 8 + slot)],
            };
        }
    }

    /// The plain instruction that computes the low (0) or high (1) result of a packed one.
    pub fn half(&self, half: usize, bits: u32) -> Self {
        let mut it = self.clone();
        for source in &mut it.sources {
            source.negate = source.packing.negate[half];
            match (source.packing.high[half], bits) {
                (false, _) => {}
                (true, 16) => source.selection = Selection::HIGH_HALF,
                (true, _) if (ZERO..FIRST_VECTOR).contains(&source.code) => source.code = ZERO,
                (true, _) => source.code += 1,
            }
        }
        if bits == 16 {
            (it.selection, it.unused) = (Selection::half(half == 1), Unused::Preserve);
        } else {
            it.destination += half as u32;
        }
        it
    }

    fn sdwa(&mut self, encoding: Encoding, [word, second]: [u32; 2]) {
        self.sources[0] = Source::sdwa(bits(second, 0, 8), bits(second, 16, 8));
        self.sources[1] = Source::sdwa(bits(word, 9, 8), second >> 24);
        if encoding != Encoding::Vopc {
            self.selection = Selection::sdwa(bits(second, 8, 3));
            self.unused =
                [Unused::Zero, Unused::SignExtend, Unused::Preserve][bits(second, 11, 2) as usize % 3];
            self.clamp = bit(second, 13);
            self.output_modifier = bits(second, 14, 2);
        } else if bit(second, 15) {
            self.mask_destination = bits(second, 8, 7);
        }
    }

    fn dpp(&mut self, word: u32) {
        let control = bits(word, 8, 9);
        self.dpp_control = Some(control);
        self.sources[0].code = FIRST_VECTOR + bits(word, 0, 8);
        for (slot, source) in (0..2).zip(&mut self.sources) {
            (source.negate, source.absolute) = (bit(word, 20 + 2 * slot), bit(word, 21 + 2 * slot));
        }
        let (exec, missing_reads_zero) = (self.active, bit(word, 19));
        for lane in 0..LANES as u32 {
            let enabled = bit(word, 28 + lane / 16) && bit(word, 24 + lane / 4 % 4);
            if !enabled || !(missing_reads_zero || dpp_source(control, lane, exec).is_some()) {
                self.active &= !(1 << lane);
            }
        }
    }

    fn add_register_index(&mut self, m0: u32) {
        let shifted = |register: u32| (register + bits(m0, 0, 8)) % FIRST_VECTOR;
        for (slot, source) in (0..).zip(&mut self.sources) {
            if bit(m0, 12 + slot) && source.code >= FIRST_VECTOR {
                source.code = FIRST_VECTOR + shifted(source.code);
            }
        }
        if bit(m0, 15) {
            self.destination = shifted(self.destination);
        }
    }
}

/// The lane that `lane` reads, if there is one and it is active. A row has 16 lanes.
pub fn dpp_source(control: u32, lane: u32, exec: u64) -> Option<usize> {
    let (row, column, amount) = (lane & !15, lane % 16, control % 16);
    let source = match control {
        ..=0xff => Some(lane & !3 | bits(control, lane % 4 * 2, 2)),
        0x101..=0x10f => (column + amount < 16).then_some(lane + amount),
        0x111..=0x11f => (column >= amount).then(|| lane - amount),
        0x121..=0x12f => Some(row + (column + 16 - amount) % 16),
        0x130 => (lane < 63).then_some(lane + 1),
        0x134 => Some((lane + 1) % 64),
        0x138 => lane.checked_sub(1),
        0x13c => Some((lane + 63) % 64),
        0x140 => Some(lane ^ 15),
        0x141 => Some(lane ^ 7),
        0x142 => row.checked_sub(1),
        0x143 => (lane >= 32).then_some(31),
        0x150..=0x15f => Some(row + amount),
        _ => stop(format_args!("unknown opcode: DPP control {control:#x}")),
    };
    source.filter(|source| exec >> source & 1 == 1).map(|source| source as usize)
}
