//! Gets one frame acknowledged, by whichever slot of its partitions will take it.

use std::sync::Arc;

use bytes::Bytes;
use humpyard_proto::rpc::{Slot, Span};
use humpyard_proto::{Error, ErrorKind, Generation, Recovery, Result, SlotId, required};
use humpyard_transport::{Backoff, Hop};
use tracing::warn;

use crate::slots::Slots;

/// Every try sends the same bytes, so readers can drop whatever a failed try left behind.
pub async fn push(
    slots: Arc<Slots>,
    generation: Generation,
    partitions: Span,
    frame: Bytes,
) -> Result<SlotId> {
    let outcome = push_with_retries(&slots, generation, partitions, frame).await;
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Removed) {
        // The next attempt then allocates a new generation.
        slots.forget(Some(generation));
    }
    outcome
}

async fn push_with_retries(
    slots: &Slots,
    generation: Generation,
    partitions: Span,
    frame: Bytes,
) -> Result<SlotId> {
    let mut backoff = Backoff::new(slots.session.config.timeout);
    let mut avoid = Vec::new();
    loop {
        let table = slots.table(generation, |_| true).await?;
        let slot =
            required(table.slots.iter().rfind(|slot| slot.partitions == Some(partitions)), "slot")?;
        let error = match push_once(slots, slot, frame.clone()).await {
            Ok(()) => return Ok(SlotId(slot.id)),
            Err(error) if matches!(error.recovery(), Recovery::Retry | Recovery::ReplaceSlot) => {
                error
            }
            Err(error) => return Err(error),
        };
        let at_fault = !matches!(error.kind(), ErrorKind::Sealed | ErrorKind::StaleGrant);
        if let Some(worker) =
            error.address().filter(|worker| at_fault && !avoid.iter().any(|w| w == worker))
        {
            warn!(shuffle = %slots.spec.id, slot = slot.id, %error, "push failed, replacing the slot");
            avoid.push(worker.to_owned());
        }
        // A seal is no failure, so it costs no pause.
        let mut may_retry = if error.kind() == ErrorKind::Sealed {
            !backoff.is_spent()
        } else {
            backoff.pause().await
        };
        let mut cause = error.clone();
        while may_retry {
            match slots.replace(generation, slot, avoid.clone()).await {
                Ok(()) => break,
                // A worker may be restarting.
                Err(refusal) if refusal.kind() == ErrorKind::TooFewWorkers => {
                    cause = refusal.context(&error)
                }
                Err(refusal) => return Err(refusal.context(error)),
            }
            may_retry = backoff.pause().await;
        }
        if !may_retry {
            return Err(cause.context(format_args!("pushes failed for {backoff}")));
        }
    }
}

async fn push_once(slots: &Slots, slot: &Slot, frame: Bytes) -> Result<()> {
    let grant =
        slot.grant.clone().ok_or_else(|| Error::new(ErrorKind::Sealed, "the slot is sealed"))?;
    let primary = required(slot.copies.first(), "primary")?.address.parse()?;
    slots.session.connections.worker(&primary).push(Hop::ToPrimary, grant, frame).await
}
