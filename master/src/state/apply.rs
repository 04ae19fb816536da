//! What each command does to the state.

use humpyard_proto::{BootId, Generation, SlotKey, WorkerId};

use super::{Cluster, Command, Copy, Health, Outcome, Shuffle, Slot, Worker};

impl Cluster {
    pub fn apply(&mut self, command: Command) {
        match command {
            Command::Found(identity) => _ = self.identity.get_or_insert(identity),
            Command::RegisterWorker { id, worker, missing, found } => {
                self.register_worker(id, worker);
                self.overrule(id, missing, Some(Outcome::Lost));
                self.overrule(id, found, None);
            }
            Command::Drain { id, draining } => {
                self.workers.entry(id).and_modify(|worker| worker.draining = draining);
                if draining {
                    self.seal_slots_on(id);
                }
                self.keys().into_iter().for_each(|key| self.drop_surplus(key));
            }
            Command::DemoteWorker { id, boot, health } => self.demote_worker(id, boot, health),
            Command::ForgetWorker(id) => {
                if self.can_forget(id) {
                    self.workers.remove(&id);
                }
            }
            Command::RegisterApp(run, app) => {
                if self.run_with_token(app.token).is_none() {
                    self.apps.insert(run, app);
                }
            }
            Command::RemoveApp(run) => {
                for generation in
                    self.apps.remove(&run).iter().flat_map(|app| app.shuffles.values())
                {
                    self.shuffles.remove(generation);
                }
            }
            Command::CreateShuffle(shuffle) => self.create_shuffle(shuffle),
            Command::RemoveShuffle(generation) => {
                if let Some(shuffle) = self.shuffles.remove(&generation)
                    && let Some(app) = self.apps.get_mut(&shuffle.run)
                {
                    app.shuffles.remove(&shuffle.id);
                }
            }
            Command::Seal { generation, slots } => {
                for slot in slots {
                    if let Some(slot) = self.slot_mut(SlotKey { generation, slot }) {
                        slot.sealed = true;
                    }
                }
            }
            Command::Replace { key, successor } => self.replace(key, vec![successor]),
            Command::Split { key, successors } => {
                if self.slot(key).is_some_and(|slot| !slot.sealed) {
                    self.replace(key, successors);
                }
            }
            Command::DoubtCopies { worker, keys } => self.overrule(worker, keys, None),
            Command::AddCopy { key, copy } => self.add_copy(key, copy),
            Command::RecordOutcome { key, worker, outcome } => {
                let mut copies = self.slot_mut(key).into_iter().flat_map(|slot| &mut slot.copies);
                if let Some(copy) = copies.find(|copy| copy.worker == worker) {
                    copy.outcome.get_or_insert(outcome);
                }
                self.drop_surplus(key);
            }
        }
    }

    fn register_worker(&mut self, id: WorkerId, mut worker: Worker) {
        // Another id at the same address means that the folders there were wiped or swapped.
        let displaced =
            self.workers.iter().filter(|(other, w)| **other != id && w.address == worker.address);
        for (other, boot) in displaced.map(|(id, w)| (*id, w.boot)).collect::<Vec<_>>() {
            self.demote_worker(other, boot, Health::Lost);
        }
        if let Some(known) = self.workers.get(&id) {
            worker.draining = known.draining;
            if known.boot != worker.boot {
                self.seal_slots_on(id);
            }
        }
        self.workers.insert(id, worker);
    }

    fn demote_worker(&mut self, id: WorkerId, boot: BootId, health: Health) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        if worker.boot != boot || worker.health == Health::Lost {
            return;
        }
        worker.health = health;
        if health == Health::Lost {
            self.overrule(id, self.keys(), Some(Outcome::Lost));
        }
    }

    fn seal_slots_on(&mut self, id: WorkerId) {
        for slot in self.shuffles.values_mut().flat_map(|shuffle| &mut shuffle.slots) {
            slot.sealed |= slot.copies.iter().any(|copy| copy.worker == id);
        }
    }

    fn keys(&self) -> Vec<SlotKey> {
        self.slots().map(|(key, _)| key).collect()
    }

    /// Seals the slots and replaces the outcomes of the worker's copies, unless they are empty.
    fn overrule(&mut self, id: WorkerId, keys: Vec<SlotKey>, outcome: Option<Outcome>) {
        for key in keys {
            let Some(slot) = self.slot_mut(key) else { continue };
            let held = |copy: &&mut Copy| copy.worker == id && copy.outcome != Some(Outcome::Empty);
            if let Some(copy) = slot.copies.iter_mut().find(held) {
                copy.outcome = outcome;
                slot.sealed = true;
                self.drop_surplus(key);
            }
        }
    }

    fn add_copy(&mut self, key: SlotKey, copy: Copy) {
        let wanted = self.is_short(key) && self.can_hold(std::slice::from_ref(&copy));
        let Some(slot) = self.slot_mut(key).filter(|_| wanted) else { return };
        slot.copies.retain(|old| old.worker != copy.worker && old.outcome != Some(Outcome::Lost));
        slot.copies.push(copy);
        self.drop_surplus(key);
    }

    /// Lost copies, and those of draining workers, go once enough others are committed.
    fn drop_surplus(&mut self, key: SlotKey) {
        let Some((slot, app)) = self.slot(key).zip(self.owner(key)) else { return };
        let stays = |copy: &&Copy| !self.workers[&copy.worker].draining;
        let safe = slot.live().filter(stays).filter(|copy| copy.outcome.is_some());
        if safe.count() >= app.copies as usize {
            let copies = slot.live().filter(stays).cloned().collect();
            self.slot_mut(key).expect("it was just found").copies = copies;
        }
    }

    fn create_shuffle(&mut self, shuffle: Shuffle) {
        let placed = shuffle.slots.iter().all(|slot| self.can_hold(&slot.copies));
        let Some(app) = self.apps.get_mut(&shuffle.run) else { return };
        if placed && !app.shuffles.contains_key(&shuffle.id) {
            self.last_generation += 1;
            app.shuffles.insert(shuffle.id, Generation(self.last_generation));
            self.shuffles.insert(Generation(self.last_generation), shuffle);
        }
    }

    fn replace(&mut self, key: SlotKey, successors: Vec<Slot>) {
        let placed = successors.iter().all(|slot| self.can_hold(&slot.copies));
        let Some(Shuffle { slots, .. }) = self.shuffles.get_mut(&key.generation) else { return };
        let ids = slots.len() as u32..(slots.len() + successors.len()) as u32;
        let slot = slots.get_mut(key.slot.0 as usize);
        if let Some(slot) = slot.filter(|slot| placed && slot.successors.is_empty()) {
            (slot.sealed, slot.successors) = (true, ids);
            slots.extend(successors);
        }
    }

    /// Whether the workers are as they were when the leader chose them. This upholds that every
    /// copy's worker is in `workers`, and that a drained worker stays drained.
    fn can_hold(&self, copies: &[Copy]) -> bool {
        copies.iter().all(|copy| {
            self.workers.get(&copy.worker).is_some_and(|w| w.takes_slots() && w.boot == copy.boot)
        })
    }

    fn slot_mut(&mut self, key: SlotKey) -> Option<&mut Slot> {
        self.shuffles.get_mut(&key.generation)?.slots.get_mut(key.slot.0 as usize)
    }
}
