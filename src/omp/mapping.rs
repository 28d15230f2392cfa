//! What entering, leaving and updating do to the present table, and the copies that follow from it.
//!
//! A construct counts each entry once, however many of its items lie there, and its copies are decided after
//! all counting. So the order of clauses does not matter, and members need no link to their struct.

use std::ops::Range;
use std::sync::Arc;

use super::item::{Item, MapType};
use super::report::{self, Info};
use super::source::Origin;
use super::table::{Entries, Entry, Mapping, Reference, Step};
use crate::plugins::Address;
use crate::runtime::{Error, Result};

/// The most alignment that padding restores; blocks of the heap have it.
const STRUCT_ALIGNMENT: u64 = 64;
/// From this many copies on, as mappers make, neighbours are joined.
const MANY_COPIES: usize = 8;

/// A part of a mapping to be copied. An empty one only says that the mapping is new.
pub(super) struct Span {
    pub mapping: Arc<Mapping>,
    pub host: Range<Address>,
    pub name: Origin,
}

impl Span {
    fn of(entry: &Entry, item: &Item) -> Self {
        let (wanted, held) = (item.range(), &entry.mapping.host);
        let host = wanted.start.max(held.start)..wanted.end.min(held.end);
        Self { mapping: entry.mapping.clone(), host, name: item.name }
    }
}

/// A host address, and the mapping through which it is translated, if there is one.
pub(super) struct Translation {
    pub host: Address,
    pub through: Option<Arc<Mapping>>,
}

impl Translation {
    fn of(entries: &Entries, item: &Item) -> Self {
        Self {
            host: item.origin(),
            through: entries.resolve(&item.range()).map(|entry| entry.mapping.clone()),
        }
    }

    /// What is not mapped keeps its host address.
    pub fn address(&self) -> Address {
        self.through.as_ref().map_or(self.host, |mapping| mapping.translate(self.host))
    }
}

/// A pointer whose device copy gets a new value.
pub(super) struct Attachment {
    /// The pointer, and the rest of its descriptor if it has one.
    pub pointer: Span,
    pub value: Translation,
}

#[derive(Default)]
pub(super) struct Entering {
    pub sends: Vec<Span>,
    pub attachments: Vec<Attachment>,
    /// For each item that [`is_translated`], in order.
    pub translations: Vec<Translation>,
    pub has_new: bool,
}

#[derive(Default)]
pub(super) struct Leaving {
    pub receives: Vec<Span>,
    pub dead: Vec<Arc<Mapping>>,
}

/// Whether the program or a private copy needs the item's device address.
pub(super) fn is_translated(item: &Item) -> bool {
    let is_plain =
        item.has(MapType::PARAM | MapType::RETURN_PARAM) && !item.has(MapType::LITERAL | MapType::PRIVATE);
    is_plain || item.is_capture() || item.kind.contains(MapType::PRIVATE | MapType::ATTACH)
}

/// One step of a construct on a locked table.
pub(super) struct Planner<'a> {
    pub entries: &'a mut Entries,
    pub step: Step,
    pub device: i32,
    /// Under `requires unified_shared_memory`, what is absent is used where it is.
    pub is_unified: bool,
}

fn reference(item: &Item) -> Reference {
    if item.has(MapType::HOLD) { Reference::Hold } else { Reference::Dynamic }
}

/// The entry that an item counts in. An implicit item settles for a part.
fn home<'a>(entries: &'a mut Entries, item: &Item) -> Result<Option<&'a mut Entry>> {
    match entries.find(&item.range()) {
        Some(entry) if !entry.mapping.contains(&item.range()) && !item.has(MapType::IMPLICIT) => {
            Err(Error::invalid(format!(
                "{item} overlaps {}, which is mapped, but does not lie within it",
                entry.mapping
            )))
        }
        found => Ok(found),
    }
}

impl Planner<'_> {
    fn check_present(&mut self, items: &[Item]) -> Result<()> {
        let demands = |item: &&Item| item.has(MapType::PRESENT) && item.is_storage() && !self.is_unified;
        // A struct's own item carries the modifier of its members, but only they have names.
        for item in items.iter().rev().filter(demands) {
            if home(self.entries, item)?.is_none() {
                return Err(Error::invalid(format!("{item} has the `present` modifier, but is not mapped")));
            }
        }
        Ok(())
    }

    pub fn enter(&mut self, items: &mut [Item]) -> Result<Entering> {
        self.check_present(items)?;
        let mut plan = Entering::default();
        for index in 0..items.len() {
            let has_members = items.get(index + 1).is_some_and(Item::is_member);
            let item = &mut items[index];
            if item.is_storage() {
                self.anchor(item, &mut plan);
                self.retain(item, has_members, &mut plan)?;
            }
        }
        plan.attachments.extend(items.iter().filter_map(|item| self.attach(item)));
        let translated = items.iter().filter(|item| is_translated(item));
        plan.translations.extend(translated.map(|item| Translation::of(self.entries, item)));
        join(&mut plan.sends);
        Ok(plan)
    }

    fn create(&mut self, mapping: Arc<Mapping>, reference: Reference, plan: &mut Entering) -> &mut Entry {
        plan.has_new = true;
        let host = mapping.host.start..mapping.host.start;
        plan.sends.push(Span { mapping: mapping.clone(), host, name: Origin::default() });
        let entry = self.entries.insert(mapping, None, self.step);
        entry.retain(reference, self.step);
        Info::Changes.say(self.device, || format!("new entry: {entry}"));
        entry
    }

    /// Gives a pointer that belongs to no mapped struct an entry of its own, for as long as its pointee.
    fn anchor(&mut self, item: &Item, plan: &mut Entering) {
        let Some(pointer) = item.pointer().filter(|_| !item.is_member()) else { return };
        match self.entries.find(&pointer) {
            Some(entry) if entry.count(Reference::Anchor) > 0 => entry.retain(Reference::Anchor, self.step),
            None if !self.is_unified => {
                self.create(Mapping::new(pointer, item.base, 0, None), Reference::Anchor, plan);
            }
            _ => {}
        }
    }

    fn retain(&mut self, item: &mut Item, has_members: bool, plan: &mut Entering) -> Result<()> {
        let step = self.step;
        let entry = match home(self.entries, item)? {
            Some(entry) => {
                entry.retain(reference(item), step);
                Info::Hits.say(self.device, || format!("{item} is present in {entry}"));
                entry
            }
            None if item.size == 0 || (self.is_unified && !item.has(MapType::CLOSE)) => {
                Info::Misses.say(self.device, || format!("{item} is not mapped, and keeps its host address"));
                item.was_absent = true;
                return Ok(());
            }
            None => {
                let origin = item.origin();
                let alignment = 1 << (origin | STRUCT_ALIGNMENT).trailing_zeros();
                let padding = if has_members { item.begin % alignment } else { 0 };
                self.create(
                    Mapping::new(item.range(), origin, padding, item.name.variable()),
                    reference(item),
                    plan,
                )
            }
        };
        if item.has(MapType::TO) && item.size > 0 && (entry.made_in == step || item.has(MapType::ALWAYS)) {
            plan.sends.push(Span::of(entry, item));
        }
        Ok(())
    }

    fn attach(&mut self, item: &Item) -> Option<Attachment> {
        let (mut host, step) = (item.pointer()?, self.step);
        let pointee_is_new = self.entries.resolve(&item.range()).is_some_and(|entry| entry.made_in == step);
        let value = Translation::of(self.entries, item);
        let holder = self.entries.find(&host).filter(|entry| entry.mapping.contains(&host))?;
        let is_new = pointee_is_new || holder.made_in == step;
        let current = holder.mapping.attached.lock().get(&host.start).copied();
        let is_due = match value.through {
            None if item.has(MapType::ATTACH) || item.is_capture() => false,
            // The pointer gets its host value, rather than none or a stale one.
            None => is_new || current.is_some(),
            Some(_) if item.has(MapType::ATTACH) => is_new || item.has(MapType::ALWAYS),
            Some(_) => is_new || current != Some(value.address()),
        };
        if item.has(MapType::ATTACH) {
            host.end = host.start.saturating_add(item.size).clamp(host.end, holder.mapping.host.end);
        }
        is_due.then(|| {
            holder.claimed_by = step;
            Attachment { pointer: Span { mapping: holder.mapping.clone(), host, name: item.name }, value }
        })
    }

    /// `is_in_use` says that this construct's kernel is still running, so nothing that it counts may be freed.
    pub fn leave(&mut self, items: &[Item], is_in_use: bool) -> Leaving {
        let (mut plan, step) = (Leaving::default(), self.step);
        let mut release = |entry: &mut Entry, reference, item: &Item| {
            let was_live = entry.is_live();
            entry.release(reference, step, item.has(MapType::DELETE));
            if was_live && !entry.is_live() {
                Info::Changes.say(self.device, || format!("removing entry: {}", entry.mapping));
                plan.dead.push(entry.mapping.clone());
            }
            if is_in_use || !entry.is_live() {
                entry.claimed_by = step;
            }
        };
        for item in items.iter().rev().filter(|item| item.is_storage()) {
            if let Some(entry) = (!item.was_absent).then(|| home_or_warn(self.entries, item)).flatten() {
                release(entry, reference(item), item);
                if item.has(MapType::DELETE) {
                    release(entry, Reference::Anchor, item);
                }
            }
            let anchor =
                item.pointer().filter(|_| !item.is_member()).and_then(|pointer| self.entries.find(&pointer));
            if let Some(entry) = anchor {
                release(entry, Reference::Anchor, item);
            }
        }
        let returning =
            |item: &&Item| item.is_storage() && item.has(MapType::FROM) && item.size > 0 && !item.was_absent;
        for item in items.iter().rev().filter(returning) {
            let entry = home(self.entries, item).ok().flatten();
            let due = entry.filter(|entry| !entry.is_live() || item.has(MapType::ALWAYS));
            plan.receives.extend(due.map(|entry| Span::of(entry, item)));
        }
        join(&mut plan.receives);
        plan
    }

    /// As [`Self::leave`], for a construct of its own.
    pub fn exit(&mut self, items: &[Item]) -> Result<Leaving> {
        self.check_present(items)?;
        Ok(self.leave(items, false))
    }

    /// The copies to the device and those to the host.
    pub fn update(&mut self, items: &[Item]) -> Result<[Vec<Span>; 2]> {
        self.check_present(items)?;
        Ok([MapType::TO, MapType::FROM].map(|direction| {
            let mut spans = Vec::new();
            for item in items.iter().filter(|item| item.is_storage() && item.has(direction) && item.size > 0)
            {
                match home_or_warn(self.entries, item) {
                    Some(entry) => spans.push(Span::of(entry, item)),
                    None => {
                        Info::Misses.say(self.device, || format!("{item} is not mapped, and is not updated"))
                    }
                }
            }
            join(&mut spans);
            spans
        }))
    }
}

/// Where nothing would be allocated, an overlapping item counts as absent, which programs rely on.
fn home_or_warn<'a>(entries: &'a mut Entries, item: &Item) -> Option<&'a mut Entry> {
    let warn = |error| report::warn(format_args!("{error}; it is not copied or unmapped"));
    home(entries, item).map_err(warn).ok().flatten()
}

fn join(spans: &mut Vec<Span>) {
    if spans.iter().filter(|span| !span.host.is_empty()).count() < MANY_COPIES {
        return;
    }
    spans.sort_by_key(|span| (span.host.start, span.host.end));
    spans.dedup_by(|next, kept| {
        let touches = Arc::ptr_eq(&next.mapping, &kept.mapping)
            && !kept.host.is_empty()
            && next.host.start <= kept.host.end;
        if touches {
            kept.host.end = kept.host.end.max(next.host.end);
        }
        touches
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::omp::table::Table;

    const TO: MapType = MapType::TO;
    const FROM: MapType = MapType::FROM;

    fn items(clauses: &[(Address, i64, MapType)]) -> Vec<Item> {
        let item = |&(begin, size, kind): &(_, _, MapType)| {
            Item::new(begin, begin, size, kind.bits(), Origin::default())
        };
        clauses.iter().map(item).collect()
    }

    /// The start and end of each copy.
    fn copies(spans: &[Span]) -> Vec<(Address, Address)> {
        spans
            .iter()
            .filter(|span| !span.host.is_empty())
            .map(|span| (span.host.start, span.host.end))
            .collect()
    }

    fn step<T>(table: &Table, plan: impl FnOnce(&mut Planner) -> T) -> T {
        let mut entries = table.lock();
        let step = entries.begin();
        plan(&mut Planner { entries: &mut entries, step, device: 0, is_unified: false })
    }

    fn enter(table: &Table, clauses: &[(Address, i64, MapType)]) -> Result<Vec<(Address, Address)>> {
        step(table, |planner| planner.enter(&mut items(clauses))).map(|plan| copies(&plan.sends))
    }

    fn exit(table: &Table, clauses: &[(Address, i64, MapType)]) -> Vec<(Address, Address)> {
        let plan = step(table, |planner| planner.exit(&items(clauses))).unwrap();
        table.settle(&[], &plan.dead);
        copies(&plan.receives)
    }

    #[test]
    fn a_construct_counts_an_entry_once_in_any_order_of_clauses() {
        for clauses in [[(64, 8, TO), (64, 8, FROM)], [(64, 8, FROM), (64, 8, TO)]] {
            let table = Table::default();
            assert_eq!(enter(&table, &clauses).unwrap(), [(64, 72)]);
            assert_eq!(exit(&table, &clauses), [(64, 72)]);
            assert_eq!(table.lock().iter().count(), 0);
        }
    }

    #[test]
    fn delete_leaves_a_held_entry() {
        let table = Table::default();
        enter(&table, &[(64, 8, TO | MapType::HOLD)]).unwrap();
        assert_eq!(enter(&table, &[(64, 8, TO)]).unwrap(), []);
        assert_eq!(exit(&table, &[(64, 8, FROM | MapType::DELETE)]), []);
        assert_eq!(exit(&table, &[(64, 8, FROM | MapType::HOLD)]), [(64, 72)]);
    }

    #[test]
    fn only_an_implicit_item_may_overlap_and_its_copy_stays_within_the_entry() {
        let table = Table::default();
        enter(&table, &[(64, 8, TO)]).unwrap();
        assert!(enter(&table, &[(60, 20, TO)]).unwrap_err().to_string().contains("overlaps"));
        assert_eq!(enter(&table, &[(60, 20, TO | MapType::IMPLICIT | MapType::ALWAYS)]).unwrap(), [(64, 72)]);
    }

    #[test]
    fn many_neighbours_become_one_copy_and_gaps_stay_gaps() {
        let mut clauses = vec![(64, 100, MapType::empty()), (160, 4, TO)];
        clauses.extend((0..10).rev().map(|index| (64 + 8 * index, 8, TO)));
        assert_eq!(enter(&Table::default(), &clauses).unwrap(), [(64, 144), (160, 164)]);
    }

    #[test]
    fn random_constructs_agree_with_a_count_for_each_array() {
        let (table, mut counts, mut random) = (Table::default(), [0; 16], fastrand::Rng::with_seed(3));
        for _ in 0..4000 {
            let index = random.usize(..counts.len());
            let (start, count) = (64 + 16 * index as u64, &mut counts[index]);
            let whole_if = |is_due: bool| Vec::from_iter(is_due.then_some((start, start + 16)));
            if random.bool() {
                assert_eq!(enter(&table, &[(start, 16, TO)]).unwrap(), whole_if(*count == 0));
                *count += 1;
            } else {
                assert_eq!(exit(&table, &[(start, 16, FROM)]), whole_if(*count == 1));
                *count = (*count - 1).max(0);
            }
            assert_eq!(table.lock().find(&(start + 15..start + 15)).is_some(), *count > 0);
        }
    }
}
