//! An interpreter for gfx90a (CDNA2) machine code.
//!
//! Every instruction completes before the next starts, so wait counts and cache controls do nothing. Floats
//! always round to nearest and keep denormals, and approximate instructions give the exact result.

mod atomic;
mod lds;
mod memory;
mod opcodes;
mod scalar;
mod value;
mod vector;
mod wave;

use opcodes::{Encoding, Semantics};
pub use wave::{LANES, RegisterPool, Wave};

use crate::kfd::memory::{AddressSpace, PageFault};
use crate::{report, stop, switches};

/// Why a wave gave up its turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pause {
    Yield,
    Barrier,
    End,
}

#[derive(Debug, PartialEq)]
pub enum Fault {
    /// Also raised for an access outside the wave's stack, which hardware lets run into a neighbour's.
    Page(PageFault),
    /// An access outside the group's shared memory, which hardware drops in silence.
    SharedMemory,
    Trap,
}

impl From<PageFault> for Fault {
    fn from(fault: PageFault) -> Self {
        Self::Page(fault)
    }
}

/// A wave and the memory that it can reach.
struct Unit<'a> {
    wave: &'a mut Wave,
    space: &'a AddressSpace<'a>,
    shared: &'a mut [u8],
}

/// Runs at most `budget` instructions.
pub fn run(wave: &mut Wave, space: &AddressSpace, shared: &mut [u8], budget: u32) -> Result<Pause, Fault> {
    let mut unit = Unit { wave, space, shared };
    for _ in 0..budget {
        if let Some(pause) = unit.step()? {
            return Ok(pause);
        }
    }
    Ok(Pause::Yield)
}

impl Unit<'_> {
    fn step(&mut self) -> Result<Option<Pause>, Fault> {
        let address = self.wave.pc;
        let first = self.space.fetch(address)?;
        let known = Encoding::of(first)
            .and_then(|(encoding, number)| Some((encoding, number, encoding.opcode(number)?)));
        let Some((encoding, number, opcode)) = known else {
            stop(format_args!("unknown opcode {first:#010x} at {address:#x}: no gfx90a compute instruction"))
        };
        let Some(semantics) = opcode.semantics else {
            stop(format_args!("unknown opcode {} at {address:#x}", encoding.full_name(first, opcode.name)))
        };
        if switches::TRACE.is_on() {
            let name = encoding.full_name(first, opcode.name);
            report(format_args!("{address:#x} exec {:016x} {name}", self.wave.exec()));
        }
        let is_long = encoding.has_second_word(first, number);
        let words = [first, if is_long { self.space.fetch(address + 4)? } else { 0 }];
        self.wave.pc += if is_long { 8 } else { 4 };
        match semantics {
            Semantics::Nothing => {}
            Semantics::Pause(pause) => return Ok(Some(pause)),
            Semantics::Trap => return Err(Fault::Trap),
            Semantics::Scalar(run) => run(self.wave, &scalar::Instruction::decode(encoding, words)),
            Semantics::Vector(operation) => vector::execute(self.wave, operation, encoding, number, words),
            Semantics::ScalarLoad(count) => self.scalar_load(count, words)?,
            Semantics::ReadClock => self.read_clock(words),
            Semantics::Flat(transfer) => self.flat(transfer, words)?,
            Semantics::Buffer(transfer) => self.buffer(transfer, words)?,
            Semantics::Lds(operation) => self.lds(operation, words)?,
        }
        Ok(None)
    }
}
