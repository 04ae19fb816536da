//! The owner of a server's background tasks.

use std::sync::{Arc, OnceLock};

use humpyard_proto::Error;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Spawns tasks that end when the server stops.
#[derive(Clone, Default)]
pub struct Tasks {
    stop: CancellationToken,
    tracker: TaskTracker,
    failure: Arc<OnceLock<Error>>,
}

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Spawns a task that the server cannot go on without: if it ends, [`Self::failed`] says why.
    pub fn spawn_vital(&self, task: impl Future<Output = Error> + Send + 'static) {
        let (failure, stop) = (self.failure.clone(), self.stop.clone());
        self.spawn(async move {
            // The guard also stops the server if the task panics.
            let _stop = stop.drop_guard();
            failure.set(task.await).ok();
        });
    }

    /// Waits until a vital task has ended.
    pub async fn failed(&self) -> Error {
        self.stop.cancelled().await;
        self.failure.get().cloned().unwrap_or_else(|| Error::internal("a vital task stopped"))
    }

    /// Cancels every task without waiting.
    pub fn cancel(&self) {
        self.stop.cancel();
        self.tracker.close();
    }

    /// Cancels every task and waits until all have been dropped.
    pub async fn stop(&self) {
        self.cancel();
        self.tracker.wait().await;
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}
