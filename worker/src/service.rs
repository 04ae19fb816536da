//! The `Worker` gRPC service.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use humpyard_proto::limits::{MAX_BLOCK_BYTES, MAX_FRAME_BYTES};
use humpyard_proto::rpc::worker_server::Worker;
use humpyard_proto::rpc::{
    CommitCopyReply, CommitCopyRequest, CopyState, Empty, FetchReply, FetchRequest, PushRequest,
};
use humpyard_proto::{Error, Result, SlotKey, required};
use humpyard_transport::{Hop, within};
use tonic::{Request, Response, Status, Streaming};

use crate::budget::Permit;
use crate::file::Query;
use crate::parts::Parts;

/// How long a sender may keep a credit, or an open call, without using it.
const SENDER_TIMEOUT: Duration = Duration::from_secs(20);

type Acknowledgement = BoxStream<'static, Result<Empty, Status>>;

pub struct Service(pub Arc<Parts>);

impl Service {
    async fn receive(
        &self,
        hop: Hop,
        mut requests: Streaming<PushRequest>,
    ) -> Result<Acknowledgement> {
        let PushRequest { offer, mut payload } = next_message(&mut requests).await?;
        let parts = self.0.clone();
        let credit = parts.admit(hop, required(offer, "offer")?).await?;
        let acknowledge = async move {
            if payload.is_empty() {
                payload = next_message(&mut requests).await?.payload;
            }
            parts.accept(credit, payload).await?;
            // Leaving the request unfinished would reset the stream, which HTTP/2 rations.
            within(SENDER_TIMEOUT, "end of the push", requests.message()).await?;
            Ok(Empty {})
        };
        Ok(stream::once(acknowledge).boxed())
    }

    async fn commit(&self, request: CommitCopyRequest) -> Result<CommitCopyReply> {
        let Parts { membership, store, .. } = &*self.0;
        let role = membership.role(&required(request.grant, "grant")?).await?;
        // This boot has seen every push, so opening the slot now leaves a sealed, empty marker.
        // An earlier boot's copy counts only if it was committed.
        let slot = if role.same_boot { store.get_or_open(role.key) } else { store.get(role.key) };
        Ok(match slot {
            Ok(slot) => slot.commit().await,
            Err(_) => CommitCopyReply { state: CopyState::Lost.into(), bytes: 0 },
        })
    }

    async fn read(&self, request: FetchRequest) -> Result<FetchReply> {
        let Parts { store, budget, metrics, .. } = &*self.0;
        let query = Query {
            partitions: required(request.partitions, "partitions")?.into(),
            maps: required(request.maps, "maps")?.into(),
            max_bytes: request.max_bytes as usize,
            cursor: request.cursor.unwrap_or_default(),
        };
        if !(MAX_BLOCK_BYTES..=MAX_FRAME_BYTES).contains(&query.max_bytes) {
            return Err(Error::invalid(format!(
                "a page has {MAX_BLOCK_BYTES} to {MAX_FRAME_BYTES} bytes"
            )));
        }
        let slot = store.get(SlotKey::new(request.generation, request.slot))?;
        // Every block that the reader's receipts name was appended before its first request.
        if request.cursor.is_none() {
            slot.flush().await?;
        }
        let permit = budget.fetch(query.max_bytes).await;
        let (FetchReply { blocks, next }, _permit) = slot.read(query, permit).await?;
        metrics.fetched(blocks.len());
        Ok(FetchReply { blocks: Bytes::from_owner(Page { blocks, _permit }), next })
    }
}

async fn next_message(requests: &mut Streaming<PushRequest>) -> Result<PushRequest> {
    let message = within(SENDER_TIMEOUT, "frame", requests.message()).await?;
    message.ok_or_else(|| Error::unavailable("the push ended early"))
}

/// Keeps a page's memory reserved until the transport has taken it.
struct Page {
    blocks: Bytes,
    _permit: Permit,
}

impl AsRef<[u8]> for Page {
    fn as_ref(&self) -> &[u8] {
        &self.blocks
    }
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Worker for Service {
    type PushStream = Acknowledgement;
    type ReplicateStream = Acknowledgement;

    async fn push(&self, request: Request<Streaming<PushRequest>>) -> Reply<Acknowledgement> {
        Ok(Response::new(self.receive(Hop::ToPrimary, request.into_inner()).await?))
    }

    async fn replicate(&self, request: Request<Streaming<PushRequest>>) -> Reply<Acknowledgement> {
        Ok(Response::new(self.receive(Hop::ToPeer, request.into_inner()).await?))
    }

    async fn commit_files(&self, request: Request<CommitCopyRequest>) -> Reply<CommitCopyReply> {
        Ok(Response::new(self.commit(request.into_inner()).await?))
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Reply<FetchReply> {
        Ok(Response::new(self.read(request.into_inner()).await?))
    }
}
