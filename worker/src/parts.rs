//! What a worker's calls and background tasks share.

use std::sync::Arc;

use humpyard_serving::Probe;
use humpyard_transport::Connections;
use prometheus::proto::MetricFamily;

use crate::budget::Budget;
use crate::membership::Membership;
use crate::metrics::Metrics;
use crate::store::Store;

pub struct Parts {
    pub membership: Membership,
    pub store: Store,
    pub budget: Arc<Budget>,
    pub connections: Arc<Connections>,
    pub metrics: Arc<Metrics>,
}

impl Probe for Parts {
    fn ready(&self) -> Result<(), &'static str> {
        self.membership
            .is_in_touch()
            .then_some(())
            .ok_or("this worker cannot reach a leading master")
    }

    fn metrics(&self) -> Vec<MetricFamily> {
        self.metrics.gather(&self.budget)
    }
}
