//! The replicated state, and the commands that change it.
//!
//! [`Cluster::apply`] is pure: commands bring their own time, randomness and placement. Applying
//! one twice changes nothing more, so a caller that lost the reply may repeat it. The JSON form of
//! these types is the stored format.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use humpyard_proto::{
    BootId, ClusterId, Error, ErrorKind, Generation, GrantKey, Result, RunId, ShuffleId, SlotId,
    SlotKey, WorkerId,
};
use humpyard_transport::Address;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub identity: Option<Identity>,
    pub workers: BTreeMap<WorkerId, Worker>,
    pub apps: BTreeMap<RunId, App>,
    pub shuffles: BTreeMap<Generation, Shuffle>,
    last_generation: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub id: ClusterId,
    pub grant_key: GrantKey,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    pub address: Address,
    pub boot: BootId,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    Alive,
    /// Silent: it gets no new slots, and its copies still count.
    Unavailable,
    Lost,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct App {
    /// Recognises a retried registration.
    pub token: u64,
    pub label: String,
    pub started_unix_ms: u64,
    pub copies: u32,
    pub shuffles: BTreeMap<ShuffleId, Generation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shuffle {
    pub run: RunId,
    pub id: ShuffleId,
    pub maps: u32,
    pub partitions: u32,
    /// Only ever appended to, so a slot's position is its id.
    pub slots: Vec<Slot>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub partitions: Range<u32>,
    pub epoch: u32,
    /// The primary first.
    pub copies: Vec<Copy>,
    pub sealed: bool,
    pub replaced: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Copy {
    pub worker: WorkerId,
    pub boot: BootId,
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Whole { bytes: u64 },
    Empty,
    Lost,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Found(Identity),
    RegisterWorker {
        id: WorkerId,
        boot: BootId,
        address: Address,
    },
    /// Ignored if the worker has restarted since the leader decided.
    DemoteWorker {
        id: WorkerId,
        boot: BootId,
        health: Health,
    },
    /// Ignored unless the worker is lost and no slot names it.
    ForgetWorker(WorkerId),
    RegisterApp(RunId, App),
    RemoveApp(RunId),
    CreateShuffle(Shuffle),
    RemoveShuffle(Generation),
    Seal {
        generation: Generation,
        slots: Vec<SlotId>,
    },
    Replace {
        key: SlotKey,
        copies: Vec<Copy>,
    },
    RecordOutcomes {
        key: SlotKey,
        outcomes: Vec<(WorkerId, Outcome)>,
    },
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Slot {
    pub fn open(partitions: Range<u32>, epoch: u32, copies: Vec<Copy>) -> Self {
        Self { partitions, epoch, copies, sealed: false, replaced: false }
    }

    /// The copies that have no outcome yet.
    pub fn pending(&self) -> impl Iterator<Item = &Copy> {
        self.copies.iter().filter(|copy| copy.outcome.is_none())
    }

    pub fn is_lost(&self) -> bool {
        self.copies.iter().all(|copy| copy.outcome == Some(Outcome::Lost))
    }
}

impl Cluster {
    pub fn apply(&mut self, command: Command) {
        match command {
            Command::Found(identity) => _ = self.identity.get_or_insert(identity),
            Command::RegisterWorker { id, boot, address } => {
                self.register_worker(id, boot, address)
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
            Command::Replace { key, copies } => self.replace(key, copies),
            Command::RecordOutcomes { key, outcomes } => {
                for copy in self.slot_mut(key).into_iter().flat_map(|slot| &mut slot.copies) {
                    let reported = outcomes.iter().find(|(worker, _)| *worker == copy.worker);
                    copy.outcome = copy.outcome.or(reported.map(|(_, outcome)| *outcome));
                }
            }
        }
    }

    fn register_worker(&mut self, id: WorkerId, boot: BootId, address: Address) {
        // Another id at the same address means that the folders there were wiped or swapped.
        let displaced =
            self.workers.iter().filter(|(other, w)| **other != id && w.address == address);
        for (other, boot) in displaced.map(|(id, w)| (*id, w.boot)).collect::<Vec<_>>() {
            self.demote_worker(other, boot, Health::Lost);
        }
        self.workers.insert(id, Worker { address, boot, health: Health::Alive });
    }

    fn demote_worker(&mut self, id: WorkerId, boot: BootId, health: Health) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        if worker.boot != boot || worker.health == Health::Lost {
            return;
        }
        worker.health = health;
        if health != Health::Lost {
            return;
        }
        for shuffle in self.shuffles.values_mut() {
            for slot in &mut shuffle.slots {
                let held =
                    |copy: &&mut Copy| copy.worker == id && copy.outcome != Some(Outcome::Empty);
                if let Some(copy) = slot.copies.iter_mut().find(held) {
                    copy.outcome = Some(Outcome::Lost);
                    slot.sealed = true;
                }
            }
        }
    }

    fn create_shuffle(&mut self, shuffle: Shuffle) {
        let placed = shuffle.slots.iter().all(|slot| self.knows_workers(&slot.copies));
        let Some(app) = self.apps.get_mut(&shuffle.run) else { return };
        if placed && !app.shuffles.contains_key(&shuffle.id) {
            self.last_generation += 1;
            app.shuffles.insert(shuffle.id, Generation(self.last_generation));
            self.shuffles.insert(Generation(self.last_generation), shuffle);
        }
    }

    fn replace(&mut self, key: SlotKey, copies: Vec<Copy>) {
        let placed = self.knows_workers(&copies);
        let Some(slot) = self.slot_mut(key).filter(|slot| placed && !slot.replaced) else { return };
        (slot.sealed, slot.replaced) = (true, true);
        let successor = Slot::open(slot.partitions.clone(), slot.epoch + 1, copies);
        self.shuffles.entry(key.generation).and_modify(|shuffle| shuffle.slots.push(successor));
    }

    /// Upholds the invariant that every copy's worker is in `workers`.
    fn knows_workers(&self, copies: &[Copy]) -> bool {
        copies.iter().all(|copy| self.workers.contains_key(&copy.worker))
    }

    fn slot_mut(&mut self, key: SlotKey) -> Option<&mut Slot> {
        self.shuffles.get_mut(&key.generation)?.slots.get_mut(key.slot.0 as usize)
    }

    pub fn identity(&self) -> Result<&Identity> {
        self.identity.as_ref().ok_or_else(|| Error::unavailable("the cluster is still starting"))
    }

    pub fn app(&self, run: RunId) -> Result<&App> {
        self.apps.get(&run).ok_or_else(|| {
            Error::new(
                ErrorKind::LeaseExpired,
                format!(
                    "the lease of application run {run} has ended and its shuffles are removed; \
                     start the application again, and raise the masters' --lease if it had stalled"
                ),
            )
        })
    }

    pub fn run_with_token(&self, token: u64) -> Option<RunId> {
        self.apps.iter().find(|(_, app)| app.token == token).map(|(run, _)| *run)
    }

    /// A generation of `run`'s, and of no other application's.
    pub fn shuffle(&self, run: RunId, generation: Generation) -> Result<&Shuffle> {
        self.app(run)?;
        self.shuffles.get(&generation).filter(|shuffle| shuffle.run == run).ok_or_else(|| {
            Error::new(ErrorKind::Removed, format!("generation {generation} was removed"))
        })
    }

    pub fn slot(&self, key: SlotKey) -> Option<&Slot> {
        self.shuffles.get(&key.generation)?.slots.get(key.slot.0 as usize)
    }

    pub fn slots(&self) -> impl Iterator<Item = (SlotKey, &Slot)> {
        self.shuffles.iter().flat_map(|(generation, shuffle)| {
            (0..).zip(&shuffle.slots).map(|(id, slot)| (SlotKey::new(generation.0, id), slot))
        })
    }

    /// Once true it stays true, so even a stale replica's answer is safe to delete by.
    pub fn is_removed(&self, generation: Generation) -> bool {
        generation.0 <= self.last_generation && !self.shuffles.contains_key(&generation)
    }

    pub fn can_forget(&self, id: WorkerId) -> bool {
        self.workers.get(&id).is_some_and(|worker| worker.health == Health::Lost)
            && self.slots().flat_map(|(_, slot)| &slot.copies).all(|copy| copy.worker != id)
    }
}

#[cfg(test)]
mod tests;
