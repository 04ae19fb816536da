//! The network, wall clock and randomness, as values that a test or simulation can replace.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

use crate::Address;

#[derive(Clone)]
pub struct Env {
    pub network: Arc<dyn Network>,
    /// Only the expiry of tokens depends on the time of day.
    pub clock: Arc<dyn Fn() -> SystemTime + Send + Sync>,
    pub random: Arc<dyn Fn() -> u64 + Send + Sync>,
}

impl Env {
    /// TCP, the system's clock and a cryptographically secure generator.
    pub fn system() -> Self {
        Self {
            network: Arc::new(Tcp),
            clock: Arc::new(SystemTime::now),
            random: Arc::new(rand::random),
        }
    }
}

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

#[async_trait]
pub trait Network: Send + Sync {
    async fn connect(&self, address: &Address) -> io::Result<Box<dyn Socket>>;
    async fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>>;
}

#[async_trait]
pub trait Listener: Send + Sync {
    /// Must lose no connection if it is cancelled.
    async fn accept(&self) -> io::Result<Box<dyn Socket>>;
    fn address(&self) -> io::Result<SocketAddr>;
}

/// The operating system's network.
pub struct Tcp;

#[async_trait]
impl Network for Tcp {
    async fn connect(&self, address: &Address) -> io::Result<Box<dyn Socket>> {
        undelayed(TcpStream::connect((address.host.as_str(), address.port)).await?)
    }

    async fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        Ok(Box::new(TcpListener::bind((address.host.as_str(), address.port)).await?))
    }
}

#[async_trait]
impl Listener for TcpListener {
    async fn accept(&self) -> io::Result<Box<dyn Socket>> {
        undelayed(TcpListener::accept(self).await?.0)
    }

    fn address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }
}

fn undelayed(stream: TcpStream) -> io::Result<Box<dyn Socket>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
