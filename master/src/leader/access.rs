//! The leader's dealings with admins: tokens and quotas.

use humpyard_proto::limits::{MAX_NAME_BYTES, MAX_TOKENS};
use humpyard_proto::rpc::{self, Role};
use humpyard_proto::{Caller, Error, Result, TokenId, unix_ms};

use super::Leader;
use crate::state::Command;

impl Leader {
    pub async fn issue_token(&self, request: rpc::IssueTokenRequest) -> Result<rpc::IssuedToken> {
        let TokenId(id) = request.id();
        let rpc::IssueTokenRequest { role, name, lifetime_ms, replaces, overlap_ms, .. } = request;
        let secrets = self.config.security.secrets().ok_or_else(|| {
            Error::invalid("this cluster asks for no tokens; start its servers with --secrets")
        })?;
        Role::try_from(role).map_err(|unknown| Error::invalid(format!("not a role: {unknown}")))?;
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(Error::invalid(format!("a name must have 1 to {MAX_NAME_BYTES} bytes")));
        }
        let now_unix_ms = unix_ms((self.env.clock)());
        let expires_unix_ms = lifetime_ms.map(|lifetime| now_unix_ms.saturating_add(lifetime));
        let token = rpc::Token { id, role, name, expires_unix_ms };
        let live = self.replica.read(|cluster| {
            Ok(cluster.access.tokens.values().filter(|t| !t.has_expired(now_unix_ms)).count())
        });
        if live.await? >= MAX_TOKENS {
            return Err(Error::invalid(format!("a cluster may have at most {MAX_TOKENS} tokens")));
        }
        let ends = replaces.map(|old| (TokenId(old), now_unix_ms.saturating_add(overlap_ms)));
        self.replica.write(Command::IssueToken { token: token.clone(), ends, now_unix_ms }).await?;
        // After a retry the first try's expiry is the one that is listed.
        let listed = self.replica.peek(|cluster| cluster.access.tokens.get(&token.key()).cloned());
        let listed = listed.filter(|listed| (listed.role, &listed.name) == (role, &token.name));
        let token = listed.ok_or_else(|| Error::invalid("another token has this id"))?;
        let secret = secrets.signer.sign(&Caller::Named(token.clone()))?;
        Ok(rpc::IssuedToken { token: Some(token), secret })
    }

    pub async fn revoke_token(&self, id: TokenId) -> Result<()> {
        self.replica.write(Command::RevokeToken(id)).await
    }

    pub async fn set_quota(&self, quota: rpc::Quota) -> Result<()> {
        let tenant = &quota.tenant;
        let is_known = self.replica.read(|cluster| {
            let mut tokens = cluster.access.tokens.values();
            Ok(tokens.any(|token| token.role() != Role::Viewer && token.name == *tenant)
                || cluster.access.quotas.contains_key(tenant))
        });
        if !is_known.await? {
            let cause = "no token has this name; `humpyard tenants` lists the tenants";
            return Err(Error::invalid(cause));
        }
        self.replica.write(Command::SetQuota(quota)).await
    }
}
