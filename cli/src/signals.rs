//! Ctrl-C and SIGTERM.

use tokio::signal::unix::{SignalKind, signal};

/// A future for the first signal to stop from now on.
pub fn stop() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
