//! One reduce task's read: pages in, the ledger's verdict on each block, records out.

mod assembler;
mod from_objects;
mod from_slots;
mod intake;
mod ledger;
mod pass;
mod pieces;

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use humpyard_proto::block::Block;
use humpyard_proto::limits::MAX_COPIES;
use humpyard_proto::{Error, ErrorKind, Recovery, Result, SlotKey};
use tokio::sync::Mutex;
use tokio::time::Instant;

pub use self::assembler::Batch;
use self::assembler::{Added, Assembler};
use self::intake::Intake;
pub use self::ledger::ReadPlan;
use self::ledger::{Ledger, Verdict};
use self::pass::{Failure, Page, Pass, Source, Want};
use crate::Loss;
use crate::backend::Home;
use crate::pool::READER_FLOOR_BYTES;

/// What a reader has done so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadStats {
    /// The stored bytes of the blocks delivered. At the end it is the sum of the writers' sizes.
    pub bytes: u64,
    /// Pairs of a map and a partition that have been read to their end.
    pub streams: u64,
    /// Time spent waiting for workers or the bucket.
    pub waited: Duration,
}

/// Delivers exactly the records of the planned attempts, or an error.
pub struct Reader {
    home: Home,
    ledger: Ledger,
    assembler: Assembler,
    /// `None` if there is nothing to read.
    source: Option<Source>,
    passes: usize,
    /// Empty until the first call, and after the pool has taken it back.
    intake: Arc<Mutex<Option<Intake>>>,
    stats: ReadStats,
    broken: Option<Error>,
    /// What broke it, if that can be narrowed down.
    culprits: Option<Vec<SlotKey>>,
}

impl Reader {
    pub(crate) async fn open(home: Home, plan: ReadPlan) -> Result<Self> {
        let ledger = Ledger::new(plan)?;
        let intake = Arc::new(Mutex::new(None::<Intake>));
        home.pool().lend_to(Arc::downgrade(&intake) as _);
        Ok(Self {
            source: Source::of(&home, &ledger).await?,
            passes: 0,
            assembler: Assembler::new(home.cipher()),
            home,
            ledger,
            intake,
            stats: ReadStats::default(),
            broken: None,
            culprits: None,
        })
    }

    /// The next records, all of one partition. `None` is proof that nothing is missing. Cancelling
    /// the call loses nothing.
    pub async fn next(&mut self) -> Result<Option<Batch<'_>>> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        self.assembler.clear();
        match self.fill().await {
            Ok(()) => Ok(self.assembler.batch()),
            Err(error) => Err(self.broken.insert(self.home.name(error)).clone()),
        }
    }

    /// What the reader has done so far.
    pub fn stats(&self) -> ReadStats {
        self.stats
    }

    /// After an error whose recovery is [`Recovery::Recompute`], the slots to blame for it.
    pub fn loss(&self) -> Loss {
        let lost = self.broken.as_ref().is_some_and(|e| e.recovery() == Recovery::Recompute);
        let Some(source) = self.source.as_ref().filter(|_| lost) else { return Loss::default() };
        Loss(self.culprits.clone().unwrap_or_else(|| source.keys()).into_iter().collect())
    }

    async fn fill(&mut self) -> Result<()> {
        let mut held = self.intake.clone().lock_owned().await;
        while self.assembler.batch().is_none() && !self.ledger.is_complete() {
            let intake = match &mut *held {
                Some(intake) => intake,
                None => held.insert(Intake::new(self.home.pool().floor(READER_FLOOR_BYTES).await?)),
            };
            if intake.pages.is_empty() {
                self.receive(intake).await?;
            }
            while self.take_block(intake)? {}
            intake.last_used = Instant::now();
        }
        held.take_if(|_| self.ledger.is_complete());
        Ok(())
    }

    /// Waits for the next page, or the end of a pass.
    async fn receive(&mut self, intake: &mut Intake) -> Result<()> {
        let pass = match &mut intake.pass {
            Some(pass) => pass,
            None => intake.pass.insert(self.start_pass(&mut intake.fruitless_passes)?),
        };
        let started = Instant::now();
        let page = pass.pages.recv().await;
        self.stats.waited += started.elapsed();
        match page {
            Some(Ok(page)) => intake.pages.push(page),
            Some(Err(Failure { culprit, error })) => {
                self.culprits = Some(vec![culprit]);
                return Err(error);
            }
            None => intake.pass = None,
        }
        Ok(())
    }

    /// Deals with one block. Returns false when there is none, or the batch must go out first.
    fn take_block(&mut self, intake: &mut Intake) -> Result<bool> {
        let Some(page) = intake.pages.last_mut() else { return Ok(false) };
        let block = Block::parse(&page.blocks)?;
        let (header, length) = (block.header, block.bytes.len());
        let (pool, mut successor) = (self.home.pool(), None);
        match self.ledger.judge(&header)? {
            Verdict::Unwanted => {}
            Verdict::Next(stream) => match self.assembler.add(stream, &block, pool)? {
                Added::AfterBatch => return Ok(false),
                Added::PutOff => {}
                Added::Yes => {
                    self.ledger.advance(stream, &header)?;
                    intake.fruitless_passes = 0;
                    self.stats.bytes += length as u64;
                    self.stats.streams += u64::from(header.flags.last);
                    successor = intake.early.remove(&(stream, header.sequence.wrapping_add(1)));
                }
            },
            Verdict::Early(stream) if self.assembler.pieces.is_put_off(stream) => {}
            // With no memory to keep it in, the block is left for another pass.
            Verdict::Early(stream) => {
                if let Some(_permit) = pool.try_spare(length + size_of::<Page>()) {
                    let blocks = Bytes::copy_from_slice(block.bytes);
                    intake.early.insert((stream, header.sequence), Page { blocks, _permit });
                }
            }
        }
        page.blocks.advance(length);
        intake.pages.pop_if(|page| page.blocks.is_empty());
        intake.pages.extend(successor);
        Ok(true)
    }

    /// The first pass reads the primaries. Any other is for the gaps, and changes copies.
    fn start_pass(&mut self, fruitless_passes: &mut u32) -> Result<Pass> {
        let gaps = self.ledger.gaps().next().zip(self.ledger.gaps().next_back());
        let (Some(source), Some(((map, partition, sequence), (last_map, ..)))) =
            (&self.source, gaps)
        else {
            return Err(Error::internal("an incomplete read has no gap"));
        };
        if *fruitless_passes >= MAX_COPIES {
            let (places, culprits) = source.places(map);
            self.culprits = Some(culprits);
            let missing = format!("block {sequence} of map {map} for partition {partition}");
            return Err(Error::new(ErrorKind::Lost, format!("{missing} is {places}")));
        }
        let (partitions, maps) = (self.ledger.partitions(), map..last_map.saturating_add(1));
        let mut want = Want { partitions, maps, first_sequence: 0, turn: self.passes };
        // Alone, a stream of large records is not put off again, so none is fetched many times.
        if let Some((map, partition)) = self.assembler.pieces.next_to_finish() {
            (want.maps, want.partitions) = (map..map.saturating_add(1), partition..partition + 1);
            let gap = self.ledger.gaps().find(|gap| (gap.0, gap.1) == (map, partition));
            want.first_sequence = gap.map_or(0, |(.., sequence)| sequence);
        }
        self.passes += 1;
        *fruitless_passes += 1;
        Ok(source.start(want))
    }
}
