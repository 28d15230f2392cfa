//! LLVM bitcode, read just far enough to name its target.

use crate::image::descriptor::Identity;
use crate::image::problem::{Problem, Result};
use crate::image::record::{Record, text};
use crate::image::{Kind, Target};

const MAGIC: &[u8] = b"BC\xc0\xde";
const MODULE_BLOCK: u64 = 8;
const ATTRIBUTE_GROUP_BLOCK: u64 = 10;
const TRIPLE_RECORD: u64 = 2;

pub(super) fn is_bitcode(head: &[u8]) -> bool {
    head.starts_with(MAGIC)
}

/// Bitcode for a CPU gets [`Kind::Host`], so that a plain LTO object does not pass for device code.
pub(super) fn identify(bytes: &[u8]) -> Option<Identity> {
    let mut module = Module::default();
    module.read_block(&mut Bits { bytes: bytes.strip_prefix(MAGIC)?, position: 0 }, None, 2);
    let architecture = module.triple.split('-').next().unwrap_or_default();
    let is_device =
        architecture.is_empty() || ["amdg", "nvptx", "spir"].iter().any(|p| architecture.starts_with(p));
    let processor = module.processor.parse().ok().filter(|_| is_device);
    let name = if architecture.is_empty() { "unknown" } else { architecture };
    let (kind, target) = match is_device {
        true => (Kind::Bitcode, processor.unwrap_or_else(|| Target::Other(name.into()))),
        false => (Kind::Host, Target::Host(name.into())),
    };
    Some(Identity { relocatable: true, ..Identity::new(kind, target) })
}

/// As [`identify`], after checking that each outermost block is whole.
pub(super) fn verify(bytes: &[u8]) -> Result<Identity> {
    let mut offset = MAGIC.len();
    while let Some(header) = Record::<8>::at(bytes, offset).filter(|header| header.u8::<0>() & 3 == 1) {
        let (size, found) = (u64::from(header.u32::<4>()) * 4, (bytes.len() - offset - 8) as u64);
        if size > found {
            return Err(Problem::cut_short(offset as u64 + 8, "a bitcode block", size, found));
        }
        offset += 8 + size as usize;
    }
    identify(bytes).ok_or_else(|| Problem::new(0, "the bitcode magic number is missing"))
}

#[derive(Default)]
struct Module {
    triple: String,
    /// The `target-cpu` of its first function attributes.
    processor: String,
}

impl Module {
    /// Stops at the triple or at the first abbreviation, none of which LLVM writes before the triple.
    fn read_block(&mut self, bits: &mut Bits, block: Option<u64>, id_width: u64) -> Option<()> {
        const END: u64 = 0;
        const ENTER: u64 = 1;
        const PLAIN_RECORD: u64 = 3;
        loop {
            match bits.fixed(id_width)? {
                END => {
                    bits.align();
                    return Some(());
                }
                ENTER => {
                    let (inner, width) = (bits.variable(8)?, bits.variable(4)?);
                    bits.align();
                    let words = bits.fixed(32)?;
                    match (block, inner) {
                        (None, MODULE_BLOCK) | (Some(MODULE_BLOCK), ATTRIBUTE_GROUP_BLOCK) => {
                            self.read_block(bits, Some(inner), width)?;
                        }
                        _ => bits.position += words * 32,
                    }
                }
                PLAIN_RECORD => {
                    let (code, count) = (bits.variable(6)?, bits.variable(6)?);
                    let values: Vec<u8> =
                        (0..count).map(|_| Some(bits.variable(6)? as u8)).collect::<Option<_>>()?;
                    if block == Some(MODULE_BLOCK) && code == TRIPLE_RECORD {
                        self.triple = text(&values);
                        return None;
                    }
                    let mut strings =
                        values.split(|&byte| byte == 0).skip_while(|key| !key.ends_with(b"target-cpu"));
                    if let Some(processor) = strings.nth(1).filter(|_| self.processor.is_empty()) {
                        self.processor = text(processor);
                    }
                }
                _ => return None,
            }
        }
    }
}

struct Bits<'a> {
    bytes: &'a [u8],
    position: u64,
}

impl Bits<'_> {
    fn fixed(&mut self, width: u64) -> Option<u64> {
        let mut value = 0;
        for bit in 0..width.clamp(1, 32) {
            value |=
                u64::from(self.bytes.get((self.position / 8) as usize)? >> (self.position % 8) & 1) << bit;
            self.position += 1;
        }
        Some(value)
    }

    /// A number in chunks of `width` bits, whose top bit says that another chunk follows.
    fn variable(&mut self, width: u64) -> Option<u64> {
        let more = 1 << (width - 1);
        let mut value = 0;
        for shift in (0..64).step_by(width as usize - 1) {
            let chunk = self.fixed(width)?;
            value |= (chunk & !more) << shift;
            if chunk & more == 0 {
                return Some(value);
            }
        }
        None
    }

    fn align(&mut self) {
        self.position = self.position.next_multiple_of(32);
    }
}
