//! Pauses between retries, up to a deadline.

use std::fmt;
use std::time::Duration;

use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Displays as its patience.
pub struct Backoff {
    started: Instant,
    patience: Duration,
    pause: Duration,
}

impl Backoff {
    pub fn new(patience: Duration) -> Self {
        Self { started: Instant::now(), patience, pause: FIRST_PAUSE }
    }

    pub fn left(&self) -> Duration {
        self.patience.saturating_sub(self.started.elapsed())
    }

    pub fn is_spent(&self) -> bool {
        self.left().is_zero()
    }

    /// Waits twice as long as last time, or returns false if it is time to give up.
    pub async fn pause(&mut self) -> bool {
        if self.is_spent() {
            return false;
        }
        sleep(self.pause.min(self.left())).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        true
    }
}

impl fmt::Display for Backoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.patience).fmt(f)
    }
}
