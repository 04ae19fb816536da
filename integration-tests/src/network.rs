//! A network on which a test can hold back everything sent to one address.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use humpyard_transport::{Address, Listener, Network, Socket, Tcp};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, duplex, split};
use tokio::sync::watch;

const CHUNK_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct HoldingNetwork {
    held: watch::Sender<Option<Address>>,
    delayed_bytes: Arc<AtomicUsize>,
}

impl HoldingNetwork {
    /// `None` lets everything through again, with nothing lost.
    pub fn hold(&self, address: Option<&Address>) {
        self.held.send_replace(address.cloned());
    }

    /// Proves that a hold has met traffic.
    pub fn delayed_bytes(&self) -> usize {
        self.delayed_bytes.load(Ordering::Relaxed)
    }
}

#[async_trait]
impl Network for HoldingNetwork {
    async fn connect(&self, address: &Address) -> io::Result<Box<dyn Socket>> {
        let (mut from_server, mut to_server) = split(Tcp.connect(address).await?);
        let (socket, inside) = duplex(CHUNK_BYTES);
        let (mut from_caller, mut to_caller) = split(inside);
        let (mut held, delayed_bytes, address) =
            (self.held.subscribe(), self.delayed_bytes.clone(), address.clone());
        let outward = async move {
            let mut chunk = vec![0; CHUNK_BYTES];
            while let length @ 1.. = from_caller.read(&mut chunk).await? {
                if held.borrow().as_ref() == Some(&address) {
                    delayed_bytes.fetch_add(length, Ordering::Relaxed);
                }
                held.wait_for(|held| held.as_ref() != Some(&address))
                    .await
                    .map(drop)
                    .map_err(io::Error::other)?;
                to_server.write_all(&chunk[..length]).await?;
            }
            io::Result::Ok(())
        };
        tokio::spawn(async move {
            tokio::select! {
                _ = outward => {}
                _ = copy(&mut from_server, &mut to_caller) => {}
            }
        });
        Ok(Box::new(socket))
    }

    async fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        Tcp.listen(address).await
    }
}
