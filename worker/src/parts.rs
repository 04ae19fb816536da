//! What a worker's calls and background tasks share.

use std::sync::Arc;

use async_trait::async_trait;
use humpyard_proto::TokenId;
use humpyard_proto::rpc::Token;
use humpyard_serving::{Probe, Tasks};
use humpyard_transport::{Connections, Masters};
use prometheus::proto::MetricFamily;
use tokio::sync::Semaphore;

use crate::membership::Membership;
use crate::metrics::Metrics;
use crate::store::Store;
use crate::tier::Tier;

pub struct Parts {
    pub membership: Membership,
    pub store: Store,
    pub memory_bytes: u64,
    pub connections: Arc<Connections>,
    pub masters: Masters,
    pub tier: Option<Arc<Tier>>,
    pub metrics: Arc<Metrics>,
    pub tasks: Tasks,
    pub restores: Semaphore,
}

impl Parts {
    /// False only on the master's word, and only if no copy has been begun since.
    pub fn holds_live_data(&self) -> bool {
        self.membership.standing().unneeded_as_of != Some(self.store.copies_started())
    }
}

#[async_trait]
impl Probe for Parts {
    async fn listed(&self, id: TokenId) -> humpyard_proto::Result<Option<Token>> {
        self.membership.listed(id).await
    }

    fn ready(&self) -> Result<(), &'static str> {
        self.membership
            .is_in_touch()
            .then_some(())
            .ok_or("this worker cannot reach a leading master")
    }

    fn metrics(&self) -> Vec<MetricFamily> {
        self.metrics.gather(self)
    }
}
