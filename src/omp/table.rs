//! The present table of one device: which host ranges have a copy there.
//!
//! Its lock covers bookkeeping only. A construct changes the table in one step, and *claims* the entries that
//! it still has to fill, patch or copy back. Others wait for those claims before they take their own step,
//! so nobody waits while holding a claim that is waited for, and unrelated constructs never wait at all.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::heap::Memory;
use super::item::{self, Item};
use crate::plugins::Address;

/// A host range and its copy on the device.
pub(super) struct Mapping {
    pub host: Range<Address>,
    /// Where the array or struct starts, of which the range may be a later part.
    pub origin: Address,
    /// Unused bytes in front of the copy, which keep a struct's members aligned.
    pub padding: u64,
    pub variable: Option<Box<str>>,
    /// Set by the construct that made the entry, under its claim.
    pub memory: OnceLock<Memory>,
    /// The device value of each attached pointer, by its host address.
    pub attached: Mutex<BTreeMap<Address, Address>>,
}

impl Mapping {
    pub fn new(host: Range<Address>, origin: Address, padding: u64, variable: Option<String>) -> Arc<Self> {
        let variable = variable.map(Into::into);
        Arc::new(Self {
            host,
            origin,
            padding,
            variable,
            memory: OnceLock::new(),
            attached: Mutex::default(),
        })
    }

    /// One whose copy exists already.
    pub fn resident(host: Range<Address>, variable: Option<String>, memory: Memory) -> Arc<Self> {
        let mapping = Self::new(host.clone(), host.start, 0, variable);
        mapping.memory.get_or_init(|| memory);
        mapping
    }

    /// The device address that corresponds to `host`, which may lie outside the range.
    pub fn translate(&self, host: Address) -> Address {
        let memory = self.memory.get().expect("an entry has memory before its claim ends");
        (memory.address + self.padding).wrapping_add(host.wrapping_sub(self.host.start))
    }

    pub fn contains(&self, range: &Range<Address>) -> bool {
        self.host.contains(&range.start) && range.end <= self.host.end
    }

    pub fn size(&self) -> u64 {
        self.host.end - self.host.start
    }
}

impl fmt::Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&item::describe(self.variable.as_deref(), self.host.start, self.size()))
    }
}

/// The reasons for which an entry lives, each with its own count.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reference {
    Dynamic,
    /// `ompx_hold`, which `delete` does not end.
    Hold,
    /// It is a pointer that was mapped only to be attached.
    Anchor,
}

/// What makes an entry's count infinite.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Library(u64),
    Program,
}

/// Numbers the steps of constructs. It names a claim, and lets a step count each entry once.
pub(super) type Step = u64;

pub(super) struct Entry {
    pub mapping: Arc<Mapping>,
    pub owner: Option<Owner>,
    pub made_in: Step,
    pub claimed_by: Step,
    /// For each kind of reference, its count and the step that last changed it.
    counts: [(u64, Step); 3],
}

impl Entry {
    pub fn count(&self, reference: Reference) -> u64 {
        self.counts[reference as usize].0
    }

    pub fn retain(&mut self, reference: Reference, step: Step) {
        let (count, changed) = &mut self.counts[reference as usize];
        *count += u64::from(std::mem::replace(changed, step) != step);
    }

    pub fn release(&mut self, reference: Reference, step: Step, is_delete: bool) {
        let (count, changed) = &mut self.counts[reference as usize];
        let once = u64::from(std::mem::replace(changed, step) != step);
        *count = if is_delete { 0 } else { count.saturating_sub(once) };
    }

    pub fn is_live(&self) -> bool {
        self.owner.is_some() || self.counts.iter().any(|&(count, _)| count > 0)
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mapping, hold) = (&self.mapping, self.count(Reference::Hold));
        match self.owner {
            Some(_) => write!(f, "{mapping}, count infinite"),
            None => write!(f, "{mapping}, count {}, hold {hold}", self.count(Reference::Dynamic)),
        }
    }
}

#[derive(Default)]
pub(super) struct Entries {
    /// Disjoint, and keyed by their ends, so that one search finds what covers or follows an address.
    by_end: BTreeMap<Address, Entry>,
    claims: Vec<Step>,
    steps: Step,
}

/// An empty range stands for the byte at its address.
fn overlaps(entry: &Entry, range: &Range<Address>) -> bool {
    entry.mapping.host.start < range.end || entry.mapping.host.start == range.start
}

impl Entries {
    fn onwards(&self, address: Address) -> impl Iterator<Item = &Entry> {
        self.by_end.range(address.saturating_add(1)..).map(|(_, entry)| entry)
    }

    /// The first entry that overlaps `range`.
    pub fn find(&mut self, range: &Range<Address>) -> Option<&mut Entry> {
        let (_, next) = self.by_end.range_mut(range.start.saturating_add(1)..).next()?;
        overlaps(next, range).then_some(next)
    }

    /// As [`Self::find`], but an address also matches between the start of an array and its mapped part.
    pub fn resolve(&self, range: &Range<Address>) -> Option<&Entry> {
        let is_before = |entry: &Entry| range.is_empty() && entry.mapping.origin <= range.start;
        self.onwards(range.start).next().filter(|entry| overlaps(entry, range) || is_before(entry))
    }

    /// The mapping overlaps no entry.
    pub fn insert(&mut self, mapping: Arc<Mapping>, owner: Option<Owner>, step: Step) -> &mut Entry {
        let entry = Entry { owner, made_in: step, claimed_by: step, counts: [(0, 0); 3], mapping };
        self.by_end.entry(entry.mapping.host.end).or_insert(entry)
    }

    pub fn remove(&mut self, mapping: &Mapping) -> Option<Entry> {
        self.by_end.remove(&mapping.host.end)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.by_end.values()
    }

    /// Starts a step, whose claims last until [`Table::settle`].
    pub fn begin(&mut self) -> Step {
        self.steps += 1;
        self.claims.push(self.steps);
        self.steps
    }

    fn is_claimed(&self, range: &Range<Address>, own: Option<Step>) -> bool {
        let overlapping = self.onwards(range.start).take_while(|entry| overlaps(entry, range));
        let is_foreign =
            |entry: &Entry| Some(entry.claimed_by) != own && self.claims.contains(&entry.claimed_by);
        overlapping.chain(self.resolve(range)).any(is_foreign)
    }
}

#[derive(Default)]
pub(super) struct Table {
    entries: Mutex<Entries>,
    settled: Condvar,
}

impl Table {
    /// For questions that any moment answers as well as another.
    pub fn lock(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock()
    }

    /// Locks the table once no step but `own` claims anything that the items touch.
    pub fn lock_for(&self, items: &[Item], own: Option<Step>) -> MutexGuard<'_, Entries> {
        let mut entries = self.entries.lock();
        let ranges = || items.iter().flat_map(|item| item.pointer().into_iter().chain([item.range()]));
        while entries.claims.iter().any(|&claim| Some(claim) != own)
            && ranges().any(|range| entries.is_claimed(&range, own))
        {
            self.settled.wait(&mut entries);
        }
        entries
    }

    /// Ends the claims of steps whose device work has completed, and removes the entries that died in them.
    pub fn settle(&self, steps: &[Step], dead: &[Arc<Mapping>]) {
        let mut entries = self.entries.lock();
        entries.claims.retain(|claim| !steps.contains(claim));
        for mapping in dead {
            entries.remove(mapping);
        }
        self.settled.notify_all();
    }
}
