//! From an instruction's first word to its name, and from the name to what it does.

use std::sync::LazyLock;

use super::{Pause, Wave, lds, memory, scalar, vector};
use crate::bits;

const NAMES: &str = include_str!("opcodes.txt");
/// The operand code that stands for the next word.
pub const LITERAL: u32 = 255;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Sop2,
    Sopk,
    Sop1,
    Sopc,
    Sopp,
    Smem,
    Vop2,
    Vop1,
    Vopc,
    Vop3,
    Vop3p,
    Ds,
    Flat,
    Mubuf,
}
use Encoding::*;

const ENCODINGS: [Encoding; 14] =
    [Sop2, Sopk, Sop1, Sopc, Sopp, Smem, Vop2, Vop1, Vopc, Vop3, Vop3p, Ds, Flat, Mubuf];

#[derive(Clone, Copy)]
pub enum Semantics {
    Nothing,
    Pause(Pause),
    Trap,
    Scalar(fn(&mut Wave, &scalar::Instruction)),
    Vector(vector::Operation),
    ScalarLoad(u32),
    ReadClock,
    Flat(memory::Transfer),
    Buffer(memory::Transfer),
    Lds(lds::Operation),
}

#[derive(Clone, Copy)]
pub struct Opcode {
    pub name: &'static str,
    /// `None` for an instruction that the interpreter does not have.
    pub semantics: Option<Semantics>,
}

static TABLES: LazyLock<[Vec<Option<Opcode>>; ENCODINGS.len()]> = LazyLock::new(|| {
    ENCODINGS.map(|encoding| {
        let prefix = format!("{encoding:?} ").to_lowercase();
        let mut table = vec![None; 1024];
        for (number, name) in NAMES.lines().filter_map(|line| line.strip_prefix(&prefix)?.split_once(' ')) {
            let number = usize::from_str_radix(number, 16).expect("opcodes.txt has hexadecimal numbers");
            table[number] = Some(Opcode { name, semantics: semantics(encoding, name) });
        }
        table
    })
});

impl Encoding {
    /// The encoding of the instruction that starts with `word`, and its opcode there.
    pub fn of(word: u32) -> Option<(Self, u32)> {
        let (encoding, low, count) = match word >> 23 {
            0b0_0000_0000..0b0_1111_1000 => (Vop2, 25, 6),
            0b0_1111_1000..0b0_1111_1100 => (Vopc, 17, 8),
            0b0_1111_1100..0b1_0000_0000 => (Vop1, 9, 8),
            0b1_0000_0000..0b1_0110_0000 => (Sop2, 23, 7),
            0b1_0110_0000..0b1_0111_1101 => (Sopk, 23, 5),
            0b1_0111_1101 => (Sop1, 8, 8),
            0b1_0111_1110 => (Sopc, 16, 7),
            0b1_0111_1111 => (Sopp, 16, 7),
            0b1_1010_0111 => (Vop3p, 16, 7),
            _ => match word >> 26 {
                0b11_0000 => (Smem, 18, 8),
                0b11_0100 => (Vop3, 16, 10),
                0b11_0110 => (Ds, 17, 8),
                0b11_0111 => (Flat, 18, 7),
                0b11_1000 => (Mubuf, 18, 7),
                _ => return None,
            },
        };
        Some((encoding, bits(word, low, count)))
    }

    pub fn opcode(self, number: u32) -> Option<&'static Opcode> {
        let (encoding, number) = match (self, number) {
            (Vop3, ..0x100) => (Vopc, number),
            (Vop3, ..0x140) => (Vop2, number - 0x100),
            (Vop3, ..0x1c0) => (Vop1, number - 0x140),
            other => other,
        };
        TABLES[encoding as usize][number as usize].as_ref()
    }

    pub fn full_name(self, word: u32, name: &str) -> String {
        let segment = ["flat_", "scratch_", "global_", ""][bits(word, 14, 2) as usize];
        format!("{}{name}", if self == Flat { segment } else { "" })
    }

    pub fn has_second_word(self, word: u32, number: u32) -> bool {
        const S_SETREG_IMM32: u32 = 0x14;
        const MADMK_AND_MADAK: [u32; 4] = [0x17, 0x18, 0x24, 0x25];
        let extended = matches!(bits(word, 0, 9), LITERAL | vector::SDWA | vector::DPP);
        match self {
            Sop2 | Sopc => bits(word, 0, 8) == LITERAL || bits(word, 8, 8) == LITERAL,
            Sop1 => bits(word, 0, 8) == LITERAL,
            Sopk => number == S_SETREG_IMM32,
            Sopp => false,
            Vop2 => extended || MADMK_AND_MADAK.contains(&number),
            Vop1 | Vopc => extended,
            Smem | Vop3 | Vop3p | Ds | Flat | Mubuf => true,
        }
    }
}

fn semantics(encoding: Encoding, name: &str) -> Option<Semantics> {
    Some(match name {
        "s_endpgm" => Semantics::Pause(Pause::End),
        "s_barrier" => Semantics::Pause(Pause::Barrier),
        "s_sleep" => Semantics::Pause(Pause::Yield),
        "s_trap" => Semantics::Trap,
        "s_memtime" | "s_memrealtime" => Semantics::ReadClock,
        "s_nop" | "v_nop" | "ds_nop" | "s_waitcnt" | "s_wakeup" | "s_setprio" | "s_icache_inv"
        | "s_dcache_inv" | "s_dcache_inv_vol" | "s_dcache_wb" | "s_dcache_wb_vol" | "buffer_wbl2"
        | "buffer_invl2" | "buffer_wbinvl1" | "buffer_wbinvl1_vol" => Semantics::Nothing,
        _ => match encoding {
            Sop2 | Sopk | Sop1 | Sopc | Sopp => Semantics::Scalar(scalar::semantics(name)?),
            Vop2 | Vop1 | Vopc | Vop3 | Vop3p => Semantics::Vector(vector::semantics(name)?),
            Smem => Semantics::ScalarLoad(memory::dword_count(name.strip_prefix("s_load_")?)?),
            Flat => Semantics::Flat(memory::Transfer::named(name)?),
            Mubuf => Semantics::Buffer(memory::Transfer::named(name.strip_prefix("buffer_")?)?),
            Ds => Semantics::Lds(lds::Operation::named(name)?),
        },
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::Command;

    use super::*;

    /// Each encoding's fixed bits, where its opcode lies, and second words of which one suits any opcode.
    const SAMPLES: [(u32, u32, &[u32]); 16] = [
        (0x8000_0000, 23, &[0]),
        (0xb000_0000, 23, &[0]),
        (0xbe80_0000, 8, &[0]),
        (0xbf00_0000, 16, &[0]),
        (0xbf80_0000, 16, &[0]),
        (0xc000_0000, 18, &[0]),
        (0x0000_0100, 25, &[0]),
        (0x7e00_0100, 9, &[0]),
        (0x7e00_0000, 9, &[0]),
        (0x7c00_0000, 17, &[0]),
        (0xd000_0000, 16, &[0, 0x100]),
        (0xd380_0000, 16, &[0x0402_0100]),
        (0xd380_4000, 16, &[0x1800_0100, 0x1802_0100]),
        (0xd800_0000, 17, &[0]),
        (0xdc00_8000, 18, &[0x007f_0000]),
        (0xe000_0000, 18, &[0]),
    ];

    #[test]
    #[ignore = "needs llvm-mc-22"]
    fn opcode_names_match_llvm() {
        let mut instructions = Vec::new();
        let mut input = tempfile::NamedTempFile::new().unwrap();
        for (fixed, low, seconds) in SAMPLES {
            let (encoding, _) = Encoding::of(fixed).unwrap();
            let firsts = (0..1024).map(|number| (number, fixed | number << low));
            for (number, first) in
                firsts.filter(|&(number, first)| Encoding::of(first) == Some((encoding, number)))
            {
                for &second in seconds {
                    let length = if encoding.has_second_word(first, number) { 8 } else { 4 };
                    let bytes = &crate::join(first, second).to_le_bytes()[..length];
                    // An `s_endpgm 1` after each shows where its text ends, even if LLVM refuses it.
                    writeln!(input, "{bytes:?}\n[1, 0, 129, 191]").unwrap();
                    instructions.push((encoding, number, first));
                }
            }
        }
        let llvm = ["--disassemble", "-triple=amdgcn-amd-amdhsa", "-mcpu=gfx90a"];
        let output = Command::new("llvm-mc-22").args(llvm).arg(input.path()).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let texts: Vec<_> = text.split_terminator("s_endpgm 1\n").collect();
        assert_eq!(texts.len(), instructions.len());

        let mut checked = 0;
        for ((encoding, number, first), text) in instructions.into_iter().zip(texts) {
            let Some(theirs) = text.split_whitespace().next() else { continue };
            let ours = encoding.opcode(number).map(|opcode| encoding.full_name(first, opcode.name));
            let theirs = theirs.trim_end_matches("_e32").trim_end_matches("_e64");
            assert_eq!(ours.as_deref(), Some(theirs), "{encoding:?} {number:#x}");
            checked += 1;
        }
        assert!(checked >= NAMES.lines().count(), "LLVM knew only {checked} instructions");
    }
}
