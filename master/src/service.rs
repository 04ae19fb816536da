//! The `Master` gRPC service, which only unwraps and wraps.

use std::sync::Arc;

use humpyard_proto::rpc::master_server::Master;
use humpyard_proto::rpc::*;
use humpyard_proto::{Generation, RunId, ShuffleId};
use tonic::{Request, Response, Status};

use crate::leader::Leader;

pub struct Service(pub Arc<Leader>);

type Reply<T> = Result<Response<T>, Status>;

fn reply<T>(outcome: humpyard_proto::Result<T>) -> Reply<T> {
    Ok(Response::new(outcome?))
}

#[tonic::async_trait]
impl Master for Service {
    async fn register_worker(
        &self,
        request: Request<RegisterWorkerRequest>,
    ) -> Reply<RegisterWorkerReply> {
        reply(self.0.register_worker(request.into_inner()).await)
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<HeartbeatReply> {
        reply(self.0.heartbeat(request.into_inner()).await)
    }

    async fn register_app(&self, request: Request<RegisterAppRequest>) -> Reply<Lease> {
        reply(self.0.register_app(request.into_inner()).await)
    }

    async fn renew_lease(&self, request: Request<AppRequest>) -> Reply<Lease> {
        reply(self.0.renew_lease(RunId(request.get_ref().run)).await)
    }

    async fn remove_app(&self, request: Request<AppRequest>) -> Reply<Empty> {
        reply(self.0.remove_app(RunId(request.get_ref().run)).await.map(|()| Empty {}))
    }

    async fn allocate_slots(&self, request: Request<AllocateSlotsRequest>) -> Reply<SlotTable> {
        reply(self.0.allocate_slots(request.into_inner()).await)
    }

    async fn get_slots(&self, request: Request<GetSlotsRequest>) -> Reply<SlotTable> {
        let GetSlotsRequest { run, generation } = request.into_inner();
        reply(self.0.get_slots(RunId(run), Generation(generation)).await)
    }

    async fn replace_slot(&self, request: Request<ReplaceSlotRequest>) -> Reply<SlotTable> {
        reply(self.0.replace_slot(request.into_inner()).await)
    }

    async fn commit_files(&self, request: Request<CommitFilesRequest>) -> Reply<CommitFilesReply> {
        reply(self.0.committer.commit_files(request.into_inner()).await)
    }

    async fn remove_shuffle(&self, request: Request<ShuffleRequest>) -> Reply<Empty> {
        let ShuffleRequest { run, shuffle } = request.into_inner();
        reply(self.0.remove_shuffle(RunId(run), ShuffleId(shuffle)).await.map(|()| Empty {}))
    }

    async fn describe(&self, request: Request<DescribeRequest>) -> Reply<ClusterReport> {
        reply(self.0.describe(request.get_ref().shuffles).await)
    }

    async fn drain_worker(&self, request: Request<DrainWorkerRequest>) -> Reply<Empty> {
        reply(self.0.drain_worker(request.into_inner()).await.map(|()| Empty {}))
    }

    async fn change_masters(&self, request: Request<ChangeMastersRequest>) -> Reply<Empty> {
        reply(self.0.change_masters(request.into_inner()).await.map(|()| Empty {}))
    }
}
