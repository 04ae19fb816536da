//! Timed calls to the masters.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use humpyard_proto::Result;
use humpyard_transport::{Address, Connections, Env, MasterStub, Masters};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tonic::{Response, Status};

/// Calls are retried for this long, so overload shows as latency before it ends the run.
const PATIENCE: Duration = Duration::from_secs(60);

/// The microseconds that each kind of call took.
#[derive(Default)]
pub struct Latencies(Mutex<BTreeMap<&'static str, Histogram<u64>>>);

impl Latencies {
    fn record(&self, call: &'static str, started: Instant) {
        let empty = || Histogram::new(3).expect("a valid precision");
        *self.0.lock().entry(call).or_insert_with(empty) += started.elapsed().as_micros() as u64;
    }

    /// The figures since the last time that they were taken.
    pub fn take(&self) -> Value {
        let figures = |micros: Histogram<u64>| {
            let [p50, p99, max] =
                [0.5, 0.99, 1.0].map(|q| micros.value_at_quantile(q) as f64 / 1e3);
            json!({ "count": micros.len(), "p50_ms": p50, "p99_ms": p99, "max_ms": max })
        };
        let calls = std::mem::take(&mut *self.0.lock());
        calls.into_iter().map(|(call, micros)| (call, figures(micros))).collect()
    }
}

/// One process's own connection to the masters.
pub struct Caller {
    masters: Masters,
    latencies: Arc<Latencies>,
}

impl Caller {
    pub fn new(masters: &[Address], latencies: &Arc<Latencies>) -> Result<Self> {
        let masters = Masters::new(Connections::new(&Env::system(), None), masters.into())?;
        Ok(Self { masters, latencies: latencies.clone() })
    }

    pub async fn call<Q: Clone, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        request: Q,
        method: impl Fn(MasterStub, Q) -> F,
    ) -> Result<R> {
        self.masters.call(PATIENCE, request, method).await
    }

    pub async fn timed<R>(
        &self,
        name: &'static str,
        call: impl Future<Output = Result<R>>,
    ) -> Result<R> {
        let started = Instant::now();
        call.await.inspect(|_| self.latencies.record(name, started))
    }
}
