//! The present table of one device: which host ranges have a copy there.
//!
//! Its lock covers bookkeeping only. A construct changes the table in one step, and *claims* the entries that
//! it still has to fill, patch or copy back. Others wait for those claims before they take their own step,
//! so unrelated constructs never wait at all. Only a region that started alone takes a second step while it holds
//! claims. Those that it can then wait for have all taken their steps, so no wait is circular.
//!
//! Copies of an entry that is present claim nothing, and may overlap each other. They leave out the pointers that
//! are attached when they are planned, so attaching another one waits for the copies that pass over it.
//!
//! A `nowait` construct may give its thread back before its step is settled. Whoever that step holds up then settles
//! it, as every thread that could resume the construct may be held up too.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::mapping::Mapping;
use crate::omp::abi::Item;
use crate::runtime::address::HostAddress;
use crate::sync::{Condvar, Mutex, MutexGuard};
use crate::text;

/// The reasons for which an entry lives, each with its own count.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::omp) enum Reference {
    Dynamic,
    /// `ompx_hold`, which `delete` does not end.
    Hold,
    /// It is a pointer that was mapped only to be attached.
    Anchor,
}

/// What makes an entry's count infinite.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::omp) enum Owner {
    Library(u64),
    Program,
}

/// Numbers the steps of constructs. It names a claim, and lets a step count each entry once.
pub(in crate::omp) type Step = u64;
pub(in crate::omp) const NO_STEP: Step = 0;

pub(in crate::omp) struct Entry {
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

/// Returns once the copies of a step have ended.
pub(in crate::omp) type WaitForCopies = Arc<dyn Fn() + Send + Sync>;

/// A step that any thread may settle.
struct Unattended {
    step: Step,
    wait: WaitForCopies,
    dead: Vec<Arc<Mapping>>,
}

#[derive(Default)]
pub(in crate::omp) struct Entries {
    /// Disjoint, and keyed by their ends, so that one search finds what covers or follows an address.
    by_end: BTreeMap<HostAddress, Entry>,
    claims: Vec<Step>,
    /// What each of those steps is copying without a claim.
    copies: Vec<(Step, Range<HostAddress>)>,
    unattended: Vec<Unattended>,
    steps: Step,
}

/// An empty range stands for the byte at its address.
fn overlaps(entry: &Entry, range: &Range<HostAddress>) -> bool {
    entry.mapping.host.start < range.end || entry.mapping.host.start == range.start
}

impl Entries {
    fn onwards(&self, address: HostAddress) -> impl Iterator<Item = &Entry> {
        self.by_end.range(address.range(1).end..).map(|(_, entry)| entry)
    }

    /// The first entry that overlaps `range`.
    pub fn find(&mut self, range: &Range<HostAddress>) -> Option<&mut Entry> {
        let (_, next) = self.by_end.range_mut(range.start.range(1).end..).next()?;
        overlaps(next, range).then_some(next)
    }

    /// As [`Self::find`], but an address also matches between the start of an array and its mapped part.
    pub fn resolve(&self, range: &Range<HostAddress>) -> Option<&Entry> {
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

    pub fn note_copy(&mut self, step: Step, range: Range<HostAddress>) {
        self.copies.push((step, range));
    }

    /// A step whose copy in flight passes over this pointer without leaving it out.
    fn copier_of(&self, pointer: &Range<HostAddress>) -> Option<Step> {
        let is_attached = |entry: &Entry| entry.mapping.attached.lock().contains_key(&pointer.start);
        let copy = self.copies.iter().find(|(_, copy)| copy.start < pointer.end && pointer.start < copy.end);
        copy.map(|&(step, _)| step).filter(|_| !self.resolve(pointer).is_some_and(is_attached))
    }

    /// A step other than `own` that claims something that the items touch.
    fn claimant_of(&self, items: &[Item], own: Option<Step>) -> Option<Step> {
        if self.claims.iter().all(|&claim| Some(claim) == own) {
            return None;
        }
        let mut ranges = items.iter().flat_map(|item| item.pointer().into_iter().chain([item.range()]));
        ranges.find_map(|range| {
            let overlapping = self.onwards(range.start).take_while(|entry| overlaps(entry, &range));
            let mut steps = overlapping.chain(self.resolve(&range)).map(|entry| entry.claimed_by);
            steps.find(|&step| Some(step) != own && self.claims.contains(&step))
        })
    }
}

#[derive(Default)]
pub(in crate::omp) struct Table {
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
        self.lock_once_free(|entries| entries.claimant_of(items, own))
    }

    /// As [`Self::lock_for`], for a construct that has no step yet and may attach pointers.
    pub fn lock_for_entering(&self, items: &[Item]) -> MutexGuard<'_, Entries> {
        self.lock_once_free(|entries| {
            let mut pointers = items.iter().filter_map(Item::pointer);
            entries.claimant_of(items, None).or_else(|| pointers.find_map(|at| entries.copier_of(&at)))
        })
    }

    fn lock_once_free(&self, obstacle: impl Fn(&Entries) -> Option<Step>) -> MutexGuard<'_, Entries> {
        let mut entries = self.entries.lock();
        while let Some(step) = obstacle(&entries) {
            entries = match entries.unattended.iter().find(|unattended| unattended.step == step) {
                Some(unattended) => {
                    let wait = unattended.wait.clone();
                    drop(entries);
                    wait();
                    self.settle(&[step], &[]);
                    self.entries.lock()
                }
                None => self.settled.wait(entries),
            };
        }
        entries
    }

    /// Lets any thread settle a step, which then removes the `dead`. Its owner still settles it, without naming those.
    pub fn leave_unattended(&self, step: Step, dead: Vec<Arc<Mapping>>, wait: WaitForCopies) {
        let mut entries = self.entries.lock();
        entries.unattended.push(Unattended { step, wait, dead });
        self.settled.notify_all();
    }

    /// Ends the claims of steps whose device work has completed, and removes the entries that died in them.
    pub fn settle(&self, steps: &[Step], dead: &[Arc<Mapping>]) {
        let mut entries = self.entries.lock();
        entries.claims.retain(|claim| !steps.contains(claim));
        entries.copies.retain(|(step, _)| !steps.contains(step));
        let ended: Vec<_> = entries.unattended.extract_if(.., |it| steps.contains(&it.step)).collect();
        for mapping in ended.iter().flat_map(|it| &it.dead).chain(dead) {
            entries.remove(mapping);
        }
        self.settled.notify_all();
        // Freeing the dead may call the driver.
        drop(entries);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.lock();
        f.write_str(&text::count(entries.iter().count(), "mapping"))?;
        entries.iter().try_for_each(|entry| match entry.mapping.storage.get() {
            Some(_) => write!(f, "\n{entry}, at {}", entry.mapping.translate(entry.mapping.host.start)),
            None => write!(f, "\n{entry}"),
        })
    }
}
