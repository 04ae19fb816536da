//! The Raft log and vote. Both are synced before openraft hears that they are stored.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};

use super::Types;
use super::store::{COMMITTED, Change, PURGED, Records, VOTE, log_keys};

#[derive(Clone)]
pub struct Log(pub Records);

impl Log {
    async fn write_synced(&self, changes: Vec<Change>) -> io::Result<()> {
        self.0.0.write(changes, true).await
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(index) => *index,
            Bound::Unbounded => u64::MAX,
        };
        self.0.scan(log_keys(start..end), false)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        self.0.get(VOTE)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.0.get(PURGED)?;
        let last = self.0.scan::<EntryOf<Types>>(log_keys(0..u64::MAX), true)?.pop();
        let last_log_id = last.map(|entry| entry.log_id).or(last_purged_log_id);
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write_synced(vec![Change::put(VOTE, vote)?]).await
    }

    /// Not synced: it only lets a restart apply entries before it hears from a leader.
    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.0.0.write(vec![Change::put(COMMITTED, &committed)?], false).await
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.0.get(COMMITTED)?.flatten())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let put = |entry: EntryOf<Types>| {
            Change::put(&log_keys(entry.log_id.index..u64::MAX).start, &entry)
        };
        let changes = entries.into_iter().map(put).collect::<io::Result<_>>()?;
        self.write_synced(changes).await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write_synced(vec![Change::Delete(log_keys(last.next_index()..u64::MAX))]).await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        let entries = Change::Delete(log_keys(0..last.index + 1));
        self.write_synced(vec![Change::put(PURGED, &last)?, entries]).await
    }
}
