//! Writes one object from start to end: in one request if it is small, and otherwise in parts.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use humpyard_proto::{Error, Recovery, Result};
use humpyard_transport::Backoff;
use object_store::path::Path;
use object_store::retry::{RetryContext, RetryFailure, RetryPolicy};
use object_store::{MultipartUpload, PutMultipartOptions, PutPayloadMut};
use tokio::runtime::Handle;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;
use tracing::warn;

use crate::{Bucket, Name, Object, failure};

/// The least that S3 and GCS take for a part that is not the last.
pub const PART_BYTES: usize = 5 << 20;
/// S3's and GCS's limit.
const MOST_PARTS: u64 = 10_000;
pub(crate) const MAX_OBJECT_BYTES: u64 = MOST_PARTS * PART_BYTES as u64;
const JOINING_TIME: Duration = Duration::from_secs(30);
/// A part's memory grows in these steps, so a small object takes little.
const STEP_BYTES: usize = 256 << 10;

/// The caller has set aside memory for one part. Dropping the upload aborts it.
pub struct Upload {
    bucket: Arc<Bucket>,
    name: Name,
    path: Path,
    bytes: u64,
    part: PutPayloadMut,
    multipart: Option<Box<dyn MultipartUpload>>,
    in_flight: JoinSet<Result<()>>,
    /// A caller may drop the upload outside the runtime.
    runtime: Handle,
}

fn empty_part() -> PutPayloadMut {
    PutPayloadMut::new().with_block_size(STEP_BYTES)
}

impl Upload {
    /// Makes no request. Call it inside a tokio runtime.
    pub fn new(bucket: Arc<Bucket>, name: Name) -> Self {
        Self {
            path: bucket.path(name),
            bucket,
            name,
            bytes: 0,
            part: empty_part(),
            multipart: None,
            in_flight: JoinSet::new(),
            runtime: Handle::current(),
        }
    }

    /// Appends `bytes`. A full part goes in the background if `spare`, which is told how many are
    /// on their way, has memory for one more. After an error or a cancelled call, drop the upload.
    pub async fn write(
        &mut self,
        mut bytes: &[u8],
        spare: impl Fn(usize) -> Option<OwnedSemaphorePermit>,
    ) -> Result<()> {
        while !bytes.is_empty() {
            if self.part.content_length() == PART_BYTES {
                self.send_part(&spare).await?;
            }
            let fitting;
            (fitting, bytes) =
                bytes.split_at(bytes.len().min(PART_BYTES - self.part.content_length()));
            self.part.extend_from_slice(fitting);
            self.bytes += fitting.len() as u64;
        }
        Ok(())
    }

    /// Returns once the store holds the whole object.
    pub async fn finish(mut self) -> Result<Object> {
        let object = Object { name: self.name, bytes: self.bytes };
        if self.multipart.is_none() {
            let payload = std::mem::take(&mut self.part).freeze();
            return self.bucket.write(&self.path, payload).await.map(|()| object);
        }
        self.start_part(None).await?;
        while self.settle_one().await? {}
        let multipart = self.multipart.as_mut().expect("a part has been sent");
        // If an answer was cut off, the retry finds no such upload, though the object is there.
        if let Err(error) = self.bucket.call(multipart.complete()).await
            && !Self::appears(&self.bucket, object, &error).await
        {
            return Err(failed_write(&self.bucket, &self.path, error));
        }
        self.multipart = None;
        Ok(object)
    }

    /// S3 answers first, and may still be joining the parts when that answer is cut off.
    async fn appears(bucket: &Bucket, object: Object, failure: &Error) -> bool {
        let was_refused = failure.recovery() == Recovery::Abort;
        let mut backoff = Backoff::new(if was_refused { Duration::ZERO } else { JOINING_TIME });
        while !bucket.holds(object).await.unwrap_or(false) {
            if !backoff.pause().await {
                return false;
            }
        }
        true
    }

    async fn send_part(
        &mut self,
        spare: impl Fn(usize) -> Option<OwnedSemaphorePermit>,
    ) -> Result<()> {
        if self.bytes >= MAX_OBJECT_BYTES {
            let limit = MAX_OBJECT_BYTES >> 30;
            return Err(Error::invalid(format!("an object may have at most {limit} GiB")));
        }
        while let Some(outcome) = self.in_flight.try_join_next() {
            outcome.map_err(Error::internal)??;
        }
        loop {
            if let Some(permit) = spare(self.in_flight.len()) {
                return self.start_part(Some(permit)).await;
            }
            if !self.settle_one().await? {
                self.start_part(None).await?;
                return self.settle_one().await.map(drop);
            }
        }
    }

    async fn start_part(&mut self, permit: Option<OwnedSemaphorePermit>) -> Result<()> {
        let (bucket, path) = (self.bucket.clone(), self.path.clone());
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            none => {
                let policy = Arc::new(Persist(bucket.patience));
                let options = PutMultipartOptions::default().with_retry_policy(policy);
                let start = || bucket.call(bucket.store.put_multipart_opts(&path, options.clone()));
                none.insert(bucket.retry("write", &path, start).await?)
            }
        };
        let sent = multipart.put_part(std::mem::replace(&mut self.part, empty_part()).freeze());
        self.in_flight.spawn(async move {
            let _permit = permit;
            bucket.call(sent).await.map_err(|error| failed_write(&bucket, &path, error))
        });
        Ok(())
    }

    /// Returns false if no part is on its way.
    async fn settle_one(&mut self) -> Result<bool> {
        let Some(outcome) = self.in_flight.join_next().await else { return Ok(false) };
        outcome.map_err(Error::internal)?.map(|()| true)
    }
}

/// An upload that the store no longer knows is no lost data, as nobody has heard of its object.
fn failed_write(bucket: &Bucket, path: &Path, error: Error) -> Error {
    let is_lost = error.kind() == humpyard_proto::ErrorKind::Lost;
    bucket.blame("write", path, if is_lost { Error::unavailable(error.to_string()) } else { error })
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Some(mut multipart) = self.multipart.take() else { return };
        let (bucket, path) = (self.bucket.clone(), self.path.clone());
        let mut in_flight = std::mem::take(&mut self.in_flight);
        let abort = async move {
            in_flight.shutdown().await;
            if let Err(error) = bucket.call(multipart.abort()).await {
                warn!("{}", bucket.blame("abort the upload of", &path, error));
            }
        };
        self.bucket.aborts.spawn_on(abort, &self.runtime);
    }
}

/// Sends a part again after the failures that the store does not retry by itself.
#[derive(Debug)]
struct Persist(Duration);

#[async_trait]
impl RetryPolicy for Persist {
    async fn retry(&self, context: RetryContext) -> bool {
        let passing = match context.failure {
            // It may be S3's `RequestTimeout`, whose code does not reach here.
            RetryFailure::Status(status) if status == 400 => context.attempt < 4,
            RetryFailure::Status(status) => failure::is_passing(status.as_u16()),
            _ => true,
        };
        let retries = passing && context.elapsed < self.0;
        if retries {
            tokio::time::sleep(Duration::from_millis(50 << context.attempt.min(5))).await;
        }
        retries
    }
}
