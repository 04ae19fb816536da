//! A server's one port, which speaks HTTP/2 for gRPC and HTTP/1.1 for probes.

use std::sync::Arc;
use std::time::Duration;

use humpyard_proto::{Error, Result};
use humpyard_transport::{Address, Env, Listener, http2};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tonic::service::Routes;
use tracing::{debug, warn};

use crate::{Probe, Tasks, probes};

/// Calls that one connection may have open. More wait at the sender.
const MAX_STREAMS: u32 = 1024;
/// Keeps a server that is out of file descriptors from spinning.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Port {
    listener: Box<dyn Listener>,
    advertised: Address,
}

impl Port {
    /// Listens on `listen`. Others are told `advertise`, which defaults to the address listened
    /// on, or to this host's name if that is every interface.
    pub async fn bind(env: &Env, listen: &Address, advertise: Option<Address>) -> Result<Self> {
        let refused = |cause| {
            Error::invalid(format!(
                "cannot listen on {listen}: {cause}. Give --listen a free port on this host"
            ))
        };
        let listener = env.network.listen(listen).await.map_err(refused)?;
        let port = listener.port().map_err(refused)?;
        let advertised = match advertise {
            Some(address) if address.is_wildcard() || address.port == 0 => {
                return Err(Error::invalid(format!(
                    "nobody can dial {address}; give --advertise this server's own host and port"
                )));
            }
            Some(address) => address,
            None if listen.is_wildcard() => {
                format!("{}:{port}", gethostname::gethostname().display()).parse()?
            }
            None => Address { host: listen.host.clone(), port },
        };
        Ok(Self { listener, advertised })
    }

    pub fn advertised(&self) -> &Address {
        &self.advertised
    }

    /// Serves until `tasks` stops.
    pub fn serve(self, tasks: &Tasks, grpc: Routes, probe: Arc<dyn Probe>) {
        let service = TowerToHyperService::new(probes::add_routes(grpc.into_axum_router(), probe));
        let mut http = Builder::new(tasks.clone());
        http.http1().timer(TokioTimer::new());
        http.http2()
            .timer(TokioTimer::new())
            .max_frame_size(http2::FRAME_BYTES)
            .initial_stream_window_size(http2::STREAM_WINDOW_BYTES)
            .initial_connection_window_size(http2::CONNECTION_WINDOW_BYTES)
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .keep_alive_interval(http2::PING_INTERVAL)
            .keep_alive_timeout(http2::PING_TIMEOUT);
        let connections = tasks.clone();
        tasks.spawn_vital(async move {
            loop {
                let socket = match self.listener.accept().await {
                    Ok(socket) => TokioIo::new(socket),
                    Err(error) => {
                        warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                        continue;
                    }
                };
                let connection = http.serve_connection(socket, service.clone()).into_owned();
                connections.spawn(async move {
                    if let Err(error) = connection.await {
                        debug!(%error, "a connection ended");
                    }
                });
            }
        });
    }
}
