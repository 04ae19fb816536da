//! An application that moves no data. It makes the calls of a driver and of one executor.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use humpyard_proto::Result;
use humpyard_proto::rpc::*;
use humpyard_serving::Tasks;

use crate::calls::Caller;
use crate::worker::Worker;

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
const PARTITIONS: u32 = 2000;

/// By address.
pub type Workers = HashMap<String, Arc<Worker>>;

/// Between two steps it has one open shuffle, after `kept` committed ones.
pub struct App {
    run: u64,
    number: u32,
    caller: Arc<Caller>,
    workers: Arc<Workers>,
    kept: u32,
    /// The id of the open shuffle.
    open: u32,
}

impl App {
    pub async fn start(
        number: u32,
        kept: u32,
        caller: Caller,
        workers: Arc<Workers>,
        tasks: &Tasks,
    ) -> Result<Self> {
        let (token, label) = (rand::random(), format!("application-{number}"));
        let request = RegisterAppRequest { token, label, copies: 2, tag: None };
        let call = caller.call(request, async |mut m, q| m.register_app(q).await);
        let run = caller.timed("register application", call).await?.run;
        let mut app = Self { run, number, caller: Arc::new(caller), workers, kept, open: 0 };
        let caller = app.caller.clone();
        tasks.spawn_vital(crate::repeat(RENEWAL_INTERVAL, move || renew(caller.clone(), run)));
        app.allocate().await?;
        for _ in 0..kept {
            app.run_stage().await?;
        }
        Ok(app)
    }

    /// Commits the open shuffle, removes the oldest, and allocates the next.
    pub async fn run_stage(&mut self) -> Result<()> {
        self.caller.timed("commit", self.commit()).await?;
        if let Some(oldest) = self.open.checked_sub(self.kept) {
            self.remove(oldest).await?;
        }
        self.open += 1;
        self.allocate().await
    }

    /// Removes the open shuffle, and allocates it again.
    pub async fn reallocate(&mut self) -> Result<()> {
        self.remove(self.open).await?;
        self.allocate().await
    }

    async fn allocate(&self) -> Result<()> {
        // Most stages are small, and a few spread over every worker.
        let maps = match (self.number + self.open) * 37 % 100 {
            0 => 4000,
            1..20 => 200,
            _ => 16,
        };
        let request = AllocateSlotsRequest {
            run: self.run,
            shuffle: self.open,
            maps,
            partitions: PARTITIONS,
        };
        let call = self.caller.call(request, async |mut m, q| m.allocate_slots(q).await);
        let table = self.caller.timed("allocate", call).await?;
        for slot in &table.slots {
            for holder in slot.copies.iter().filter_map(|copy| self.workers.get(&copy.address)) {
                holder.fill(table.generation, slot);
            }
        }
        Ok(())
    }

    async fn commit(&self) -> Result<()> {
        let request =
            CommitFilesRequest { run: self.run, shuffle: self.open, ..Default::default() };
        let ask = || self.caller.call(request.clone(), async |mut m, q| m.commit_files(q).await);
        while !ask().await?.pending.is_empty() {}
        Ok(())
    }

    async fn remove(&self, shuffle: u32) -> Result<()> {
        let request = ShuffleRequest { run: self.run, shuffle };
        let call = self.caller.call(request, async |mut m, q| m.remove_shuffle(q).await);
        self.caller.timed("remove", call).await.map(drop)
    }
}

async fn renew(caller: Arc<Caller>, run: u64) -> Result<()> {
    let call = caller.call(AppRequest { run }, async |mut m, q| m.renew_lease(q).await);
    caller.timed("renew", call).await.map(drop)
}
