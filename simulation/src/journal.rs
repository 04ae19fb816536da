//! Follows what the servers, the clients and the faults log during one seed.

use std::collections::BTreeMap;
use std::fmt::{Debug, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, fmt};

#[derive(Debug, Default, PartialEq)]
pub struct Record {
    /// How often each message came, up to its first particulars.
    pub events: BTreeMap<String, u64>,
    /// A hash of every message with its fields and its simulated time.
    pub fingerprint: u32,
}

struct Journal(Arc<Mutex<Record>>);

impl<S: Subscriber> Layer<S> for Journal {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut record = self.0.lock();
        let mut line = format!("{:08x} {}", record.fingerprint, now());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(line, " {value:?}").ok();
            if field.name() == "message" {
                let message = format!("{value:?}");
                let general = message.split(['(', ':']).next().unwrap_or_default();
                *record.events.entry(general.trim().into()).or_default() += 1;
            }
        });
        record.fingerprint = crc32fast::hash(line.as_bytes());
    }
}

fn now() -> String {
    turmoil::sim_elapsed().map_or("       ".into(), |time| format!("{:7.2}", time.as_secs_f64()))
}

/// Runs `simulate` on this thread, and returns what it logged.
pub fn keep<T>(print: bool, simulate: impl FnOnce() -> T) -> (T, Record) {
    let record = Arc::<Mutex<Record>>::default();
    let mut filter = Targets::new().with_target("humpyard", Level::DEBUG);
    if print {
        // Its spans name the host that each line comes from.
        filter = filter.with_target("turmoil::sim", Level::INFO);
    }
    let timer: fn(&mut fmt::format::Writer) -> std::fmt::Result = |line| line.write_str(&now());
    let lines = print.then(|| fmt::layer().with_ansi(false).with_target(false).with_timer(timer));
    let subscriber = tracing_subscriber::registry().with(lines).with(Journal(record.clone()));
    let outcome = tracing::subscriber::with_default(subscriber.with(filter), simulate);
    (outcome, std::mem::take(&mut record.lock()))
}
