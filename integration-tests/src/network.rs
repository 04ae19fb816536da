//! A network on which a test can hold back everything to or from one address, or record it all.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use humpyard_transport::{Address, Listener, Network, Socket, Tcp};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split};
use tokio::sync::watch;

const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, PartialEq)]
pub enum Traffic {
    To(Address),
    From(Address),
}

#[derive(Default)]
pub struct HoldingNetwork {
    held: watch::Sender<Option<Traffic>>,
    delayed_bytes: Arc<AtomicUsize>,
    recording: Arc<Mutex<Option<Vec<u8>>>>,
}

impl HoldingNetwork {
    /// `None` lets everything through again, with nothing lost.
    pub fn hold(&self, traffic: Option<Traffic>) {
        self.held.send_replace(traffic);
    }

    /// Proves that a hold has met traffic.
    pub fn delayed_bytes(&self) -> usize {
        self.delayed_bytes.load(Ordering::Relaxed)
    }

    /// Returns what has passed in both directions since the last call.
    pub fn record(&self) -> Vec<u8> {
        self.recording.lock().unwrap().replace(Vec::new()).unwrap_or_default()
    }

    fn pump<R: AsyncRead + Unpin, W: AsyncWrite + Unpin>(
        &self,
        traffic: Traffic,
        mut source: R,
        mut sink: W,
    ) -> impl Future<Output = io::Result<()>> + use<R, W> {
        let (mut held, delayed_bytes) = (self.held.subscribe(), self.delayed_bytes.clone());
        let recording = self.recording.clone();
        async move {
            let mut chunk = vec![0; CHUNK_BYTES];
            while let length @ 1.. = source.read(&mut chunk).await? {
                if held.borrow().as_ref() == Some(&traffic) {
                    delayed_bytes.fetch_add(length, Ordering::Relaxed);
                }
                held.wait_for(|held| held.as_ref() != Some(&traffic))
                    .await
                    .map(drop)
                    .map_err(io::Error::other)?;
                recording.lock().unwrap().iter_mut().for_each(|all| all.extend(&chunk[..length]));
                sink.write_all(&chunk[..length]).await?;
            }
            Ok(())
        }
    }
}

#[async_trait]
impl Network for HoldingNetwork {
    async fn connect(&self, address: &Address) -> io::Result<Box<dyn Socket>> {
        let (from_server, to_server) = split(Tcp.connect(address).await?);
        let (socket, inside) = duplex(CHUNK_BYTES);
        let (from_caller, to_caller) = split(inside);
        let outward = self.pump(Traffic::To(address.clone()), from_caller, to_server);
        let inward = self.pump(Traffic::From(address.clone()), from_server, to_caller);
        tokio::spawn(async move {
            tokio::select! {
                _ = outward => {}
                _ = inward => {}
            }
        });
        Ok(Box::new(socket))
    }

    async fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        Tcp.listen(address).await
    }
}
