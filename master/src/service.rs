//! The `Master` gRPC service, which only unwraps, counts and wraps.

use std::sync::Arc;

use humpyard_proto::rpc::master_server::Master;
use humpyard_proto::rpc::*;
use humpyard_proto::{Generation, RunId, ShuffleId};
use tonic::{Request, Response, Status};

use crate::leader::Leader;
use crate::metrics::Metrics;

pub struct Service {
    pub leader: Arc<Leader>,
    pub metrics: Arc<Metrics>,
}

type Reply<T> = Result<Response<T>, Status>;

impl Service {
    fn reply<T>(&self, call: &str, outcome: humpyard_proto::Result<T>) -> Reply<T> {
        self.metrics.count(call);
        Ok(Response::new(outcome?))
    }
}

#[tonic::async_trait]
impl Master for Service {
    async fn register_worker(
        &self,
        request: Request<RegisterWorkerRequest>,
    ) -> Reply<RegisterWorkerReply> {
        self.reply("register_worker", self.leader.register_worker(request.into_inner()).await)
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<HeartbeatReply> {
        self.reply("heartbeat", self.leader.heartbeat(request.into_inner()).await)
    }

    async fn store_slot(&self, request: Request<StoreSlotRequest>) -> Reply<StoreSlotReply> {
        let step = self.leader.store_slot(request.into_inner()).await;
        self.reply("store_slot", step.map(|step| StoreSlotReply { step: step.into() }))
    }

    async fn register_app(&self, request: Request<RegisterAppRequest>) -> Reply<Lease> {
        self.reply("register_app", self.leader.register_app(request.into_inner()).await)
    }

    async fn renew_lease(&self, request: Request<AppRequest>) -> Reply<Lease> {
        self.reply("renew_lease", self.leader.renew_lease(RunId(request.get_ref().run)).await)
    }

    async fn remove_app(&self, request: Request<AppRequest>) -> Reply<Empty> {
        self.reply(
            "remove_app",
            self.leader.remove_app(RunId(request.get_ref().run)).await.map(|()| Empty {}),
        )
    }

    async fn allocate_slots(&self, request: Request<AllocateSlotsRequest>) -> Reply<SlotTable> {
        self.reply("allocate_slots", self.leader.allocate_slots(request.into_inner()).await)
    }

    async fn get_slots(&self, request: Request<GetSlotsRequest>) -> Reply<SlotTable> {
        let GetSlotsRequest { run, generation } = request.into_inner();
        self.reply("get_slots", self.leader.get_slots(RunId(run), Generation(generation)).await)
    }

    async fn replace_slot(&self, request: Request<ReplaceSlotRequest>) -> Reply<SlotTable> {
        self.reply("replace_slot", self.leader.replace_slot(request.into_inner()).await)
    }

    async fn commit_files(&self, request: Request<CommitFilesRequest>) -> Reply<CommitFilesReply> {
        self.reply("commit_files", self.leader.committer.commit_files(request.into_inner()).await)
    }

    async fn remove_shuffle(&self, request: Request<ShuffleRequest>) -> Reply<Empty> {
        let ShuffleRequest { run, shuffle } = request.into_inner();
        self.reply(
            "remove_shuffle",
            self.leader.remove_shuffle(RunId(run), ShuffleId(shuffle)).await.map(|()| Empty {}),
        )
    }

    async fn describe(&self, request: Request<DescribeRequest>) -> Reply<ClusterReport> {
        self.reply("describe", self.leader.describe(request.get_ref().shuffles).await)
    }

    async fn drain_worker(&self, request: Request<DrainWorkerRequest>) -> Reply<Empty> {
        self.reply(
            "drain_worker",
            self.leader.drain_worker(request.into_inner()).await.map(|()| Empty {}),
        )
    }

    async fn change_masters(&self, request: Request<ChangeMastersRequest>) -> Reply<Empty> {
        self.reply(
            "change_masters",
            self.leader.change_masters(request.into_inner()).await.map(|()| Empty {}),
        )
    }
}
