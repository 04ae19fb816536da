//! Looks into one worker's copy of a slot, without the client library's checks and retries.

use humpyard_proto::block::{Header, blocks};
use humpyard_proto::rpc::FetchRequest;
use humpyard_proto::{Result, SlotKey};
use humpyard_transport::{Address, Connections};

/// The header of every block that the worker offers.
pub async fn stored_headers(
    connections: &Connections,
    worker: &Address,
    key: SlotKey,
) -> Result<Vec<Header>> {
    let mut request = FetchRequest::whole(key);
    let mut headers = Vec::new();
    loop {
        let page = connections.worker(worker).fetch(request.clone()).await?;
        for block in blocks(&page.blocks) {
            headers.push(block?.header);
        }
        request.cursor = page.next;
        if page.next.is_none() {
            return Ok(headers);
        }
    }
}
