//! `GET /healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use async_trait::async_trait;
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use humpyard_proto::TokenId;
use humpyard_proto::rpc::Token;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};

/// What a server tells its operators, and which of them it knows.
#[async_trait]
pub trait Probe: Send + Sync + 'static {
    /// `Err` says why the server cannot take work.
    fn ready(&self) -> Result<(), &'static str>;
    fn metrics(&self) -> Vec<MetricFamily>;
    /// The token as the cluster lists it, unless it is revoked.
    async fn listed(&self, _: TokenId) -> humpyard_proto::Result<Option<Token>> {
        Ok(None)
    }
}

/// Adds a metric, whose name is a constant, to a server's registry.
pub fn registered<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> M {
    let metric = metric.expect("metric names are valid");
    registry.register(Box::new(metric.clone())).expect("metric names are distinct");
    metric
}

pub(crate) fn add_routes(router: Router, probe: Arc<dyn Probe>) -> Router {
    let readiness = probe.clone();
    let ready = async move || match readiness.ready() {
        Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    };
    let metrics = async move || match TextEncoder::new().encode_to_string(&probe.metrics()) {
        Ok(text) => Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    };
    router
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        // Masters and workers each lack the other's paths.
        .fallback(async || StatusCode::NOT_FOUND)
}
