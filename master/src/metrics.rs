//! The master's readiness and Prometheus metrics. Gauges are read from its state at each scrape.

use std::sync::Arc;

use async_trait::async_trait;
use humpyard_proto::TokenId;
use humpyard_proto::rpc::{SlotState, Token, WorkerState};
use humpyard_serving::{Probe, registered};
use prometheus::proto::MetricFamily;
use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

use crate::raft::Replica;
use crate::report::{slot_state, worker_state};
use crate::state::Cluster;

pub struct Metrics {
    replica: Arc<Replica>,
    calls: IntCounterVec,
}

impl Metrics {
    pub fn new(replica: Arc<Replica>) -> Arc<Self> {
        let calls = Opts::new("calls_total", "Calls answered or refused, by name.");
        let calls = IntCounterVec::new(calls, &["call"]).expect("metric names are valid");
        Arc::new(Self { replica, calls })
    }

    pub fn count(&self, call: &str) {
        self.calls.with_label_values(&[call]).inc();
    }
}

#[async_trait]
impl Probe for Metrics {
    /// Only the leader may say that a token is unknown, because a follower can be behind.
    async fn listed(&self, id: TokenId) -> humpyard_proto::Result<Option<Token>> {
        let find = |cluster: &Cluster| cluster.access.tokens.get(&id).cloned();
        match self.replica.peek(find) {
            None => self.replica.read(|cluster| Ok(find(cluster))).await,
            listed => Ok(listed),
        }
    }

    fn ready(&self) -> Result<(), &'static str> {
        self.replica.leader().map(drop).ok_or("this master knows no leader")
    }

    fn metrics(&self) -> Vec<MetricFamily> {
        let registry =
            Registry::new_custom(Some("humpyard_master".into()), None).expect("a valid prefix");
        let gauge = |name, help, value: u64| {
            registered(&registry, IntGauge::new(name, help)).set(value as i64)
        };
        let by_state =
            |name, help| registered(&registry, IntGaugeVec::new(Opts::new(name, help), &["state"]));
        let (term, applied) = self.replica.progress();
        gauge("is_leader", "1 on the leader.", self.replica.believe_leadership().is_ok().into());
        gauge("raft_term", "The current Raft term.", term);
        gauge("raft_applied_index", "The last log entry applied.", applied);
        gauge(
            "snapshot_bytes",
            "The size of the last snapshot that this process saved.",
            self.replica.snapshot_bytes(),
        );
        registered(&registry, Ok(self.calls.clone()));
        self.replica.peek(|cluster| {
            gauge("apps", "Applications that hold a lease.", cluster.apps.len() as u64);
            gauge("shuffles", "Shuffles that have slots.", cluster.shuffles.len() as u64);
            let workers = by_state("workers", "Workers by state.");
            for state in (0..).map_while(|number| WorkerState::try_from(number).ok()) {
                let matching =
                    cluster.workers.keys().filter(|id| worker_state(cluster, **id) == state);
                workers.with_label_values(&[state.label()]).set(matching.count() as i64);
            }
            let slots = by_state("slots", "Slots by state.");
            let states: Vec<_> = cluster.slots().map(|(_, slot)| slot_state(slot)).collect();
            for state in (0..).map_while(|number| SlotState::try_from(number).ok()) {
                let matching = states.iter().filter(|other| **other == state);
                slots.with_label_values(&[state.label()]).set(matching.count() as i64);
            }
        });
        registry.gather()
    }
}
