//! Lets frequent calls that are in no hurry share their checks of leadership.

use std::time::Duration;

use humpyard_proto::Result;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

const CHECK_INTERVAL: Duration = Duration::from_millis(25);

/// When the last check began, and its outcome.
#[derive(Default)]
pub struct SharedCheck(Mutex<Option<(Instant, Result<()>)>>);

impl SharedCheck {
    /// The outcome of a check that began after this call did, so it proves as much as its own.
    pub async fn run(&self, check: impl Future<Output = Result<()>>) -> Result<()> {
        let called = Instant::now();
        let mut last = self.0.lock().await;
        match &*last {
            Some((began, outcome)) if *began > called => return outcome.clone(),
            Some((began, _)) if began.elapsed() < CHECK_INTERVAL => {
                sleep_until(*began + CHECK_INTERVAL).await;
            }
            _ => {}
        }
        let began = Instant::now();
        last.insert((began, check.await)).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::future::join_all;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test]
    async fn callers_share_a_check_and_never_one_that_was_under_way() {
        let (shared, checks) = (SharedCheck::default(), Cell::new(0));
        let call = async || {
            let before = checks.get();
            let check = async {
                checks.set(checks.get() + 1);
                sleep(Duration::from_millis(1)).await;
                Ok(())
            };
            shared.run(check).await.unwrap();
            assert!(checks.get() > before);
        };
        join_all((0..20).map(|_| call())).await;
        assert_eq!(checks.get(), 2);
    }
}
