//! One item of a map or motion clause.

use std::fmt;
use std::ops::Range;

use super::host_memory;
use super::source::Origin;
use crate::plugins::Address;
use crate::runtime::{Error, Result};

bitflags::bitflags! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub(super) struct MapType: u64 {
        const TO = 0x1;
        const FROM = 0x2;
        const ALWAYS = 0x4;
        const DELETE = 0x8;
        /// The base is the address of a pointer, which is attached to the item.
        const PTR_AND_OBJ = 0x10;
        const PARAM = 0x20;
        /// `use_device_ptr` or `use_device_addr`.
        const RETURN_PARAM = 0x40;
        const PRIVATE = 0x80;
        /// The base is the value itself.
        const LITERAL = 0x100;
        const IMPLICIT = 0x200;
        const CLOSE = 0x400;
        const PRESENT = 0x1000;
        const HOLD = 0x2000;
        /// Maps nothing, and attaches the pointer at the base to what the item begins in.
        const ATTACH = 0x4000;
        const NULL_IF_ABSENT = 0x8000;
        const NON_CONTIG = 1 << 44;
        const MEMBER_OF = 0xffff << 48;
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Item {
    pub base: Address,
    pub begin: Address,
    pub size: u64,
    pub kind: MapType,
    pub name: Origin,
    /// Its place in the construct's arrays; `None` if a mapper or a stride made it.
    pub argument: Option<u32>,
    /// The items after it do its mapping, and it remains only as a parameter.
    pub is_replaced: bool,
    /// It found nothing on entry, so the same construct's exit must leave alone what others mapped since.
    pub was_absent: bool,
}

impl Item {
    pub fn new(base: Address, begin: Address, size: i64, kind: u64, name: Origin) -> Self {
        let kind = MapType::from_bits_retain(kind);
        let mut item = Self {
            base,
            begin,
            size: size as u64,
            kind,
            name,
            argument: None,
            is_replaced: false,
            was_absent: false,
        };
        // For a captured `this`, clang passes the lambda's field a second time, and not what it points to.
        if item.is_capture() && begin == base {
            item.begin = host_memory::pointer(base);
        }
        item
    }

    /// Whether it has any of these bits.
    pub fn has(&self, bits: MapType) -> bool {
        self.kind.intersects(bits)
    }

    pub fn is_member(&self) -> bool {
        self.has(MapType::MEMBER_OF)
    }

    /// A variable that a lambda captured: the base is the lambda's pointer to it.
    pub fn is_capture(&self) -> bool {
        self.kind.contains(MapType::PTR_AND_OBJ | MapType::LITERAL | MapType::IMPLICIT)
    }

    /// Whether it stands for storage in the present table.
    pub fn is_storage(&self) -> bool {
        !self.is_replaced && !self.has(MapType::LITERAL | MapType::PRIVATE | MapType::ATTACH)
    }

    /// What it covers. An item that only attaches a pointer covers nothing.
    pub fn range(&self) -> Range<Address> {
        let size = if self.has(MapType::ATTACH | MapType::LITERAL) { 0 } else { self.size };
        self.begin..self.begin.saturating_add(size)
    }

    /// The pointer that it attaches.
    pub fn pointer(&self) -> Option<Range<Address>> {
        let attaches = self.has(MapType::PTR_AND_OBJ | MapType::ATTACH) && !self.has(MapType::PRIVATE);
        (attaches && !self.is_replaced).then(|| self.base..self.base + size_of::<Address>() as u64)
    }

    /// The host address from which the program indexes it.
    pub fn origin(&self) -> Address {
        match self.has(MapType::PTR_AND_OBJ | MapType::ATTACH) {
            true if self.is_capture() => self.begin,
            true => host_memory::pointer(self.base),
            false => self.base,
        }
    }

    /// One contiguous run of a strided item.
    pub fn part(&self, run: Range<Address>) -> Self {
        let kind = self.kind - MapType::NON_CONTIG - MapType::PTR_AND_OBJ;
        Self::new(run.start, run.start, (run.end - run.start) as i64, kind.bits(), self.name)
    }

    /// Takes the modifiers of the item whose mapper made this one, as clang passes on only `to` and `from`, and
    /// its name, as a mapper's own variable is the same for every item.
    pub fn inherit(&mut self, original: &Self) -> &Self {
        self.kind |= original.kind & (MapType::ALWAYS | MapType::DELETE | MapType::HOLD | MapType::CLOSE);
        if original.range().contains(&self.begin) {
            self.kind |= original.kind & MapType::PRESENT;
        }
        self.kind -= MapType::PARAM | MapType::RETURN_PARAM;
        self.name = original.name;
        self
    }

    pub fn check(&self) -> Result<()> {
        let problem = match self.size.cast_signed() {
            _ if MapType::from_bits(self.kind.bits()).is_none() => "has a map type that is not known",
            _ if self.has(MapType::LITERAL | MapType::ATTACH) => return Ok(()),
            ..=-1 => "has a negative size",
            _ if self.begin.checked_add(self.size).is_none() => "runs past the end of memory",
            1.. if self.begin == 0 && self.has(MapType::TO | MapType::FROM) => "starts at a null pointer",
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("{self} {problem}")))
    }
}

/// Names host storage, by its variable if that is known.
pub(super) fn describe(variable: Option<&str>, begin: Address, size: u64) -> String {
    let extent = format!("{} bytes at {begin:#x}", size.cast_signed());
    variable.map_or_else(|| format!("an item of {extent}"), |name| format!("`{name}` ({extent})"))
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe(self.name.variable().as_deref(), self.begin, self.size))
    }
}

/// Elements at regular distances along several dimensions.
#[derive(Debug, Clone, Default)]
pub(super) struct Strided {
    pub start: Address,
    pub element: u64,
    /// The count and the stride in bytes of each dimension, the outermost first.
    pub steps: Vec<(u64, u64)>,
}

impl Strided {
    /// Makes one element of each innermost dimension that has no gaps in any of `shapes`.
    pub fn widen<const N: usize>(mut shapes: [Self; N]) -> [Self; N] {
        let is_dense = |shape: &Self| shape.steps.last().is_some_and(|&(_, stride)| stride == shape.element);
        while shapes.iter().all(is_dense) {
            for shape in &mut shapes {
                shape.element = shape.element.saturating_mul(shape.steps.pop().map_or(1, |(count, _)| count));
            }
        }
        shapes
    }

    /// Its elements in order.
    pub fn elements(self) -> impl Iterator<Item = Range<Address>> {
        let count =
            self.steps.iter().fold(u64::from(self.element > 0), |all, step| all.saturating_mul(step.0));
        (0..count).map(move |index| {
            let step = |(address, rest): (Address, u64), &(count, stride): &(u64, u64)| {
                (address.wrapping_add((rest % count).wrapping_mul(stride)), rest / count)
            };
            let (start, _) = self.steps.iter().rev().fold((self.start, index), step);
            start..start.saturating_add(self.element)
        })
    }

    /// Its contiguous runs in order.
    pub fn runs(self) -> impl Iterator<Item = Range<Address>> {
        let [widened] = Self::widen([self]);
        widened.elements()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dense_dimensions_become_one_run() {
        let runs = |steps: &[(u64, u64)]| {
            Strided { start: 100, element: 4, steps: steps.into() }.runs().collect::<Vec<_>>()
        };
        assert_eq!(runs(&[(2, 64), (2, 4)]), [100..108, 164..172]);
        assert_eq!(runs(&[(2, 64), (2, 8)]), [100..104, 108..112, 164..168, 172..176]);
        assert_eq!(runs(&[(2, 64), (0, 4)]), []);
    }

    #[test]
    fn impossible_items_are_refused() {
        let refusal =
            |begin, size, kind| Item::new(begin, begin, size, kind, Origin::default()).check().unwrap_err();
        assert_eq!(refusal(0x10, -8, 1).to_string(), "an item of -8 bytes at 0x10 has a negative size");
        assert!(refusal(0, 8, 1).to_string().contains("null pointer"));
        assert!(refusal(0x10, 8, 1 << 30).to_string().contains("not known"));
    }
}
