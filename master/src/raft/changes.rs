//! Changes of members and of leader in a running cluster. Each can be cut off and repeated.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use humpyard_proto::{ClusterId, Error, Result};
use humpyard_transport::Address;
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers};
use tokio::time::sleep;
use tracing::{debug, info};

use super::Replica;

/// How long a leader waits for its successor.
const HANDOVER: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Replica {
    pub async fn add_member(&self, address: &Address, cluster: ClusterId) -> Result<()> {
        let newcomer = self.identify_peer(address).await.map_err(|error| {
            Error::invalid(format!("{error}. Start a master there first, with --peers"))
        })?;
        let known = self.membership().get_node(&newcomer.node).is_some();
        if newcomer.initialized && !known && newcomer.cluster != Some(cluster) {
            return Err(Error::invalid(format!(
                "{address} belongs to another cluster. Empty its --data-dir, and start it with \
                 --peers that list this cluster's masters too"
            )));
        }
        if known && !self.nodes_at(address).contains(&newcomer.node) {
            return Err(Error::invalid(format!("{address} is a member under another address")));
        }
        let _changing = self.changing.lock().await;
        if self.make_voter(newcomer.node, address).await? {
            info!(master = %address, "a master is added");
        }
        Ok(())
    }

    /// Lets a master with an empty folder take the place of the member that had its address.
    pub(super) async fn readmit(&self, node: u64, address: Address) -> Result<()> {
        let _changing = self.changing.lock().await;
        if self.nodes_at(&address).is_empty() {
            return Err(Error::invalid(format!(
                "this master is not a member; add it with `humpyard masters add {address}`"
            )));
        }
        let replaces = self.nodes_at(&address).iter().any(|member| *member != node);
        if self.make_voter(node, &address).await? && replaces {
            info!(master = %address, "a master with an empty folder has rejoined");
        }
        Ok(())
    }

    /// Waits until `node` has caught up, and drops any other member at its address. Returns
    /// whether there was anything to do.
    async fn make_voter(&self, node: u64, address: &Address) -> Result<bool> {
        let former = &self.nodes_at(address) - &[node].into();
        if self.voters().contains(&node) && former.is_empty() {
            return Ok(false);
        }
        let voters = &(&self.voters() - &former) | &[node].into();
        self.check_majority(&(&voters - &[node].into()), 1).await?;
        // A lone master may have moved, and the newcomer must be able to reach it.
        let me = [(*self.raft.node_id(), BasicNode::new(&self.address))];
        if self.voters().len() == 1 && self.membership().get_node(&me[0].0) != Some(&me[0].1) {
            self.change(ChangeMembers::SetNodes(me.into())).await?;
        }
        let added = self.raft.add_learner(node, BasicNode::new(address), true).await;
        added.map_err(|cause| self.refusal(cause))?;
        self.set_voters(voters, former).await?;
        Ok(true)
    }

    pub async fn remove_member(&self, address: &Address) -> Result<()> {
        let _changing = self.changing.lock().await;
        let leaving = self.nodes_at(address);
        if leaving.is_empty() && self.membership().get_joint_config().len() == 1 {
            return Ok(());
        }
        let voters = &self.voters() - &leaving;
        if voters.is_empty() {
            return Err(Error::invalid(format!("{address} is the last master")));
        }
        self.check_majority(&voters, 0).await?;
        if *address == self.address {
            self.step_down().await;
            return Err(self.not_leader("the next leader removes this master"));
        }
        self.set_voters(voters, leaving).await?;
        info!(master = %address, "a master is removed");
        Ok(())
    }

    /// Refuses voters that could not elect a leader now, since nothing could then be undone.
    /// `others` more are known to run.
    async fn check_majority(&self, voters: &BTreeSet<u64>, others: usize) -> Result<()> {
        let answers = join_all(voters.iter().map(|id| self.is_running(*id))).await;
        let running = answers.into_iter().filter(|running| *running).count() + others;
        let total = voters.len() + others;
        if 2 * running <= total {
            return Err(Error::invalid(format!(
                "only {running} of the {total} masters after this change would be running, which \
                 is no majority. Start the others, or remove them first"
            )));
        }
        Ok(())
    }

    async fn is_running(&self, id: u64) -> bool {
        let address = self.membership().get_node(&id).and_then(|node| self.address_of(id, node));
        let Some(address) = address else { return false };
        self.identify_peer(&address).await.is_ok_and(|answer| answer.node == id)
    }

    async fn set_voters(&self, voters: BTreeSet<u64>, leaving: BTreeSet<u64>) -> Result<()> {
        self.change(ChangeMembers::ReplaceAllVoters(voters)).await?;
        if leaving.iter().any(|id| self.membership().get_node(id).is_some()) {
            self.change(ChangeMembers::RemoveNodes(leaving)).await?;
        }
        Ok(())
    }

    async fn change(&self, change: ChangeMembers<u64, BasicNode>) -> Result<()> {
        let changed = self.raft.change_membership(change, false).await;
        changed.map(drop).map_err(|cause| self.refusal(cause))
    }

    fn refusal(&self, cause: impl std::fmt::Display) -> Error {
        match self.believe_leadership() {
            Ok(()) => Error::unavailable(cause.to_string()),
            Err(not_leader) => not_leader,
        }
    }

    /// The voters that the last change of members ends with.
    fn voters(&self) -> BTreeSet<u64> {
        self.membership().get_joint_config().last().cloned().unwrap_or_default()
    }

    fn nodes_at(&self, address: &Address) -> BTreeSet<u64> {
        let membership = self.membership();
        let there =
            |(id, node): &(&u64, &BasicNode)| self.address_of(**id, node).as_ref() == Some(address);
        membership.nodes().filter(there).map(|(id, _)| *id).collect()
    }

    /// Completes any change that was cut off while both the old and the new voters had a say.
    /// Never returns.
    pub async fn finish_changes(self: Arc<Self>) -> Error {
        loop {
            sleep(CHECK_INTERVAL).await;
            let _changing = self.changing.lock().await;
            if self.raft.is_leader()
                && self.membership().get_joint_config().len() > 1
                && let Err(error) = self.set_voters(self.voters(), BTreeSet::new()).await
            {
                debug!(%error, "a change of members waits for the next round");
            }
        }
    }

    /// Only the master at `address` can answer that it leads, so others send the caller on.
    pub async fn transfer_to(&self, address: &Address) -> Result<()> {
        if *address == self.address {
            return Ok(());
        }
        let successor =
            (&self.nodes_at(address) & &self.voters()).pop_first().ok_or_else(|| {
                Error::invalid(format!(
                    "{address} is no voting master; `humpyard masters` lists them"
                ))
            })?;
        if !self.is_running(successor).await {
            return Err(Error::invalid(format!("{address} does not answer")));
        }
        self.hand_over(successor).await;
        Err(self.not_leader("leadership is being handed over"))
    }

    /// Hands leadership to the voter that is furthest ahead, to spare the cluster an election.
    pub async fn step_down(&self) {
        let others = &self.voters() - &[*self.raft.node_id()].into();
        let followers =
            self.raft.metrics().borrow_watched().replication.clone().unwrap_or_default();
        let followers = followers.into_iter().filter(|(id, _)| others.contains(id));
        if let Some((successor, _)) = followers.max_by_key(|(_, matched)| *matched) {
            self.hand_over(successor).await;
        }
    }

    async fn hand_over(&self, successor: u64) {
        if self.raft.trigger().transfer_leader(successor).await.is_ok() {
            self.raft.wait(Some(HANDOVER)).current_leader(successor, "handover").await.ok();
        }
    }
}
