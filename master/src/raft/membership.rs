//! How a master with an empty folder becomes a member: it founds the cluster with its peers, or
//! joins the existing one in place of the master that had its address.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use humpyard_proto::{Error, Result};
use humpyard_transport::Address;
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tracing::info;

use super::Replica;
use super::network::{Call, call};

const PAUSE: Duration = Duration::from_millis(200);
const IDENTIFY_TIMEOUT: Duration = Duration::from_secs(2);
/// Admission includes catching up with the log.
const ADMIT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Identification {
    node: u64,
    peers: Vec<Address>,
    initialized: bool,
    leading: bool,
}

/// Every master's address, sorted.
pub fn checked_peers(own: &Address, peers: &[Address]) -> Result<Vec<Address>> {
    if peers.is_empty() {
        return Ok(vec![own.clone()]);
    }
    let distinct = BTreeSet::from_iter(peers.iter().cloned());
    if distinct.len() != peers.len() || peers.len().is_multiple_of(2) {
        return Err(Error::invalid(
            "--peers must list an odd number of masters, each once; three survive the loss of one",
        ));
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
        if self.address != self.peers[0] || answers.iter().any(|answer| answer.initialized) {
            return Ok(());
        }
        let members = answers
            .iter()
            .zip(&self.peers)
            .map(|(answer, peer)| (answer.node, BasicNode::new(peer)));
        self.raft.initialize(members.collect::<BTreeMap<_, _>>()).await.map_err(Error::internal)
    }

    async fn identify_peer(&self, peer: &Address) -> Result<Identification> {
        if *peer == self.address {
            return self.identify().await;
        }
        let answer: Result<Identification> =
            call(&self.connections, peer, IDENTIFY_TIMEOUT, Call::Identify).await;
        match answer.map_err(|error| error.context(peer))? {
            answer if answer.peers == self.peers => Ok(answer),
            _ => Err(Error::invalid(format!(
                "{peer} has other --peers; give every master the same list"
            ))),
        }
    }

    pub(super) async fn identify(&self) -> Result<Identification> {
        Ok(Identification {
            node: *self.raft.node_id(),
            peers: self.peers.clone(),
            initialized: self.raft.is_initialized().await.map_err(Error::internal)?,
            leading: self.raft.is_leader(),
        })
    }

    /// Makes `node` a voter once it has caught up, and drops any other member at its address.
    pub(super) async fn admit(&self, node: u64, address: Address) -> Result<()> {
        let membership = self.raft.metrics().borrow_watched().membership_config.clone();
        let newcomer = BasicNode::new(&address);
        let voters: BTreeSet<u64> = membership.voter_ids().collect();
        if voters.contains(&node) {
            return Ok(());
        }
        if !self.peers.contains(&address)
            || !membership.nodes().any(|(_, member)| *member == newcomer)
        {
            return Err(Error::invalid(format!("{address} is not the address of a member")));
        }
        let others = voters.into_iter().filter(|id| membership.get_node(id) != Some(&newcomer));
        let voters = ChangeMembers::ReplaceAllVoters(others.chain([node]).collect());
        self.raft.add_learner(node, newcomer, true).await.map_err(Error::internal)?;
        self.raft.change_membership(voters, false).await.map_err(Error::internal)?;
        info!(master = %address, "a master with an empty folder has rejoined");
        Ok(())
    }
}
