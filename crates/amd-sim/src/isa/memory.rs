//! Loads, stores and atomics, in the scalar, flat and buffer encodings.

use super::atomic::Atomic;
use super::value::field;
use super::wave::{FIRST_ACCUMULATOR, FLAT_SCRATCH, LANES, lanes};
use super::{Fault, Unit};
use crate::kfd::memory::PageFault;
use crate::kfd::{LDS_APERTURE, SCRATCH_APERTURE};
use crate::{bit, bits, clock, stop};

/// The part of a register that a small load or store uses.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Whole,
    LowHalf,
    HighHalf,
}

#[derive(Clone, Copy)]
pub enum Transfer {
    Load { bytes: u32, signed: bool, part: Part },
    Store { bytes: u32, part: Part },
    Atomic(Atomic),
}

/// Where one lane's access starts.
#[derive(Clone, Copy)]
pub enum Place {
    Global(u64),
    Shared(u32),
    /// The stacks of a wave's lanes are interleaved, a word at a time.
    Private {
        base: u64,
        offset: u32,
    },
    /// Outside a buffer's bounds: loads give zero and stores are dropped.
    Nowhere,
}

/// The registers of a transfer.
#[derive(Clone, Copy)]
pub struct Registers {
    pub data: u32,
    pub expected: u32,
    pub result: Option<u32>,
}

pub fn dword_count(name: &str) -> Option<u32> {
    if name == "dword" { Some(1) } else { name.strip_prefix("dwordx")?.parse().ok() }
}

impl Part {
    /// Takes the `_d16` or `_d16_hi` off a name.
    pub fn split(name: &str) -> (&str, Self) {
        let with = |suffix, part| Some((name.strip_suffix(suffix)?, part));
        with("_d16_hi", Self::HighHalf).or(with("_d16", Self::LowHalf)).unwrap_or((name, Self::Whole))
    }
}

impl Transfer {
    /// `name` has no segment prefix.
    pub fn named(name: &str) -> Option<Self> {
        let (name, part) = Part::split(name);
        let (action, what) = name.split_once('_')?;
        if action == "atomic" {
            let (operation, bytes) = match what {
                "add_f32" => ("add_f", 4),
                _ if what.ends_with("_f64") => (what.strip_suffix("64")?, 8),
                _ => what.strip_suffix("_x2").map_or((what, 4), |operation| (operation, 8)),
            };
            return Atomic::named(operation, bytes).map(Self::Atomic);
        }
        let bytes = match what {
            "byte" | "ubyte" | "sbyte" => 1,
            "short" | "ushort" | "sshort" => 2,
            _ => 4 * dword_count(what)?,
        };
        let signed = matches!(what, "sbyte" | "sshort");
        Some(if action == "load" { Self::Load { bytes, signed, part } } else { Self::Store { bytes, part } })
    }

    /// `returns` is the bit by which an atomic asks for the old value.
    fn registers(self, data: u32, result: u32, returns: bool) -> Registers {
        match self {
            Self::Atomic(atomic) => {
                Registers { data, expected: data + atomic.bytes / 4, result: returns.then_some(result) }
            }
            _ => Registers { data, expected: data, result: Some(result) },
        }
    }
}

impl Place {
    fn plus(self, bytes: u32) -> Self {
        match self {
            Self::Global(address) => Self::Global(address.wrapping_add(bytes.into())),
            Self::Shared(address) => Self::Shared(address.wrapping_add(bytes)),
            Self::Private { base, offset } => Self::Private { base, offset: offset.wrapping_add(bytes) },
            Self::Nowhere => Self::Nowhere,
        }
    }
}

/// The offset that makes a register number name an accumulator.
pub fn register_bank(accumulators: bool) -> u32 {
    if accumulators { FIRST_ACCUMULATOR } else { 0 }
}

impl Unit<'_> {
    pub(super) fn scalar_load(&mut self, count: u32, [word, second]: [u32; 2]) -> Result<(), Fault> {
        let register = |code| u64::from(self.wave.scalar::<u32>(code, 0));
        let immediate = if bit(word, 17) { field(second.into(), 0, 21, true) } else { 0 };
        let variable = match (bit(word, 14), bit(word, 17)) {
            (true, _) => register(second >> 25),
            (false, false) => register(bits(second, 0, 7)),
            (false, true) => 0,
        };
        let address =
            self.wave.pair(bits(word, 0, 6) * 2).wrapping_add(immediate).wrapping_add(variable) & !3;
        for index in 0..count {
            let value: u32 = self.space.read(address.wrapping_add(u64::from(index) * 4))?;
            self.wave.set_scalar(bits(word, 6, 7) + index, value);
        }
        Ok(())
    }

    pub(super) fn read_clock(&mut self, [word, _]: [u32; 2]) {
        self.wave.set_scalar(bits(word, 6, 7), clock::gpu_ticks());
    }

    pub(super) fn flat(&mut self, transfer: Transfer, [word, second]: [u32; 2]) -> Result<(), Fault> {
        const SCRATCH: u32 = 1;
        const GLOBAL: u32 = 2;
        const NO_SCALAR: u32 = 0x7f;
        if bit(word, 13) {
            stop(format_args!("unknown opcode global_load_dword with the lds modifier"));
        }
        let segment = bits(word, 14, 2);
        let offset = field(word.into(), 0, 13, true);
        let scalar =
            Some(bits(second, 16, 7)).filter(|&code| code != NO_SCALAR).map(|code| self.wave.pair(code));
        let bank = register_bank(bit(second, 23));
        let registers = transfer.registers(bits(second, 8, 8) + bank, (second >> 24) + bank, bit(word, 16));
        let base = self.wave.pair(FLAT_SCRATCH);
        for lane in lanes(self.wave.exec()) {
            let vector = self.wave.lane(bits(second, 0, 8), lane, 8);
            let near = |address: u64| address.wrapping_add(offset) as u32;
            let place = match (segment, scalar) {
                (SCRATCH, _) => Place::Private { base, offset: near(scalar.unwrap_or(vector)) },
                (GLOBAL, Some(start)) => {
                    Place::Global(start.wrapping_add(vector & 0xffff_ffff).wrapping_add(offset))
                }
                (0, _) if vector >> 32 == LDS_APERTURE >> 32 => Place::Shared(near(vector)),
                (0, _) if vector >> 32 == SCRATCH_APERTURE >> 32 => {
                    Place::Private { base, offset: near(vector) }
                }
                _ => Place::Global(vector.wrapping_add(offset)),
            };
            self.transfer(transfer, lane, place, registers)?;
        }
        Ok(())
    }

    pub(super) fn buffer(&mut self, transfer: Transfer, [word, second]: [u32; 2]) -> Result<(), Fault> {
        if bit(word, 16) {
            stop(format_args!("unknown opcode buffer_load_dword with the lds modifier"));
        }
        let descriptor = bits(second, 16, 5) * 4;
        let [_, shape, records, _] =
            std::array::from_fn(|index| self.wave.scalars[descriptor as usize + index]);
        let base = field(self.wave.pair(descriptor), 0, 48, false)
            + u64::from(self.wave.scalar::<u32>(second >> 24, 0));
        let (stride, swizzled) = (bits(shape, 16, 14), bit(shape, 31));
        let (has_offset, has_index) = (bit(word, 12), bit(word, 13));
        let data = bits(second, 8, 8) + register_bank(bit(second, 23));
        let registers = transfer.registers(data, data, bit(word, 14));
        for lane in lanes(self.wave.exec()) {
            let vector = |present, skip| {
                if present { self.wave.lane(bits(second, 0, 8) + skip, lane, 4) as u32 } else { 0 }
            };
            let index = vector(has_index, 0);
            let offset = vector(has_offset, has_index.into()).wrapping_add(bits(word, 0, 12));
            let place = if swizzled {
                Place::Private { base, offset }
            } else if (if stride == 0 { offset } else { index }) < records {
                Place::Global(base + u64::from(index) * u64::from(stride) + u64::from(offset))
            } else {
                Place::Nowhere
            };
            self.transfer(transfer, lane, place, registers)?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn transfer(
        &mut self,
        transfer: Transfer,
        lane: usize,
        place: Place,
        registers: Registers,
    ) -> Result<(), Fault> {
        let Registers { data, expected, result } = registers;
        match (transfer, result) {
            (Transfer::Load { bytes, signed, part }, Some(result)) => {
                for index in 0..bytes.div_ceil(4) {
                    let value = self.load(place.plus(index * 4), lane, bytes.min(4))?;
                    let value = field(value.into(), 0, bytes.min(4) * 8, signed) as u32;
                    let register = &mut self.wave.vectors[(result + index) as usize][lane];
                    *register = match part {
                        Part::Whole => value,
                        Part::LowHalf => *register & 0xffff_0000 | value & 0xffff,
                        Part::HighHalf => *register & 0xffff | value << 16,
                    };
                }
            }
            (Transfer::Load { .. }, None) => {}
            (Transfer::Store { bytes, part }, _) => {
                for index in 0..bytes.div_ceil(4) {
                    let value = self.wave.vectors[(data + index) as usize][lane];
                    let value = if part == Part::HighHalf { value >> 16 } else { value };
                    self.store(place.plus(index * 4), lane, bytes.min(4), value)?;
                }
            }
            (Transfer::Atomic(atomic), _) => {
                let [operand, expected] =
                    [data, expected].map(|register| self.wave.lane(register, lane, atomic.bytes));
                let old =
                    self.update(place, lane, atomic.bytes, |old| atomic.apply(old, operand, expected))?;
                if let Some(result) = result {
                    self.wave.set_lane(result, lane, atomic.bytes, old);
                }
            }
        }
        Ok(())
    }

    fn stack_address(&self, base: u64, offset: u32, lane: usize) -> Result<u64, Fault> {
        let address = base
            .wrapping_add((u64::from(offset / 4) * LANES as u64 + lane as u64) * 4 + u64::from(offset % 4));
        if self.wave.stack.contains(&address) {
            Ok(address)
        } else {
            Err(PageFault { address, denied: None }.into())
        }
    }

    fn shared(&mut self, address: u32, bytes: u32) -> Result<&mut [u8], Fault> {
        self.shared.get_mut(address as usize..address as usize + bytes as usize).ok_or(Fault::SharedMemory)
    }

    /// Reads 1, 2 or 4 bytes.
    #[inline]
    fn load(&mut self, place: Place, lane: usize, bytes: u32) -> Result<u32, Fault> {
        let address = match place {
            Place::Nowhere => return Ok(0),
            Place::Shared(address) => {
                return Ok(self
                    .shared(address, bytes)?
                    .iter()
                    .rfold(0, |value, &byte| value << 8 | u32::from(byte)));
            }
            Place::Private { offset, .. } if offset % 4 + bytes > 4 => {
                return (0..bytes)
                    .try_rfold(0, |value, index| Ok(value << 8 | self.load(place.plus(index), lane, 1)?));
            }
            Place::Private { base, offset } => self.stack_address(base, offset, lane)?,
            Place::Global(address) => address,
        };
        Ok(match bytes {
            1 => self.space.read::<u8>(address)?.into(),
            2 => self.space.read::<u16>(address)?.into(),
            _ => self.space.read(address)?,
        })
    }

    /// Writes 1, 2 or 4 bytes.
    #[inline]
    fn store(&mut self, place: Place, lane: usize, bytes: u32, value: u32) -> Result<(), Fault> {
        let address = match place {
            Place::Nowhere => return Ok(()),
            Place::Shared(address) => {
                self.shared(address, bytes)?
                    .iter_mut()
                    .zip(value.to_le_bytes())
                    .for_each(|(to, byte)| *to = byte);
                return Ok(());
            }
            Place::Private { offset, .. } if offset % 4 + bytes > 4 => {
                return (0..bytes)
                    .try_for_each(|index| self.store(place.plus(index), lane, 1, value >> (index * 8)));
            }
            Place::Private { base, offset } => self.stack_address(base, offset, lane)?,
            Place::Global(address) => address,
        };
        Ok(match bytes {
            1 => self.space.write(address, value as u8),
            2 => self.space.write(address, value as u16),
            _ => self.space.write(address, value),
        }?)
    }

    /// Only global memory is shared with another thread, so only it needs a real atomic.
    fn update(
        &mut self,
        place: Place,
        lane: usize,
        bytes: u32,
        change: impl Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        if let Place::Global(address) = place {
            return Ok(self.space.update(address, bytes.into(), change)?);
        }
        let mut old = 0;
        for at in (0..bytes).step_by(4) {
            old |= u64::from(self.load(place.plus(at), lane, 4)?) << (at * 8);
        }
        let new = change(old);
        for at in (0..bytes).step_by(4) {
            self.store(place.plus(at), lane, 4, (new >> (at * 8)) as u32)?;
        }
        Ok(old)
    }
}
