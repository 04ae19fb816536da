//! How a master with an empty folder becomes a member: it founds the cluster with its peers, or
//! joins the existing one in place of the master that had its address.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use humpyard_proto::{ClusterId, Error, Result};
use humpyard_transport::Address;
use openraft::BasicNode;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tracing::info;

use super::Replica;
use super::network::{Call, call};

const PAUSE: Duration = Duration::from_millis(200);
const IDENTIFY_TIMEOUT: Duration = Duration::from_secs(1);
/// Admission includes catching up with the log.
const ADMIT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Identification {
    pub node: u64,
    pub cluster: Option<ClusterId>,
    peers: Vec<Address>,
    pub initialized: bool,
    leading: bool,
}

/// Every master's address, sorted.
pub fn checked_peers(own: &Address, peers: &[Address]) -> Result<Vec<Address>> {
    if peers.is_empty() {
        return Ok(vec![own.clone()]);
    }
    let distinct = BTreeSet::from_iter(peers.iter().cloned());
    if distinct.len() != peers.len() {
        return Err(Error::invalid("--peers must list each master once"));
    }
    if !distinct.contains(own) {
        return Err(Error::invalid(format!(
            "--peers does not list this master, {own}. Add it, or set --advertise to its entry there"
        )));
    }
    Ok(distinct.into_iter().collect())
}

impl Replica {
    /// Returns once this master is a voter.
    pub async fn join_cluster(self: Arc<Self>) {
        let mut said = String::new();
        while !self.raft.voter_ids().any(|id| id == *self.raft.node_id()) {
            if let Err(error) = self.try_to_join().await
                && said != error.to_string()
            {
                said = error.to_string();
                info!(cause = %error, "waiting for the other masters");
            }
            sleep(PAUSE).await;
        }
    }

    async fn try_to_join(&self) -> Result<()> {
        let answers = join_all(self.peers.iter().map(|peer| self.identify_peer(peer))).await;
        let leader =
            self.peers.iter().zip(&answers).find(|(_, a)| a.as_ref().is_ok_and(|a| a.leading));
        if let Some((leader, _)) = leader {
            let admit = Call::Admit { node: *self.raft.node_id(), address: self.address.clone() };
            return call(&self.connections, leader, ADMIT_TIMEOUT, admit).await;
        }
        // Founding takes every peer's word that it is new, so it can never start a second cluster.
        let answers = answers.into_iter().collect::<Result<Vec<_>>>()?;
        if let Some((peer, _)) =
            self.peers.iter().zip(&answers).find(|(_, a)| a.peers != self.peers)
        {
            return Err(Error::invalid(format!(
                "{peer} has other --peers; give every master of a new cluster the same list"
            )));
        }
        if self.address != self.peers[0] || answers.iter().any(|answer| answer.initialized) {
            return Ok(());
        }
        if self.peers.len().is_multiple_of(2) {
            return Err(Error::invalid(
                "a new cluster needs an odd number of --peers; three survive the loss of one",
            ));
        }
        let members = answers
            .iter()
            .zip(&self.peers)
            .map(|(answer, peer)| (answer.node, BasicNode::new(peer)));
        self.raft.initialize(members.collect::<BTreeMap<_, _>>()).await.map_err(Error::internal)
    }

    pub(super) async fn identify_peer(&self, peer: &Address) -> Result<Identification> {
        if *peer == self.address {
            return self.identify().await;
        }
        let answer = call(&self.connections, peer, IDENTIFY_TIMEOUT, Call::Identify).await;
        answer.map_err(|error| error.context(peer))
    }

    pub(super) async fn identify(&self) -> Result<Identification> {
        Ok(Identification {
            node: *self.raft.node_id(),
            cluster: self.peek(|cluster| cluster.identity.as_ref().map(|identity| identity.id)),
            peers: self.peers.clone(),
            initialized: self.raft.is_initialized().await.map_err(Error::internal)?,
            leading: self.raft.is_leader(),
        })
    }
}
