//! The data share instructions: a group's shared memory, and exchanges between lanes.

use super::atomic::Atomic;
use super::memory::{Part, Place, Registers, Transfer, register_bank};
use super::wave::{LANES, lanes};
use super::{Fault, Unit};
use crate::{bit, bits, stop};

#[derive(Clone, Copy)]
pub enum Operation {
    Single {
        transfer: Transfer,
        returns: bool,
        expected_first: bool,
    },
    /// Two elements, each at its own offset, which counts in units of `stride` bytes.
    Double {
        transfer: Transfer,
        words: u32,
        stride: u32,
    },
    Swizzle,
    /// Each lane reads from the lane that it names.
    Gather,
    /// Each lane writes to the lane that it names.
    Scatter,
}

impl Operation {
    pub fn named(name: &str) -> Option<Self> {
        let (name, part) = Part::split(name.strip_prefix("ds_")?);
        let (action, element) = name.rsplit_once('_')?;
        let (class, width) = element.split_at_checked(1)?;
        let bytes = width.parse::<u32>().ok()? / 8;
        let (load, store) =
            (Transfer::Load { bytes, signed: class == "i", part }, Transfer::Store { bytes, part });
        let single = |transfer, returns| Self::Single {
            transfer,
            returns,
            expected_first: action.starts_with("cmpst"),
        };
        let double =
            |transfer, elements| Self::Double { transfer, words: bytes / 4, stride: bytes * elements };
        Some(match action {
            "read" => single(load, true),
            "write" => single(store, false),
            "read2" => double(load, 1),
            "write2" => double(store, 1),
            "read2st64" => double(load, 64),
            "write2st64" => double(store, 64),
            "swizzle" => Self::Swizzle,
            "bpermute" => Self::Gather,
            "permute" => Self::Scatter,
            _ => {
                let stem = action.trim_end_matches("_rtn");
                let operation = match (stem, class) {
                    ("wrxchg", _) => "swap".into(),
                    ("cmpst", "b") => "cmpswap".into(),
                    (_, "f") => format!("{stem}_f"),
                    ("min" | "max", "i") => format!("s{stem}"),
                    ("min" | "max", _) => format!("u{stem}"),
                    _ => stem.into(),
                };
                single(Transfer::Atomic(Atomic::named(&operation, bytes)?), stem != action)
            }
        })
    }
}

impl Unit<'_> {
    pub(super) fn lds(&mut self, operation: Operation, [word, second]: [u32; 2]) -> Result<(), Fault> {
        if bit(word, 16) {
            stop(format_args!("unknown opcode: a ds instruction with the gds modifier"));
        }
        let [data0, data1, result] =
            [8, 16, 24].map(|low| bits(second, low, 8) + register_bank(bit(word, 25)));
        let addresses = self.wave.vectors[bits(second, 0, 8) as usize];
        let place = |lane: usize, offset: u32| Place::Shared(addresses[lane].wrapping_add(offset));
        let offset = bits(word, 0, 16);
        let named_lane = |lane: usize| addresses[lane].wrapping_add(offset) as usize / 4 % LANES;
        let exec = self.wave.exec();
        match operation {
            Operation::Single { transfer, returns, expected_first } => {
                let (data, expected) = if expected_first { (data1, data0) } else { (data0, data1) };
                let registers = Registers { data, expected, result: returns.then_some(result) };
                lanes(exec)
                    .try_for_each(|lane| self.transfer(transfer, lane, place(lane, offset), registers))?;
            }
            Operation::Double { transfer, words, stride } => {
                for (index, data) in (0..).zip([data0, data1]) {
                    let registers = Registers { data, expected: data, result: Some(result + index * words) };
                    let offset = bits(word, index * 8, 8) * stride;
                    lanes(exec)
                        .try_for_each(|lane| self.transfer(transfer, lane, place(lane, offset), registers))?;
                }
            }
            Operation::Swizzle => {
                self.gather(result, addresses, |lane| swizzle(offset, lane as u32) as usize)
            }
            Operation::Gather => self.gather(result, self.wave.vectors[data0 as usize], named_lane),
            Operation::Scatter => {
                let mut received = [0; LANES];
                lanes(exec)
                    .for_each(|lane| received[named_lane(lane)] = self.wave.vectors[data0 as usize][lane]);
                self.gather(result, received, |lane| lane);
            }
        }
        Ok(())
    }

    /// An inactive lane gives zero.
    fn gather(&mut self, result: u32, values: [u32; LANES], source: impl Fn(usize) -> usize) {
        let exec = self.wave.exec();
        for lane in lanes(exec) {
            let from = source(lane);
            self.wave.vectors[result as usize][lane] = if exec >> from & 1 == 1 { values[from] } else { 0 };
        }
    }
}

fn swizzle(pattern: u32, lane: u32) -> u32 {
    match pattern >> 14 {
        0 | 1 => lane & 32 | (lane & bits(pattern, 0, 5) | bits(pattern, 5, 5)) ^ bits(pattern, 10, 5),
        2 => lane & !3 | bits(pattern, lane % 4 * 2, 2),
        _ => stop(format_args!("unknown opcode ds_swizzle_b32 in its rotate or FFT mode")),
    }
}
