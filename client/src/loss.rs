//! Which slots can no longer be read, and so which maps must run again.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use humpyard_proto::limits::MAX_BLOCK_BYTES;
use humpyard_proto::rpc::{self, CopyState, Cursor, FetchRequest, SlotTable, Span};
use humpyard_proto::{Error, ErrorKind, Generation, Recovery, Result, SlotKey};
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::Receipt;
use crate::backend::Backend;
use crate::receipt::object_key;
use crate::serverless::Serverless;
use crate::session::{BRIEF_PATIENCE, Session};

const CALLS_AT_ONCE: usize = 64;
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// What a search has not found by then is left for the next reader to find.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(20);

/// Slots of which no copy can be read. Its text form can be carried to another process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loss(pub(crate) BTreeSet<SlotKey>);

impl Loss {
    /// The slots that are lost.
    pub fn slots(&self) -> impl Iterator<Item = SlotKey> {
        self.0.iter().copied()
    }

    /// Whether this attempt's map must run again.
    pub fn includes(&self, receipt: &Receipt) -> bool {
        receipt.slots().any(|key| self.0.contains(&key))
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|key| write!(f, "{}:{},", key.generation, key.slot))
    }
}

impl FromStr for Loss {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let key = |item: &str| {
            let (generation, slot) = item.split_once(':')?;
            Some(SlotKey::new(generation.parse().ok()?, slot.parse().ok()?))
        };
        let keys: Option<_> = text.split_terminator(',').map(key).collect();
        keys.map(Self).ok_or_else(|| Error::invalid(format!("`{text}` is not a loss")))
    }
}

/// Finds out what an application has lost, for the process that schedules its maps.
#[derive(Clone)]
pub struct Losses(pub(crate) Backend);

impl Losses {
    /// What the master has declared lost, as of about a second ago. Only the client that
    /// [connected](crate::Client::connect) hears of it. A worker that is merely silent has lost
    /// nothing.
    pub fn declared(&self) -> Loss {
        match &self.0 {
            Backend::Cluster(session) => session.declared_loss.lock().clone(),
            Backend::Serverless(_) => Loss::default(),
        }
    }

    /// Adds to what a [reader found](crate::Reader::loss) every other slot of `receipts` that is
    /// gone, so that one round of maps replaces it all. A silent worker's copies count as gone
    /// only if that reader gave up on the same worker.
    pub async fn search(&self, mut found: Loss, receipts: &[Receipt]) -> Loss {
        let more = match &self.0 {
            Backend::Cluster(session) => session.lost_slots(&found, receipts).await,
            Backend::Serverless(serverless) => serverless.lost_objects(receipts).await,
        };
        found.0.extend(more);
        found
    }
}

/// Those of the `checks` that name a loss in time.
async fn gather(checks: impl Iterator<Item: Future<Output = Option<SlotKey>>>) -> Vec<SlotKey> {
    let verdicts = stream::iter(checks).buffer_unordered(CALLS_AT_ONCE);
    let verdicts: Vec<_> = verdicts.take_until(sleep(SEARCH_TIMEOUT)).collect().await;
    verdicts.into_iter().flatten().collect()
}

impl Serverless {
    async fn lost_objects(&self, receipts: &[Receipt]) -> Vec<SlotKey> {
        let objects = receipts.iter().filter_map(|receipt| receipt.object(self.owner));
        gather(objects.map(async |object| {
            let is_gone = self.bucket().holds(object).await.is_ok_and(|holds| !holds);
            is_gone.then(|| object_key(object.name))
        }))
        .await
    }
}

impl Session {
    async fn lost_slots(&self, found: &Loss, receipts: &[Receipt]) -> Vec<SlotKey> {
        let named = receipts.iter().flat_map(Receipt::slots);
        let others: BTreeSet<SlotKey> = named.filter(|key| !found.0.contains(key)).collect();
        let tables = match self.tables(others.iter().chain(&found.0)).await {
            Ok(tables) => tables,
            Err(error) => {
                warn!(%error, "cannot search for more lost slots");
                return Vec::new();
            }
        };
        let slot = |key: &SlotKey| tables[&key.generation].as_ref()?.slots.get(key.slot.0 as usize);
        let copies = |key: &SlotKey| slot(key).map_or(&[][..], |slot| &slot.copies);
        let given_up: &HashSet<&str> =
            &found.0.iter().flat_map(copies).map(|copy| &*copy.address).collect();
        let if_gone = async |key: SlotKey| {
            let mut copies: Vec<_> = copies(&key).iter().collect();
            copies.sort_by_key(|copy| given_up.contains(&*copy.address));
            for copy in copies {
                let exists = self.probe(tables[&key.generation].as_ref()?, key, copy).await;
                if exists.unwrap_or(!given_up.contains(&*copy.address)) {
                    return None;
                }
            }
            Some(key)
        };
        gather(others.into_iter().map(if_gone)).await
    }

    /// A removed generation has no table.
    async fn tables(
        &self,
        keys: impl Iterator<Item = &SlotKey>,
    ) -> Result<BTreeMap<Generation, Option<SlotTable>>> {
        let table = async |generation| match self.get_slots(generation, BRIEF_PATIENCE).await {
            Err(error) if error.kind() == ErrorKind::Removed => Ok((generation, None)),
            table => Ok((generation, Some(table?))),
        };
        let generations: BTreeSet<_> = keys.map(|key| key.generation).collect();
        stream::iter(generations).map(table).buffer_unordered(CALLS_AT_ONCE).try_collect().await
    }

    /// Whether the copy exists, or `None` if its worker does not say.
    async fn probe(&self, table: &SlotTable, key: SlotKey, copy: &rpc::Copy) -> Option<bool> {
        if copy.state() == CopyState::Lost {
            return Some(false);
        }
        // A cursor past the last run makes the worker open the file, and neither flush nor read.
        let request = FetchRequest {
            generation: key.generation.0,
            slot: key.slot.0,
            partitions: Some(Span::default()),
            maps: Some(Span::default()),
            max_bytes: MAX_BLOCK_BYTES as u32,
            cursor: Some(Cursor { run: u32::MAX, block: 0 }),
            run: self.run.0,
            object: table.slots.get(key.slot.0 as usize)?.object,
            grant: table.read_grant.clone(),
            first_sequence: 0,
        };
        let worker = self.connections.worker(&copy.address.parse().ok()?);
        match timeout(PROBE_TIMEOUT, worker.fetch(request)).await.ok()? {
            Err(error) if error.recovery() == Recovery::Retry => None,
            // It has moved to the bucket since the table was made.
            Err(error) => Some(error.kind() == ErrorKind::Sealed),
            Ok(_) => Some(true),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_form_round_trips_and_other_text_is_refused() {
        for loss in [Loss::default(), Loss([SlotKey::new(9, 0), SlotKey::new(u64::MAX, 7)].into())]
        {
            assert_eq!(loss.to_string().parse::<Loss>().unwrap(), loss);
        }
        assert!([",", "9", "9:x,", "9:-1,"].iter().all(|text| text.parse::<Loss>().is_err()));
    }
}
