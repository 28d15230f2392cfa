//! Why our device runtime has ended a kernel. It leaves a number in pinned memory, which outlasts the fault.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::omp::abi::device_settings::Failure;
use crate::runtime::{Block, Device, MemoryKind, Result};

const CAUSES: [(Failure, &str); 17] = [
    (Failure::AllocatorEmpty, "an allocator whose fallback is to abort has no memory left"),
    (Failure::HeapEmpty, "the device's heap is used up; raise LIBOMPTARGET_HEAP_SIZE"),
    (
        Failure::TooManyVariables,
        "a parallel region uses more than 64 outer variables; gather some in a struct",
    ),
    (Failure::TooFewThreads, "a parallel region cannot have the threads that num_threads(strict) asks for"),
    (Failure::IndexOverflows, "a combined loop comes too near the end of `unsigned`; give it a 64-bit index"),
    (
        Failure::TeamsLoop,
        "clang miscompiles `target` with a separate `teams loop`; write `target teams loop`",
    ),
    (
        Failure::LanesContend,
        "two lanes of one wavefront contend for a lock, and cannot wait for each other; use critical or atomic",
    ),
    (Failure::LockHeld, "a thread sets a simple lock that it holds"),
    (Failure::LockTooDeep, "a lock is nested too deep"),
    (Failure::NotReduced, "in_reduction names a variable that no group of this thread reduces"),
    (
        Failure::AssignmentNeedsHeap,
        "the heap has no room for a Fortran assignment; raise LIBOMPTARGET_HEAP_SIZE",
    ),
    (
        Failure::AssignmentOfDerivedType,
        "a whole array of a derived type cannot be assigned on a GPU; assign its components",
    ),
    (
        Failure::AssignmentToNothing,
        "a Fortran assignment is to an array that is not allocated, or not mapped",
    ),
    (Failure::AssignmentReshapes, "a Fortran assignment on a GPU cannot change an array's shape or length"),
    (Failure::ModuloByZero, "`mod` or `modulo` of a real was given 0 to divide by"),
    (Failure::PureVirtualCall, "a pure virtual function was called"),
    (
        Failure::PrivateVariables,
        "for AMD, clang 23 miscompiles a task that has private variables; use clang 22",
    ),
];

/// All images of a device share one, as a fault in any kernel shows in the others too.
pub(super) struct FailureWord(Block);

impl FailureWord {
    pub fn new(device: &Device) -> Result<Self> {
        let word = Self(device.alloc_aligned(MemoryKind::Pinned, size_of::<u32>())?);
        word.value().store(0, Relaxed);
        Ok(word)
    }

    pub fn address(&self) -> u64 {
        self.0.address().0
    }

    fn value(&self) -> &AtomicU32 {
        // SAFETY: the block is aligned host memory of ours, which a kernel writes only as a whole.
        unsafe { AtomicU32::from_ptr(self.address() as *mut u32) }
    }

    pub fn cause(&self) -> Option<&'static str> {
        let number = self.value().load(Relaxed);
        CAUSES.iter().find(|&&(failure, _)| failure as u32 == number).map(|&(_, cause)| cause)
    }
}
