//! HTTP requests, as probes and scrapers make them.

use humpyard_transport::{Address, Credentials, Network, Tcp};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub async fn get(server: &Address, path: &str) -> String {
    get_as(server, path, None).await
}

pub async fn get_as(server: &Address, path: &str, credentials: Option<&Credentials>) -> String {
    let token = credentials.map(|credentials| {
        let text = credentials.reveal();
        format!("Authorization: Bearer {}\r\n", text.split('"').nth(1).unwrap())
    });
    let request = format!("GET {path} HTTP/1.0\r\n{}\r\n", token.unwrap_or_default());
    exchange(server, request.as_bytes(), credentials).await
}

/// The whole response. It is over TLS if there are credentials, of which it uses only the CA.
pub async fn exchange(server: &Address, request: &[u8], trusting: Option<&Credentials>) -> String {
    let mut socket = Tcp.connect(server).await.unwrap();
    if let Some(credentials) = trusting {
        socket = credentials.trust().connect(socket, server).await.unwrap();
    }
    socket.write_all(request).await.unwrap();
    socket.flush().await.unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).await.unwrap();
    response
}
