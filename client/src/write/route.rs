//! Which slot takes a map's blocks for a partition.

use humpyard_proto::rpc::{Slot, SlotTable, Span};
use humpyard_proto::{Error, MapIndex, Result};
use twox_hash::XxHash3_64;

/// Follows the partition's first slot through its successors to the newest. Where several share
/// the partition, the map picks one, so a stream only ever moves on to slots with higher ids.
pub fn route(table: &SlotTable, partition: u32, map: MapIndex) -> Result<(&Slot, Span)> {
    let end = |slot: &Slot| slot.partitions.unwrap_or_default().end;
    let holds = |slot: &&Slot| {
        slot.partitions.is_some_and(|held| (held.start..held.end).contains(&partition))
    };
    let unrouted = || Error::internal(format!("no slot has partition {partition}"));
    let first = table.slots.partition_point(|slot| slot.epoch == 0 && end(slot) <= partition);
    let mut slot = table.slots.get(first).filter(holds).ok_or_else(unrouted)?;
    while let Some(ids) = slot.successors {
        let successors = table.slots.get(ids.start as usize..ids.end as usize).unwrap_or_default();
        let weight =
            |next: &&Slot| XxHash3_64::oneshot_with_seed(next.id.into(), &map.0.to_le_bytes());
        let later = successors.iter().filter(|next| next.id > slot.id);
        slot = later.filter(holds).max_by_key(weight).ok_or_else(unrouted)?;
    }
    Ok((slot, slot.partitions.unwrap_or_default()))
}
