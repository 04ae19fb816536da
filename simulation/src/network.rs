//! turmoil's network, as Humpyard's processes take one.

use std::io;
use std::net::Ipv4Addr;

use async_trait::async_trait;
use humpyard_transport::{Address, Listener, Network, Socket};
use turmoil::net::{TcpListener, TcpStream};

pub struct Simulated;

struct Port(TcpListener);

#[async_trait]
impl Network for Simulated {
    async fn connect(&self, address: &Address) -> io::Result<Box<dyn Socket>> {
        Ok(Box::new(TcpStream::connect((address.host.as_str(), address.port)).await?))
    }

    async fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        Ok(Box::new(Port(TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port)).await?)))
    }
}

#[async_trait]
impl Listener for Port {
    async fn accept(&self) -> io::Result<Box<dyn Socket>> {
        Ok(Box::new(self.0.accept().await?.0))
    }

    fn port(&self) -> io::Result<u16> {
        Ok(self.0.local_addr()?.port())
    }
}
