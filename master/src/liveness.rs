//! What the leader has heard lately. None of it is replicated: only its consequences are.

use std::collections::HashMap;
use std::time::Duration;

use humpyard_proto::rpc::{SlotSize, WorkerLoad};
use humpyard_proto::{RunId, SlotKey, WorkerId};
use tokio::time::Instant;

use crate::Config;
use crate::state::{Cluster, Command, Health};

/// A worker gets no new slots after this much silence, or half its grace if that is less.
const UNAVAILABLE_AFTER: Duration = Duration::from_secs(10);
/// How long after its grace a lost worker is still listed.
const LISTED_WHEN_LOST: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Liveness {
    workers_heard: HashMap<WorkerId, Instant>,
    apps_heard: HashMap<RunId, Instant>,
    pub loads: HashMap<WorkerId, WorkerLoad>,
    /// The sizes of slots that are not committed.
    pub growing: HashMap<SlotKey, u64>,
}

impl Liveness {
    pub fn heard_worker(
        &mut self,
        id: WorkerId,
        load: WorkerLoad,
        sizes: &[SlotSize],
        now: Instant,
    ) {
        self.workers_heard.insert(id, now);
        self.loads.insert(id, load);
        self.growing.extend(
            sizes.iter().map(|size| (SlotKey::new(size.generation, size.slot), size.bytes)),
        );
    }

    pub fn heard_app(&mut self, run: RunId, now: Instant) {
        self.apps_heard.insert(run, now);
    }

    /// Gives everybody a full period again, because this master was not listening.
    pub fn restart_timers(&mut self) {
        self.workers_heard.clear();
        self.apps_heard.clear();
    }

    /// Decides what the silences up to `now` mean.
    pub fn verdicts(&mut self, cluster: &Cluster, config: &Config, now: Instant) -> Vec<Command> {
        self.workers_heard.retain(|id, _| cluster.workers.contains_key(id));
        self.loads
            .retain(|id, _| cluster.workers.get(id).is_some_and(|w| w.health != Health::Lost));
        self.apps_heard.retain(|run, _| cluster.apps.contains_key(run));
        self.growing
            .retain(|key, _| cluster.slot(*key).is_some_and(|s| s.pending().next().is_some()));

        let mut commands = Vec::new();
        for (&id, worker) in &cluster.workers {
            let silence = now - *self.workers_heard.entry(id).or_insert(now);
            let demote = |health| Command::DemoteWorker { id, boot: worker.boot, health };
            commands.extend(match worker.health {
                Health::Alive if silence > UNAVAILABLE_AFTER.min(config.worker_grace / 2) => {
                    Some(demote(Health::Unavailable))
                }
                Health::Unavailable if silence > config.worker_grace => Some(demote(Health::Lost)),
                Health::Lost if silence.saturating_sub(config.worker_grace) > LISTED_WHEN_LOST => {
                    cluster.can_forget(id).then_some(Command::ForgetWorker(id))
                }
                _ => None,
            });
        }
        for &run in cluster.apps.keys() {
            if now - *self.apps_heard.entry(run).or_insert(now) > config.lease {
                commands.push(Command::RemoveApp(run));
            }
        }
        commands
    }
}
