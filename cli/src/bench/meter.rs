//! Runs the tasks of one phase of a benchmark, shows their progress, and measures them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressStyle};
use rustix::time::{ClockId, clock_gettime};
use tokio::task::JoinSet;

/// How often memory is sampled and the bar moved.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const SIGNIFICANT_DIGITS: u8 = 3;

#[derive(Default)]
pub struct Progress {
    bytes: AtomicU64,
    stored_bytes: AtomicU64,
}

impl Progress {
    /// Counts bytes of records.
    pub fn moved(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    /// Counts bytes of blocks, in one copy.
    pub fn stored(&self, bytes: u64) {
        self.stored_bytes.fetch_add(bytes, Ordering::Relaxed);
    }
}

pub struct Measurement {
    pub name: &'static str,
    pub time: Duration,
    /// This process's, in the kernel too.
    pub cpu: Duration,
    pub bytes: u64,
    pub stored_bytes: u64,
    pub task_micros: Histogram<u64>,
    pub peak_memory_bytes: u64,
}

pub struct Phase {
    pub name: &'static str,
    pub tasks: u64,
    pub at_once: u32,
    /// Only sizes the progress bar. Zero makes it a spinner.
    pub expected_bytes: u64,
}

impl Phase {
    pub fn single(name: &'static str) -> Self {
        Self { name, tasks: 1, at_once: 1, expected_bytes: 0 }
    }

    /// Returns the tasks' results in the order that they ended, or the first error.
    pub async fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        self,
        task: impl Fn(u64, Arc<Progress>) -> F,
    ) -> Result<(Vec<T>, Measurement)> {
        let (bar, progress) = (self.bar()?, Arc::<Progress>::default());
        let (mut results, mut task_micros) = (Vec::new(), Histogram::new(SIGNIFICANT_DIGITS)?);
        let (mut waiting, mut running) = (0..self.tasks, JoinSet::new());
        let (mut looks, mut peak_memory_bytes) = (tokio::time::interval(LOOK_INTERVAL), 0);
        let (started, cpu_before) = (Instant::now(), cpu()?);
        loop {
            for index in waiting.by_ref().take(self.at_once as usize - running.len()) {
                let task = task(index, progress.clone());
                running.spawn(async move {
                    let started = Instant::now();
                    task.await.map(|result| (result, started.elapsed()))
                });
            }
            tokio::select! {
                ended = running.join_next() => {
                    let Some(ended) = ended else { break };
                    let (result, time) = ended??;
                    task_micros.record(time.as_micros() as u64)?;
                    results.push(result);
                }
                _ = looks.tick() => {
                    peak_memory_bytes = peak_memory_bytes.max(resident_bytes());
                    bar.set_position(progress.bytes.load(Ordering::Relaxed));
                }
            }
        }
        let measurement = Measurement {
            name: self.name,
            time: started.elapsed(),
            cpu: cpu()? - cpu_before,
            bytes: progress.bytes.load(Ordering::Relaxed),
            stored_bytes: progress.stored_bytes.load(Ordering::Relaxed),
            task_micros,
            peak_memory_bytes: peak_memory_bytes.max(resident_bytes()),
        };
        Ok((results, measurement))
    }

    /// It shows only on a terminal, and is cleared when it is dropped.
    fn bar(&self) -> Result<ProgressBar> {
        let style = ProgressStyle::with_template(match self.expected_bytes {
            0 => "{msg:8} {spinner} {elapsed}",
            _ => "{msg:8} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}",
        })?;
        Ok(ProgressBar::new(self.expected_bytes).with_style(style).with_message(self.name))
    }
}

fn cpu() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

fn resident_bytes() -> u64 {
    memory_stats::memory_stats().map_or(0, |usage| usage.physical_mem as u64)
}
