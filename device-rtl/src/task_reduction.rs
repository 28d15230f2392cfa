//! Reductions over the tasks of a group. They all run on one thread, so one private copy of each variable is enough.

use core::cell::Cell;
use core::ptr::{from_ref, null, null_mut};

use crate::settings::Failure;
use crate::thread::Thread;
use crate::{Opaque, arch, record, scratch};

/// What clang tells of a variable.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Variable {
    pub shared: *mut u8,
    pub original: *mut u8,
    pub size: usize,
    pub initialise: Option<extern "C" fn(private: *mut u8, original: *mut u8)>,
    pub destroy: Option<extern "C" fn(private: *mut u8)>,
    pub combine: extern "C" fn(shared: *mut u8, private: *mut u8),
    pub flags: u32,
}

struct Copy {
    variable: Variable,
    private: *mut u8,
    next: *const Copy,
}

/// A task group that has reductions.
pub struct Group {
    outer: *const Group,
    /// Workers inherit the record of the thread that forked them, but not its groups.
    level: u32,
    /// The groups without reductions that are open inside it.
    plain_groups: Cell<u32>,
    copies: *const Copy,
}

fn at_this_level(group: *const Group) -> Option<&'static Group> {
    // SAFETY: `close_group` takes a group out of the record before it frees it, and inner ones close first.
    unsafe { group.as_ref() }.filter(|group| group.level == Thread::get().level())
}

fn innermost() -> Option<&'static Group> {
    at_this_level(record::current()?.group.get())
}

impl Group {
    fn copies(&self) -> impl Iterator<Item = &'static Copy> {
        // SAFETY: they are freed with the group. The iterator reads each link before it gives out its copy.
        unsafe { core::iter::successors(self.copies.as_ref(), |copy| copy.next.as_ref()) }
    }
}

pub fn open_group() {
    if let Some(group) = innermost() {
        group.plain_groups.update(|count| count + 1);
    }
}

pub fn close_group() {
    let Some(group) = innermost() else { return };
    match group.plain_groups.get().checked_sub(1) {
        Some(count) => group.plain_groups.set(count),
        None => combine(group),
    }
}

#[inline(never)]
fn combine(group: &Group) {
    record::own().group.set(group.outer);
    for copy in group.copies() {
        (copy.variable.combine)(copy.variable.shared, copy.private);
        copy.variable.destroy.inspect(|destroy| destroy(copy.private));
        // SAFETY: `begin` allocated both, and the group's tasks have ended.
        unsafe {
            arch::free(copy.private);
            arch::free(from_ref(copy).cast_mut().cast());
        }
    }
    // SAFETY: likewise.
    unsafe { arch::free(from_ref(group).cast_mut().cast()) };
}

/// # Safety
/// There are `count` variables.
#[inline(never)]
unsafe fn begin(count: i32, variables: *const Variable) -> *const Group {
    let mut copies = null();
    for index in 0..count.max(0) as usize {
        // SAFETY: by the caller's promise.
        let variable = unsafe { variables.add(index).read() };
        let private = scratch::from_heap(variable.size);
        // SAFETY: it is new, and has that size.
        unsafe { private.write_bytes(0, variable.size) };
        let original = if variable.original.is_null() { variable.shared } else { variable.original };
        variable.initialise.inspect(|initialise| initialise(private, original));
        copies = scratch::leak(Copy { variable, private, next: copies });
    }
    let (record, level) = (record::own(), Thread::get().level());
    record.group.set(scratch::leak(Group {
        outer: record.group.get(),
        level,
        plain_groups: Cell::new(0),
        copies,
    }));
    record.group.get()
}

/// Gives reductions to the group that was just opened.
///
/// # Safety
/// There are `count` variables.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __kmpc_taskred_init(_: i32, count: i32, variables: *const Variable) -> *const Group {
    if let Some(outer) = innermost() {
        outer.plain_groups.update(|count| count - 1);
    }
    // SAFETY: by the caller's promise.
    unsafe { begin(count, variables) }
}

/// For `reduction(task, ...)`, each thread has a group that adds to its own copy.
#[unsafe(no_mangle)]
unsafe extern "C" fn __kmpc_taskred_modifier_init(
    _: Opaque,
    _: i32,
    _is_loop: i32,
    count: i32,
    variables: *const Variable,
) -> *const Group {
    // SAFETY: clang passes that many.
    unsafe { begin(count, variables) }
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_task_reduction_modifier_fini(_: Opaque, _: i32, _is_loop: i32) {
    close_group();
}

/// The private copy of a variable, which an inner task may also know by that copy.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn __kmpc_task_reduction_get_th_data(_: i32, _group: Opaque, item: *mut u8) -> *mut u8 {
    let groups = core::iter::successors(innermost(), |group| at_this_level(group.outer));
    let translate = |Copy { variable, private, .. }: &Copy| {
        let offset =
            |start: *mut u8| Some(item.addr().wrapping_sub(start.addr())).filter(|&at| at < variable.size);
        let offset = offset(variable.shared).or(offset(*private)).or(offset(variable.original))?;
        Some(private.wrapping_add(offset))
    };
    let found = groups.flat_map(Group::copies).find_map(translate).unwrap_or(null_mut());
    if found.is_null() {
        crate::report::fail(Failure::NotReduced);
    }
    found
}
