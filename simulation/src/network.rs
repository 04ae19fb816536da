//! turmoil's network, as Humpyard's processes take one.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use humpyard_transport::{Address, Listener, Network, Socket};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::{TcpListener, TcpStream};

type Orphans = BTreeMap<[SocketAddr; 2], TcpStream>;

/// One host's network.
///
/// A crash drops tasks in an order that depends on how many the process has ever spawned. So their
/// connections are gathered, and closed afterwards in an order that a seed repeats.
#[derive(Clone, Default)]
pub struct Interface(Arc<Mutex<Option<Orphans>>>);

impl Interface {
    pub fn expect_crash(&self) {
        self.0.lock().get_or_insert_default();
    }

    /// The host calls this when it is back.
    pub fn close_orphans(&self) {
        let orphans = self.0.lock().take();
        drop(orphans);
    }

    fn socket(&self, stream: TcpStream) -> io::Result<Box<dyn Socket>> {
        let ends = [stream.local_addr()?, stream.peer_addr()?];
        Ok(Box::new(Connection { stream: Some(stream), ends, interface: self.clone() }))
    }
}

#[async_trait]
impl Network for Interface {
    async fn connect(&self, address: &Address) -> io::Result<Box<dyn Socket>> {
        self.socket(TcpStream::connect((address.host.as_str(), address.port)).await?)
    }

    async fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port)).await?;
        Ok(Box::new(Port(listener, self.clone())))
    }
}

struct Port(TcpListener, Interface);

#[async_trait]
impl Listener for Port {
    async fn accept(&self) -> io::Result<Box<dyn Socket>> {
        self.1.socket(self.0.accept().await?.0)
    }

    fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

struct Connection {
    stream: Option<TcpStream>,
    ends: [SocketAddr; 2],
    interface: Interface,
}

impl Connection {
    fn stream(self: Pin<&mut Self>) -> Pin<&mut TcpStream> {
        Pin::new(self.get_mut().stream.as_mut().expect("only the drop takes it"))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(orphans) = &mut *self.interface.0.lock() {
            orphans.extend(self.stream.take().map(|stream| (self.ends, stream)));
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.stream().poll_read(cx, into)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream().poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.stream().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(cx)
    }
}
