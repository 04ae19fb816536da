//! The tokens that count, and the tenants' quotas. No secret is here: tokens are signed elsewhere.

use std::collections::BTreeMap;

use humpyard_proto::rpc::{Quota, Role, Token, TokenList};
use humpyard_proto::{Error, ErrorKind, Result, TokenId};
use serde::{Deserialize, Serialize};

use super::{App, Cluster, Command};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Access {
    pub tokens: BTreeMap<TokenId, Token>,
    /// Goes up with each change of `tokens`.
    pub version: u64,
    pub quotas: BTreeMap<String, Quota>,
}

impl Default for Access {
    fn default() -> Self {
        let tokens = Token::founding().map(|token| (token.key(), token)).into();
        Self { tokens, version: 1, quotas: BTreeMap::new() }
    }
}

impl Access {
    pub fn byte_quota(&self, tenant: &str) -> Option<u64> {
        self.quotas.get(tenant)?.bytes
    }

    /// The tokens that a worker may be shown, unless it has this version of them.
    pub fn for_worker(&self, version: u64) -> Option<TokenList> {
        let tokens = self.tokens.values().filter(|token| token.role() != Role::Tenant);
        (version != self.version)
            .then(|| TokenList { version: self.version, tokens: tokens.cloned().collect() })
    }
}

impl Cluster {
    /// Whether the application may start.
    pub fn check_new_app(&self, app: &App) -> Result<()> {
        if let Some(id) = app.started_by.filter(|id| !self.access.tokens.contains_key(id)) {
            return Err(Error::new(ErrorKind::Unauthenticated, format!("token {id} is revoked")));
        }
        let tenant = &app.tenant;
        let Some(quota) = self.access.quotas.get(tenant).and_then(|q| q.apps) else {
            return Ok(());
        };
        let running = self.apps.values().filter(|other| other.tenant == *tenant).count();
        if running < quota as usize {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::OverQuota,
            format!(
                "tenant {tenant:?} has {running} running, and its quota on applications is {quota}. \
                 Wait for one to end, or have an admin run `humpyard tenants quota`"
            ),
        ))
    }

    /// Also forgets the expired tokens that no application was started with.
    pub(super) fn issue_token(&mut self, token: Token, ends: Option<(TokenId, u64)>, now_ms: u64) {
        let (access, apps) = (&mut self.access, &self.apps);
        if access.tokens.contains_key(&token.key()) {
            return;
        }
        let is_used = |id: TokenId| apps.values().any(|app| app.started_by == Some(id));
        access.tokens.retain(|id, token| !token.has_expired(now_ms) || is_used(*id));
        if let Some((id, end)) = ends
            && let Some(old) = access.tokens.get_mut(&id)
        {
            old.expires_unix_ms = Some(old.expires_unix_ms.unwrap_or(end).min(end));
        }
        access.tokens.insert(token.key(), token);
        access.version += 1;
    }

    pub(super) fn revoke_token(&mut self, id: TokenId) {
        self.access.version += u64::from(self.access.tokens.remove(&id).is_some());
        let started = self.apps.iter().filter(|(_, app)| app.started_by == Some(id));
        let removals: Vec<_> = started.map(|(run, _)| Command::RemoveApp(*run)).collect();
        removals.into_iter().for_each(|removal| self.apply(removal));
    }

    pub(super) fn set_quota(&mut self, quota: Quota) {
        match (quota.bytes, quota.apps) {
            (None, None) => self.access.quotas.remove(&quota.tenant),
            _ => self.access.quotas.insert(quota.tenant.clone(), quota),
        };
    }
}
