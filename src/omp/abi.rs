//! The structures that clang hands over, and all that differs between LLVM versions.
//!
//! | LLVM | Entry | Kernel arguments | A mapped pointer |
//! |---|---|---|---|
//! | 19 | 32 bytes | version 3 | `PTR_AND_OBJ` |
//! | 20, 21 | 56 bytes, version 1 | version 3 | `PTR_AND_OBJ` |
//! | 22 | 56 bytes, version 1 | version 3 | also `ATTACH` |
//! | 23 | 56 bytes, version 1 | version 5 | also `ATTACH` |
//!
//! The layouts are told apart by content, because the libraries of one process may come from several versions
//! and all bind to whichever `libomptarget` was loaded first.

use std::ffi::{CStr, c_char, c_void};
use std::ops::RangeInclusive;
use std::slice;
use std::sync::LazyLock;

use super::host_memory;
use super::item::{Item, MapType, Strided};
use super::source::{Origin, file_holding};
use crate::plugins::Address;
use crate::runtime::{Error, Result};

/// The LLVM versions whose programs run.
pub const LLVM_VERSIONS: RangeInclusive<u32> = 19..=23;
/// The launch environment is a hidden first parameter.
const ARGUMENTS_UP_TO_22: u32 = 3;
/// It is the last item, and a kernel for the CPU takes one array of pointers to its arguments.
const ARGUMENTS_OF_23: u32 = 5;
const ENTRY_VERSION: u16 = 1;
const PRODUCER_OPENMP: u16 = 1;
/// A function, or from LLVM 22 on a table of virtual functions.
const ENTRY_INDIRECT: u32 = 0x8 | 0x20;
const ENTRY_REQUIRES: u32 = 0x10;

/// The file name and soname under which programs of an LLVM version look for the library.
pub fn soname(version: u32) -> String {
    format!("libomptarget.so.{version}.1")
}

pub(crate) fn unsupported(what: impl std::fmt::Display) -> Error {
    let (first, last) = LLVM_VERSIONS.into_inner();
    Error::invalid(format!("{what}; omptgt runs programs built with LLVM {first} to {last}"))
}

/// `ident_t`: where a construct is.
#[repr(C)]
pub struct Ident {
    reserved: [i32; 4],
    source: *const c_char,
}

impl Ident {
    /// # Safety
    /// It is null or clang's, and its library stays loaded while the result is used.
    pub(super) unsafe fn origin(this: *const Self) -> Origin {
        // SAFETY: by the caller's promise.
        unsafe { this.as_ref().map_or(Origin::default(), |ident| Origin::at(ident.source)) }
    }
}

/// `__tgt_bin_desc`: the images and entries of one program or library.
#[repr(C)]
pub struct Descriptor {
    image_count: i32,
    images: *const DeviceImage,
    entries: [Address; 2],
}

#[repr(C)]
struct DeviceImage {
    bytes: [Address; 2],
    entries: [Address; 2],
}

#[derive(Debug, PartialEq)]
pub(super) enum Entry {
    Region {
        id: Address,
        name: String,
    },
    Global {
        host: Address,
        name: String,
        size: u64,
    },
    /// The variable `name` holds the device's address for `size` bytes at `host`.
    Indirect {
        host: Address,
        name: String,
        size: u64,
    },
    Requires(u64),
}

/// # Safety
/// `count` values lie at `start`, unless it is null.
unsafe fn array<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: by the caller's promise.
    if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, count) } }
}

impl Descriptor {
    /// The address and bytes of each image.
    pub(super) fn images(&self) -> impl Iterator<Item = (Address, Vec<u8>)> {
        // SAFETY: only clang makes descriptors.
        let images = unsafe { array(self.images, self.image_count.max(0) as usize) };
        images.iter().map(|image| (image.bytes[0], host_memory::to_vec(image.bytes[0]..image.bytes[1])))
    }

    pub(super) fn entries(&self) -> Result<Vec<Entry>> {
        // SAFETY: each entry but that of `requires` points to its name.
        let name = |at| unsafe { CStr::from_ptr(at as *const c_char) }.to_string_lossy().into_owned();
        parse_entries(&host_memory::to_vec(self.entries[0]..self.entries[1]), name)
    }
}

fn parse_entries(table: &[u8], name_at: impl Fn(Address) -> String) -> Result<Vec<Entry>> {
    let words: Vec<u64> = table.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
    let entry = |host, name, size, flags: u32, data| match size {
        _ if flags & ENTRY_REQUIRES != 0 => Entry::Requires(data),
        0 => Entry::Region { id: host, name: name_at(name) },
        _ if flags & ENTRY_INDIRECT != 0 => Entry::Indirect { host, name: name_at(name), size },
        _ => Entry::Global { host, name: name_at(name), size },
    };
    // In the old layout only `requires` starts with 0, as every entry of the new one does.
    let is_old =
        |&[host, _, size, flags]: &[u64; 4]| host != 0 || (size, flags as u32) == (0, ENTRY_REQUIRES);
    if let (old, []) = words.as_chunks()
        && old.iter().all(is_old)
    {
        let read = |&[host, name, size, last]: &[u64; 4]| entry(host, name, size, last as u32, last >> 32);
        return Ok(old.iter().map(read).collect());
    }
    let (new, rest) = words.as_chunks::<7>();
    if !rest.is_empty() || new.iter().any(|record| record[0] != 0 || record[1] as u16 != ENTRY_VERSION) {
        return Err(unsupported("the table of offload entries has an unknown layout or version"));
    }
    let ours = new.iter().filter(|record| (record[1] >> 16) as u16 == PRODUCER_OPENMP);
    Ok(ours
        .map(|&[_, head, host, name, size, data, _]| entry(host, name, size, (head >> 32) as u32, data))
        .collect())
}

/// A function that clang makes from `declare mapper`. It calls [`push_component`] with its first argument.
type Mapper = unsafe extern "C" fn(*mut c_void, Address, Address, i64, u64, *const c_char);

/// The map clauses of a construct, as parallel arrays.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Clauses {
    pub bases: *mut Address,
    pub begins: *const Address,
    pub sizes: *const i64,
    pub types: *const u64,
    pub names: *const *const c_char,
    pub mappers: *const Option<Mapper>,
}

impl Clauses {
    /// The items, each followed by what its mapper makes of it.
    ///
    /// # Safety
    /// The arrays are clang's, and have `count` values.
    pub(super) unsafe fn items(&self, count: usize) -> Result<Vec<Item>> {
        let mut items: Vec<Item> = Vec::with_capacity(count);
        for index in 0..count {
            // SAFETY: by the caller's promise. Only the names and the mappers may be missing.
            let (mut item, mapper, name) = unsafe {
                let name = array(self.names, count).get(index).copied().unwrap_or_default();
                let (base, begin) = (*self.bases.add(index), *self.begins.add(index));
                let item =
                    Item::new(base, begin, *self.sizes.add(index), *self.types.add(index), Origin::at(name));
                (item, array(self.mappers, count).get(index).copied().flatten(), name)
            };
            item.argument = Some(index as u32);
            let mut pieces = vec![];
            if item.has(MapType::NON_CONTIG) {
                // SAFETY: the array has `count` values.
                let next = unsafe { array(self.types, count) }.get(index + 1).copied().unwrap_or(0);
                let is_only_member = !MapType::from_bits_retain(next).intersects(MapType::MEMBER_OF);
                let parent = items.last().filter(|parent| is_only_member && !parent.is_member());
                pieces.extend(strided(&item, parent)?.runs().map(|run| item.part(run)));
            } else {
                pieces.extend(mapper.map(|_| item));
            }
            item.is_replaced = item.has(MapType::NON_CONTIG) || mapper.is_some();
            if !item.is_replaced {
                item.check()?;
            }
            items.push(item);
            for piece in pieces {
                let first = items.len();
                match mapper {
                    // SAFETY: the mapper is the program's, and passes the handle back to `push_component`.
                    Some(mapper) => unsafe {
                        piece.check()?;
                        let handle = (&raw mut items).cast();
                        mapper(handle, piece.base, piece.begin, piece.size as i64, piece.kind.bits(), name);
                    },
                    None => items.push(piece),
                }
                items[first..].iter_mut().try_for_each(|pushed| pushed.inherit(&piece).check())?;
            }
        }
        Ok(items)
    }
}

/// The (offset, count, stride) triples that an item points to, the outermost first and the element last.
///
/// The item's size is their number. But up to LLVM 22, if the last count is not a constant, it is the bytes of
/// that many elements. So the list ends at the first element that agrees with either reading, unless that is a
/// dimension of one row, as the smaller strides after it then show.
fn dimensions(item: &Item) -> Option<Vec<[u64; 3]>> {
    const MOST: u64 = 16;
    let triple = |index: u64| [0, 8, 16].map(|field| host_memory::pointer(item.begin + 24 * index + field));
    let ends_by_number = |index| index + 1 == item.size && matches!(triple(index), [0, 1, _] | [0, _, 1]);
    let ends_by_bytes = |index: u64| {
        let ([_, count, _], [offset, rows, size]) = (triple(index - 1), triple(index));
        let is_row = || {
            let is_inner = |inner| (1..=size).contains(&triple(inner)[2]);
            item.size <= MOST && (index + 1..item.size).all(is_inner) && ends_by_number(item.size - 1)
        };
        (offset, rows) == (0, 1) && count.wrapping_mul(size) == item.size && (item.size <= index || !is_row())
    };
    let last = (1..MOST).find(|&index| ends_by_number(index) || ends_by_bytes(index))?;
    Some((0..=last).map(triple).collect())
}

/// The elements of a strided item.
///
/// From LLVM 23 on, an offset is in bytes and the element is (0, size, 1). Before, the element is (0, 1, size)
/// and an offset counts rows; but a stride is the row's size times the step, and clang passes neither alone.
/// For the innermost dimension a row is an element. Further out, an offset is then right only with a step of 1.
fn strided(item: &Item, parent: Option<&Item>) -> Result<Strided> {
    // A member's base is its struct's. If it is the only one, the struct's item starts at its first element.
    let is_member = item.is_member() && !item.has(MapType::PTR_AND_OBJ);
    if item.size == 0 && !is_member {
        return Ok(Strided::default());
    }
    // Up to 21, a member has no dimensions.
    let mut outer =
        (!is_member || parent.is_some()).then(|| dimensions(item)).flatten().ok_or_else(|| {
            let reason = "clang does not say where this strided section of a struct's member is";
            Error::invalid(format!("{reason}; update it through a pointer to the member"))
        })?;
    let [_, count, stride] = outer.pop().unwrap_or_default();
    // Elements of one byte look alike, and then only the name under which we were loaded tells.
    static IS_LLVM_23: LazyLock<bool> =
        LazyLock::new(|| file_holding(strided as *const () as Address).ends_with(&soname(23)));
    let (element, is_in_bytes) = (count.wrapping_mul(stride), count > 1 || (stride == 1 && *IS_LLVM_23));
    let offsets = outer.iter().enumerate().map(|(index, &[offset, _, stride])| match is_in_bytes {
        true => offset,
        false => offset.wrapping_mul(if index + 1 == outer.len() { element } else { stride }),
    });
    let start = match parent.filter(|_| is_member) {
        Some(parent) => parent.begin,
        None => offsets.fold(item.origin(), u64::wrapping_add),
    };
    Ok(Strided { start, element, steps: outer.iter().map(|&[_, count, stride]| (count, stride)).collect() })
}

/// Adds an item to a mapper's result.
///
/// # Safety
/// `handle` is the one that the running mapper was given, and the rest is clang's.
pub unsafe fn push_component(
    handle: *mut c_void,
    base: Address,
    begin: Address,
    size: i64,
    kind: u64,
    name: *const c_char,
) {
    // SAFETY: by the caller's promise.
    unsafe { (*handle.cast::<Vec<Item>>()).push(Item::new(base, begin, size, kind, Origin::at(name))) }
}

#[derive(Clone, Copy)]
pub(super) enum Convention {
    EnvironmentFirst,
    ArrayOfPointers,
}

/// `__tgt_kernel_arguments`.
#[repr(C)]
pub struct KernelArguments {
    version: u32,
    pub(super) count: u32,
    pub(super) clauses: Clauses,
    pub(super) trip_count: u64,
    flags: u64,
    pub(super) teams: [i32; 3],
    pub(super) threads: [i32; 3],
    pub(super) shared: u32,
}

impl KernelArguments {
    /// # Safety
    /// It points to kernel arguments of some version, which all start with that number.
    pub(super) unsafe fn read<'a>(this: *const Self) -> Result<&'a Self> {
        // SAFETY: by the caller's promise.
        match unsafe { this.cast::<u32>().read() } {
            // SAFETY: both have this layout.
            ARGUMENTS_UP_TO_22 | ARGUMENTS_OF_23 => Ok(unsafe { &*this }),
            other => Err(unsupported(format_args!("the region passes kernel arguments of version {other}"))),
        }
    }

    /// How the kernel takes its parameters.
    pub(super) fn convention(&self, is_gpu: bool) -> Result<Convention> {
        match self.version {
            ARGUMENTS_OF_23 if is_gpu => {
                let reason =
                    "the region was built with LLVM 23, whose programs omptgt runs only on the CPU so far";
                Err(Error::invalid(reason))
            }
            ARGUMENTS_OF_23 => Ok(Convention::ArrayOfPointers),
            _ => Ok(Convention::EnvironmentFirst),
        }
    }

    pub(super) fn is_nowait(&self) -> bool {
        self.flags & 1 != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(words: &[u64]) -> Result<Vec<Entry>> {
        parse_entries(&words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>(), |at| {
            format!("n{at}")
        })
    }

    #[test]
    fn seven_old_entries_are_not_taken_for_four_new_ones() {
        let mut words = vec![0, 0x1_0001, 0, 8 << 32 | 0x10];
        words.extend([[0x100, 2, 0, 0]; 6].as_flattened());
        let entries = parse(&words).unwrap();
        assert_eq!(entries.len(), 7);
        assert_eq!(entries[..2], [Entry::Requires(8), Entry::Region { id: 0x100, name: "n2".into() }]);
    }

    #[test]
    fn four_new_entries_are_not_taken_for_seven_old_ones() {
        let entries = parse([[0, 0x1_0001, 0x100, 2, 4, 0, 0]; 4].as_flattened()).unwrap();
        assert_eq!(entries.len(), 4);
        assert_eq!(entries[3], Entry::Global { host: 0x100, name: "n2".into(), size: 4 });
    }

    #[test]
    fn the_number_of_dimensions_is_found_whichever_the_size_means() {
        let count = |size, triples: &[[u64; 3]]| {
            let mut padded = [[0; 3]; 16];
            padded[..triples.len()].copy_from_slice(triples);
            let item = Item::new(0, padded.as_ptr() as Address, size, 0, Origin::default());
            dimensions(&item).map(|found| found.len())
        };
        let (grid, column) =
            ([[0, 2, 64], [1, 2, 4], [0, 1, 4]], [[0, 2, 256], [3, 1, 32], [0, 1, 4], [0, 1, 4]]);
        assert_eq!([count(3, &grid), count(8, &grid), count(4, &column)], [Some(3), Some(3), Some(4)]);
        // Another list follows, and has an element just where 8 dimensions would end.
        assert_eq!(count(8, &[&grid[..], &[[0, 9, 512]], &column].concat()), Some(3));
        assert_eq!(count(0, &[]), None);
    }

    #[test]
    fn unknown_versions_are_refused_by_name() {
        let entry = parse(&[0, 0x1_0002, 0x100, 2, 4, 0, 0]).unwrap_err().to_string();
        assert!(entry.contains("unknown layout or version") && entry.contains("LLVM 19 to 23"), "{entry}");
        // SAFETY: the version is read first.
        let arguments = unsafe { KernelArguments::read(std::ptr::from_ref(&9u32).cast()) };
        assert!(arguments.err().unwrap().to_string().contains("version 9"));
    }
}
