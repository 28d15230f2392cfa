//! Assignment of arrays, for which flang calls its runtime.

use crate::settings::Failure;
use crate::{arch, report};

/// The start of `CFI_cdesc_t`, as flang lays it out. A [`Dimension`] for each rank follows.
#[repr(C)]
struct Descriptor {
    base: *mut u8,
    element_len: usize,
    version: i32,
    rank: u8,
    type_code: i8,
    attribute: u8,
    extra: u8,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Dimension {
    lower_bound: isize,
    extent: isize,
    /// In bytes.
    stride: isize,
}

const ALLOCATABLE: u8 = 2;
const CHARACTER: i8 = 40;
const DERIVED: i8 = 42;

/// A descriptor that flang has made, with the memory that it describes.
#[derive(Clone, Copy)]
struct Array(*mut Descriptor);

impl Array {
    fn head(&self) -> &Descriptor {
        // SAFETY: it is flang's.
        unsafe { &*self.0 }
    }

    fn place_of(self, axis: usize) -> *mut Dimension {
        self.0.wrapping_add(1).cast::<Dimension>().wrapping_add(axis)
    }

    fn dimensions(self) -> impl Iterator<Item = Dimension> {
        // SAFETY: there is one for each rank.
        (0..self.head().rank as usize).map(move |axis| unsafe { self.place_of(axis).read() })
    }

    fn len(self) -> usize {
        self.dimensions().fold(1, |len, dimension| len * dimension.extent.max(0) as usize)
    }

    /// In Fortran's order. A scalar stands for every element.
    fn element(self, mut index: usize) -> *mut u8 {
        self.dimensions().fold(self.head().base, |address, Dimension { extent, stride, .. }| {
            let extent = extent.max(1) as usize;
            let along = index % extent;
            index /= extent;
            address.wrapping_offset(along as isize * stride)
        })
    }

    /// The addresses of its first byte, and of the one after its last.
    fn bounds(self) -> (usize, usize) {
        let start = self.head().base.addr();
        self.dimensions().fold((start, start + self.head().element_len), |(low, high), dimension| {
            let reach = (dimension.extent - 1) * dimension.stride;
            (low.wrapping_add_signed(reach.min(0)), high.wrapping_add_signed(reach.max(0)))
        })
    }

    fn has_shape_of(self, other: Self) -> bool {
        let mut others = other.dimensions();
        self.dimensions()
            .all(|own| others.next().is_none_or(|other| own.extent.max(0) == other.extent.max(0)))
    }

    fn allocate_like(self, other: Self) {
        let mut stride = other.head().element_len as isize;
        for (axis, dimension) in other.dimensions().enumerate() {
            // SAFETY: an assignment's sides have the same rank, unless the right is a scalar.
            unsafe { self.place_of(axis).write(Dimension { stride, ..dimension }) };
            stride *= dimension.extent.max(0);
        }
        // SAFETY: it is flang's, and nothing borrows it now.
        unsafe {
            ((*self.0).base, (*self.0).element_len) = (allocate(stride as usize), other.head().element_len)
        };
    }
}

fn allocate(len: usize) -> *mut u8 {
    let block = arch::malloc(len.max(1));
    if block.is_null() {
        report::fail(Failure::AssignmentNeedsHeap);
    }
    block
}

fn assign(to: Array, from: Array) {
    let (to_len, from_len) = (to.head().element_len, from.head().element_len);
    let is_allocatable = to.head().attribute == ALLOCATABLE;
    if to.head().type_code == DERIVED {
        report::fail(Failure::AssignmentOfDerivedType);
    }
    if to.head().base.is_null() {
        if !is_allocatable || to.head().rank != from.head().rank {
            report::fail(Failure::AssignmentToNothing);
        }
        to.allocate_like(from);
    } else if !to.has_shape_of(from)
        || (to_len != from_len && (is_allocatable || to.head().type_code != CHARACTER))
    {
        // Mapped memory cannot be told from the heap's, and must not be freed.
        report::fail(Failure::AssignmentReshapes);
    }
    let (count, to_len) = (to.len(), to.head().element_len);
    if count == 0 {
        return;
    }
    let ((to_start, to_end), (from_start, from_end)) = (to.bounds(), from.bounds());
    let overlaps = to_start < from_end && from_start < to_end;
    let copy = if overlaps { allocate(count * from_len) } else { core::ptr::null_mut() };
    let (copied, in_copy) = (to_len.min(from_len), |index: usize| copy.wrapping_add(index * from_len));
    // SAFETY: each address is that of an element, or of its place in the copy.
    unsafe {
        for index in 0..if overlaps { count } else { 0 } {
            in_copy(index).copy_from_nonoverlapping(from.element(index), from_len);
        }
        for index in 0..count {
            let element = to.element(index);
            element.copy_from_nonoverlapping(
                if overlaps { in_copy(index) } else { from.element(index) },
                copied,
            );
            element.add(copied).write_bytes(b' ', to_len - copied);
        }
        if overlaps {
            arch::free(copy);
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _FortranAAssign(
    to: *mut Descriptor,
    from: *mut Descriptor,
    _file: *const u8,
    _line: i32,
) {
    assign(Array(to), Array(from));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _FortranAAssignTemporary(
    to: *mut Descriptor,
    from: *mut Descriptor,
    _: *const u8,
    _: i32,
) {
    assign(Array(to), Array(from));
}
