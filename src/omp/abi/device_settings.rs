//! What the host tells an image. Programs keep the layout that they were built with, so fields are only appended.

/// The variable `__omptgt_device_settings`, which the host fills before the first launch.
#[repr(C)]
#[derive(Debug, Default)]
pub struct Settings {
    /// Also the host's own number.
    pub device_count: u32,
    /// The number of this device.
    pub device_number: u32,
    /// Ticks of the clock in a second.
    pub clock_rate: u64,
    /// 1 if `OMP_CANCELLATION` is true.
    pub cancellation: u64,
    /// On AMD, the address of the memory for `malloc`.
    pub heap: u64,
    /// Its bytes.
    pub heap_size: u64,
    /// On AMD, the address of the host's ring for `printf`.
    pub ring: u64,
    /// Its 8-byte words, which are a power of two, not counting the two at its start.
    pub ring_words: u64,
    /// The address of pairs of a host address and a device address, for `indirect` functions, sorted by the first.
    pub indirect_calls: u64,
    /// How many there are.
    pub indirect_count: u64,
    /// `OMP_NUM_TEAMS`, or 0.
    pub most_teams: u64,
    /// The address of 32 bits of pinned memory for a [`Failure`], or 0.
    pub failure: u64,
    /// 1 if the compiler of the image gets the private variables of tasks wrong.
    pub misplaces_private_variables: u64,
}

/// Why the device runtime has ended a kernel. Programs keep these numbers too.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub enum Failure {
    AllocatorEmpty = 1,
    HeapEmpty = 2,
    TooManyVariables = 3,
    TooFewThreads = 4,
    IndexOverflows = 5,
    TeamsLoop = 6,
    LanesContend = 7,
    LockHeld = 8,
    LockTooDeep = 9,
    NotReduced = 10,
    AssignmentNeedsHeap = 11,
    AssignmentOfDerivedType = 12,
    AssignmentToNothing = 13,
    AssignmentReshapes = 14,
    ModuloByZero = 15,
    PureVirtualCall = 16,
    PrivateVariables = 17,
}
