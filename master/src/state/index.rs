//! Answers about the slots that would otherwise take a walk over all of them.
//!
//! The index is derived and never stored. So that it stays true, slots change only through this
//! file's methods.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use humpyard_proto::{Generation, SlotKey, WorkerId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Cluster, Slot};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Index {
    pub slots: u64,
    /// The sealed slots with a copy that has no outcome.
    pub committing: BTreeSet<SlotKey>,
    /// The slots that are [short](Cluster::is_short) of copies.
    pub short: BTreeSet<SlotKey>,
    lost: BTreeSet<SlotKey>,
    /// How many stored slots each generation has, if it has any.
    pub stored: BTreeMap<Generation, u32>,
    /// Only of the workers that a slot names.
    holdings: BTreeMap<WorkerId, Holdings>,
}

/// One worker's copies.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holdings {
    /// Every slot that names it.
    pub keys: BTreeSet<SlotKey>,
    pub live: u32,
    pub open: u32,
    pub open_primaries: u32,
}

static NO_HOLDINGS: Holdings =
    Holdings { keys: BTreeSet::new(), live: 0, open: 0, open_primaries: 0 };

impl Holdings {
    pub fn keys_in(&self, generation: Generation) -> impl Iterator<Item = SlotKey> {
        self.keys.range(every_key(generation)).copied()
    }
}

fn every_key(generation: Generation) -> RangeInclusive<SlotKey> {
    SlotKey::new(generation.0, 0)..=SlotKey::new(generation.0, u32::MAX)
}

impl Index {
    pub fn holdings(&self, id: WorkerId) -> &Holdings {
        self.holdings.get(&id).unwrap_or(&NO_HOLDINGS)
    }

    pub fn lost_in(&self, generation: Generation) -> impl Iterator<Item = SlotKey> {
        self.lost.range(every_key(generation)).copied()
    }

    fn add(&mut self, key: SlotKey, slot: &Slot, is_short: bool) {
        let committing = slot.sealed && slot.pending().next().is_some();
        for (set, belongs) in [
            (&mut self.committing, committing),
            (&mut self.short, is_short),
            (&mut self.lost, slot.is_lost()),
        ] {
            set.extend(belongs.then_some(key));
        }
        self.count(slot, 1);
        if slot.stored.is_some() {
            *self.stored.entry(key.generation).or_default() += 1;
        }
        for copy in &slot.copies {
            self.holdings.entry(copy.worker).or_default().keys.insert(key);
        }
    }

    fn remove(&mut self, key: SlotKey, slot: &Slot) {
        for set in [&mut self.committing, &mut self.short, &mut self.lost] {
            set.remove(&key);
        }
        self.count(slot, -1);
        if slot.stored.is_some()
            && let Some(count @ 2..) = self.stored.remove(&key.generation)
        {
            self.stored.insert(key.generation, count - 1);
        }
        for copy in &slot.copies {
            let keys = &mut self.holdings.entry(copy.worker).or_default().keys;
            keys.remove(&key);
            if keys.is_empty() {
                self.holdings.remove(&copy.worker);
            }
        }
    }

    fn count(&mut self, slot: &Slot, change: i32) {
        self.slots = self.slots.strict_add_signed(change.into());
        for (position, copy) in slot.copies.iter().enumerate() {
            let Holdings { live, open, open_primaries, .. } =
                self.holdings.entry(copy.worker).or_default();
            for (count, applies) in [
                (live, slot.is_live_on(copy.worker)),
                (open, !slot.sealed),
                (open_primaries, !slot.sealed && position == 0),
            ] {
                *count = count.strict_add_signed(change * i32::from(applies));
            }
        }
    }
}

impl Cluster {
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Does nothing if there is no such slot.
    pub(super) fn edit_slot(&mut self, key: SlotKey, edit: impl FnOnce(&mut Slot)) {
        let shuffle = self.shuffles.get_mut(&key.generation);
        if let Some(slot) = shuffle.and_then(|shuffle| shuffle.slots.get_mut(key.slot.0 as usize)) {
            self.index.remove(key, slot);
            edit(slot);
            self.index_slot(key);
        }
    }

    pub(super) fn append_slots(&mut self, generation: Generation, slots: Vec<Slot>) {
        let Some(shuffle) = self.shuffles.get_mut(&generation) else { return };
        let first = shuffle.slots.len() as u32;
        shuffle.slots.extend(slots);
        for id in first..shuffle.slots.len() as u32 {
            self.index_slot(SlotKey::new(generation.0, id));
        }
    }

    pub(super) fn remove_shuffle(&mut self, generation: Generation) {
        let Some(shuffle) = self.shuffles.remove(&generation) else { return };
        for (id, slot) in (0..).zip(&shuffle.slots) {
            self.index.remove(SlotKey::new(generation.0, id), slot);
        }
        if let Some(app) = self.apps.get_mut(&shuffle.run) {
            app.shuffles.remove(&shuffle.id);
        }
    }

    fn index_slot(&mut self, key: SlotKey) {
        let is_short = self.is_short(key);
        self.index.add(key, &self.shuffles[&key.generation].slots[key.slot.0 as usize], is_short);
    }
}

impl Serialize for Cluster {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Cluster::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Cluster {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut cluster = Cluster::deserialize(deserializer)?;
        let keys: Vec<_> = cluster.slots().map(|(key, _)| key).collect();
        keys.into_iter().for_each(|key| cluster.index_slot(key));
        Ok(cluster)
    }
}
