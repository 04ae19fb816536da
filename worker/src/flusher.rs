//! Chooses what each disk's flusher threads write next.

use std::sync::Arc;

use humpyard_proto::Error;

use crate::volume::Volume;

/// Keeps one flusher thread of `volume` busy whenever memory is short. Never returns.
pub async fn run(volume: Arc<Volume>) -> Error {
    let budget = &volume.budget;
    loop {
        let pressure = budget.next_pressure();
        match budget.should_flush().then(|| volume.take_fullest()).flatten() {
            // A failed flush has logged itself, freed its memory and marked the copy lost.
            Some(slot) => _ = slot.flush().await,
            None => pressure.await,
        }
    }
}
