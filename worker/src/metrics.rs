//! The worker's Prometheus metrics.

use humpyard_file::Run;
use humpyard_serving::registered;
use humpyard_transport::Hop;
use prometheus::proto::MetricFamily;
use prometheus::{IntCounter, IntGauge, IntGaugeVec, Opts, Registry};

use crate::parts::Parts;
use crate::volume::Condition;

pub struct Metrics {
    registry: Registry,
    pushed_bytes: IntCounter,
    replicated_bytes: IntCounter,
    flushed_bytes: IntCounter,
    runs: IntCounter,
    fetched_bytes: IntCounter,
    restored_bytes: IntCounter,
    uploaded_bytes: IntCounter,
    copies: IntGauge,
    damaged_copies: IntGauge,
    holds_live_data: IntGauge,
    disks: IntGaugeVec,
    stored_bytes: IntGauge,
    memory_used_bytes: IntGauge,
    memory_kept_bytes: IntGauge,
    memory_limit_bytes: IntGauge,
}

impl Metrics {
    pub fn new() -> Self {
        let registry =
            Registry::new_custom(Some("humpyard_worker".into()), None).expect("a valid prefix");
        let counter = |name, help| registered(&registry, IntCounter::new(name, help));
        let gauge = |name, help| registered(&registry, IntGauge::new(name, help));
        Self {
            pushed_bytes: counter("pushed_bytes_total", "Bytes taken from mappers, as a primary."),
            replicated_bytes: counter(
                "replicated_bytes_total",
                "Bytes taken from primaries, as a peer.",
            ),
            flushed_bytes: counter("flushed_bytes_total", "Bytes of blocks written to disk."),
            runs: counter("runs_total", "Runs written to disk."),
            fetched_bytes: counter("fetched_bytes_total", "Bytes sent to reducers."),
            copies: gauge("copies", "Copies of slots held, as of the last heartbeat."),
            restored_bytes: counter("restored_bytes_total", "Bytes copied from other workers."),
            uploaded_bytes: counter("uploaded_bytes_total", "Bytes moved to the bucket."),
            damaged_copies: gauge("damaged_copies", "Those of the copies that are damaged."),
            holds_live_data: gauge("holds_live_data", "0 if no application needs its copies."),
            disks: registered(
                &registry,
                IntGaugeVec::new(Opts::new("disks", "Disks by state."), &["state"]),
            ),
            stored_bytes: gauge("stored_bytes", "Bytes of blocks held, as of the last heartbeat."),
            memory_used_bytes: gauge("memory_used_bytes", "Bytes reserved under the memory limit."),
            memory_kept_bytes: gauge(
                "memory_kept_bytes",
                "Further bytes that spare readers the disk.",
            ),
            memory_limit_bytes: gauge("memory_limit_bytes", "The memory limit."),
            registry,
        }
    }

    pub fn received(&self, hop: Hop, bytes: usize) {
        let counter =
            if hop == Hop::ToPrimary { &self.pushed_bytes } else { &self.replicated_bytes };
        counter.inc_by(bytes as u64);
    }

    pub fn flushed(&self, run: &Run) {
        self.flushed_bytes.inc_by(run.block_bytes.into());
        self.runs.inc();
    }

    pub fn fetched(&self, bytes: usize) {
        self.fetched_bytes.inc_by(bytes as u64);
    }

    pub fn restored(&self, bytes: usize) {
        self.restored_bytes.inc_by(bytes as u64);
    }

    pub fn uploaded(&self, bytes: u64) {
        self.uploaded_bytes.inc_by(bytes);
    }

    pub fn holding(&self, copies: usize, damaged: usize, bytes: u64) {
        self.damaged_copies.set(damaged as i64);
        self.copies.set(copies as i64);
        self.stored_bytes.set(bytes as i64);
    }

    pub fn gather(&self, parts: &Parts) -> Vec<MetricFamily> {
        self.memory_used_bytes.set(parts.store.memory_used_bytes() as i64);
        let kept = parts.store.volumes().iter().map(|volume| volume.budget.kept_bytes());
        self.memory_kept_bytes.set(kept.sum::<u64>() as i64);
        self.memory_limit_bytes.set(parts.memory_bytes as i64);
        self.holds_live_data.set(parts.holds_live_data().into());
        for condition in Condition::ALL {
            let matching = parts.store.volumes().iter().filter(|v| v.condition() == condition);
            self.disks.with_label_values(&[condition.label()]).set(matching.count() as i64);
        }
        self.registry.gather()
    }
}
