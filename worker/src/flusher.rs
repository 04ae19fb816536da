//! Chooses what each disk's flusher threads write next.

use std::sync::Arc;

use humpyard_proto::Error;

use crate::volume::Volume;

/// Keeps the `flusher`th flusher thread of `volume` busy whenever memory is short. Never returns.
pub async fn run(volume: Arc<Volume>, flusher: usize) -> Error {
    let budget = &volume.budget;
    loop {
        let pressure = budget.next_pressure();
        match budget.should_flush(flusher).then(|| volume.take_next_to_flush()).flatten() {
            // A failed flush has logged itself, freed its memory and marked the copy lost.
            Some(slot) => _ = slot.flush().await,
            None => pressure.await,
        }
    }
}
