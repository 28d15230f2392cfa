//! `omp_alloc` and its family. Every memory space is the device's heap.

use core::ptr::{from_ref, null_mut, with_exposed_provenance};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::settings::Failure;
use crate::{arch, record, report, scratch};

/// `omp_allocator_handle_t`: a small number for a predefined one, and otherwise an address.
type Handle = usize;

const NULL_ALLOCATOR: Handle = 0;
const DEFAULT_ALLOCATOR: Handle = 1;
const LAST_PREDEFINED: Handle = 1024;
const LEAST_ALIGNMENT: usize = 16;

pub const ALIGNMENT: u32 = 2;
pub const POOL_SIZE: u32 = 4;
pub const FALLBACK: u32 = 5;
const FALLBACK_ALLOCATOR: u32 = 6;
const DEFAULT_VALUE: usize = usize::MAX;
const TO_DEFAULT: usize = 11;
pub const TO_NULL: usize = 12;
const TO_ABORT: usize = 13;
const TO_ALLOCATOR: usize = 14;

#[repr(C)]
pub struct Trait {
    pub key: u32,
    pub value: usize,
}

struct Allocator {
    alignment: usize,
    pool_size: usize,
    used: AtomicUsize,
    fallback: usize,
    fallback_allocator: Handle,
}

/// In front of each block.
#[derive(Clone, Copy)]
struct Header {
    start: *mut u8,
    size: usize,
    allocator: Handle,
}

fn custom(handle: Handle) -> Option<&'static Allocator> {
    // SAFETY: OpenMP has a program use only handles from `omp_init_allocator` that it has not destroyed.
    (handle > LAST_PREDEFINED).then(|| unsafe { &*with_exposed_provenance(handle) })
}

fn take(size: usize, alignment: usize, allocator: Handle) -> Option<*mut u8> {
    let start = arch::malloc(size.checked_add(size_of::<Header>() + alignment)?);
    if start.is_null() {
        return None;
    }
    let block = start.map_addr(|start| (start + size_of::<Header>()).next_multiple_of(alignment));
    // SAFETY: there is room for it in front of the block, which is aligned.
    unsafe { block.cast::<Header>().sub(1).write(Header { start, size, allocator }) };
    Some(block)
}

impl Allocator {
    fn take(&self, size: usize, alignment: usize) -> Option<*mut u8> {
        let grow = |used: usize| used.checked_add(size).filter(|&used| used <= self.pool_size);
        self.used.fetch_update(Relaxed, Relaxed, grow).ok()?;
        let block = take(size, alignment, from_ref(self).expose_provenance());
        if block.is_none() {
            self.used.fetch_sub(size, Relaxed);
        }
        block
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn omp_aligned_alloc(alignment: usize, size: usize, handle: Handle) -> *mut u8 {
    if size == 0 || !alignment.is_power_of_two() {
        return null_mut();
    }
    let mut alignment = alignment.max(LEAST_ALIGNMENT);
    let mut handle = if handle == NULL_ALLOCATOR { omp_get_default_allocator() } else { handle };
    while let Some(allocator) = custom(handle) {
        alignment = alignment.max(allocator.alignment);
        if let Some(block) = allocator.take(size, alignment) {
            return block;
        }
        handle = match allocator.fallback {
            TO_NULL => return null_mut(),
            TO_ABORT => report::fail(Failure::AllocatorEmpty),
            TO_ALLOCATOR => allocator.fallback_allocator,
            _ => DEFAULT_ALLOCATOR,
        };
    }
    take(size, alignment, handle).unwrap_or(null_mut())
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_alloc(size: usize, handle: Handle) -> *mut u8 {
    omp_aligned_alloc(1, size, handle)
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_aligned_calloc(alignment: usize, count: usize, size: usize, handle: Handle) -> *mut u8 {
    let size = count.saturating_mul(size);
    let block = omp_aligned_alloc(alignment, size, handle);
    if !block.is_null() {
        // SAFETY: it is new, and has that size.
        unsafe { block.write_bytes(0, size) };
    }
    block
}

#[unsafe(no_mangle)]
extern "C" fn omp_calloc(count: usize, size: usize, handle: Handle) -> *mut u8 {
    omp_aligned_calloc(1, count, size, handle)
}

/// # Safety
/// The block is null, or came from this family and is in use.
unsafe fn header(block: *mut u8) -> Option<Header> {
    // SAFETY: by the caller's promise.
    (!block.is_null()).then(|| unsafe { block.cast::<Header>().sub(1).read() })
}

/// # Safety
/// As for [`header`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_free(block: *mut u8, _: Handle) {
    // SAFETY: by the caller's promise.
    let Some(header) = (unsafe { header(block) }) else { return };
    if let Some(allocator) = custom(header.allocator) {
        allocator.used.fetch_sub(header.size, Relaxed);
    }
    // SAFETY: that is where `take` had it from.
    unsafe { arch::free(header.start) };
}

/// # Safety
/// As for [`header`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_realloc(
    old: *mut u8,
    size: usize,
    handle: Handle,
    old_handle: Handle,
) -> *mut u8 {
    // SAFETY: by the caller's promise, and no more is copied than both blocks have.
    unsafe {
        let Some(header) = header(old) else { return omp_alloc(size, handle) };
        let new = omp_alloc(size, if handle == NULL_ALLOCATOR { header.allocator } else { handle });
        if !new.is_null() {
            new.copy_from_nonoverlapping(old, size.min(header.size));
        }
        if !new.is_null() || size == 0 {
            omp_free(old, old_handle);
        }
        new
    }
}

/// # Safety
/// There are `count` traits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_init_allocator(_space: usize, count: i32, traits: *const Trait) -> Handle {
    let value = |key: u32, default: usize| {
        // SAFETY: by the caller's promise.
        let mut all = (0..count.max(0) as usize).map(|index| unsafe { &*traits.add(index) });
        all.find(|given| given.key == key && given.value != DEFAULT_VALUE)
            .map_or(default, |given| given.value)
    };
    let allocator = Allocator {
        alignment: value(ALIGNMENT, 1),
        pool_size: value(POOL_SIZE, usize::MAX),
        used: AtomicUsize::new(0),
        fallback: value(FALLBACK, TO_DEFAULT),
        fallback_allocator: value(FALLBACK_ALLOCATOR, DEFAULT_ALLOCATOR),
    };
    if allocator.alignment.is_power_of_two() {
        from_ref(scratch::leak(allocator)).expose_provenance()
    } else {
        NULL_ALLOCATOR
    }
}

/// # Safety
/// Nothing uses the allocator afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_destroy_allocator(handle: Handle) {
    if let Some(allocator) = custom(handle) {
        // SAFETY: by the caller's promise; `omp_init_allocator` allocated it.
        unsafe { arch::free(from_ref(allocator).cast_mut().cast()) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_default_allocator() -> Handle {
    record::controls().allocator.max(DEFAULT_ALLOCATOR)
}

#[unsafe(no_mangle)]
extern "C" fn omp_set_default_allocator(handle: Handle) {
    record::own().controls.update(|controls| record::Controls { allocator: handle, ..controls });
}

// The same, as clang calls them for `allocate` and `uses_allocators`.

#[unsafe(no_mangle)]
extern "C" fn __kmpc_alloc(_: i32, size: usize, handle: Handle) -> *mut u8 {
    omp_alloc(size, handle)
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_aligned_alloc(_: i32, alignment: usize, size: usize, handle: Handle) -> *mut u8 {
    omp_aligned_alloc(alignment, size, handle)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __kmpc_free(_: i32, block: *mut u8, handle: Handle) {
    // SAFETY: clang frees what it allocated.
    unsafe { omp_free(block, handle) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __kmpc_init_allocator(_: i32, space: usize, count: i32, traits: *const Trait) -> Handle {
    // SAFETY: clang passes the array of the clause.
    unsafe { omp_init_allocator(space, count, traits) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __kmpc_destroy_allocator(_: i32, handle: Handle) {
    // SAFETY: the region that had it has ended.
    unsafe { omp_destroy_allocator(handle) }
}
