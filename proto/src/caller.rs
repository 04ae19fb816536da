//! Who makes a call, and the tokens that a cluster knows its people by.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::rpc::{IssueTokenRequest, Role, Token};
use crate::{Error, ErrorKind, Result, RunId, TokenId};

/// The tenant of `humpyard init`, and of every application on a cluster that asks for no tokens.
pub const DEFAULT_TENANT: &str = "default";

/// What a signed token says of its bearer. Its JSON form is the token's claims.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "is", rename_all = "lowercase")]
pub enum Caller {
    /// The server asks for no tokens.
    #[serde(skip)]
    Anyone,
    /// A master or a worker, or whoever has their secrets.
    Server,
    /// It counts only while the cluster lists it, and expires as listed.
    Named(Token),
    App(RunId),
}

impl Caller {
    /// Refuses an application that names another's run.
    pub fn check_run(&self, run: u64) -> Result<()> {
        match self {
            Self::App(own) if own.0 != run => Err(Error::new(
                ErrorKind::Forbidden,
                format!("the credential is for application {own}, and not for {}", RunId(run)),
            )),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anyone => f.write_str("anyone"),
            Self::Server => f.write_str("a holder of the servers' secrets"),
            Self::Named(token) => {
                write!(f, "{} {:?} with token {}", token.role().label(), token.name, token.key())
            }
            Self::App(run) => write!(f, "application {run}"),
        }
    }
}

impl Token {
    /// Those that `humpyard init` signs, and that a new cluster therefore lists.
    pub fn founding() -> [Self; 3] {
        [(1, Role::Admin, "admin"), (2, Role::Viewer, "viewer"), (3, Role::Tenant, DEFAULT_TENANT)]
            .map(|(id, role, name)| Self {
                id,
                role: role.into(),
                name: name.into(),
                expires_unix_ms: None,
            })
    }

    pub fn key(&self) -> TokenId {
        TokenId(self.id)
    }

    pub fn has_expired(&self, now_unix_ms: u64) -> bool {
        self.expires_unix_ms.is_some_and(|end| end <= now_unix_ms)
    }
}

impl IssueTokenRequest {
    pub fn id(&self) -> TokenId {
        let hash = Sha256::digest(self.nonce.to_le_bytes());
        TokenId(u64::from_le_bytes(std::array::from_fn(|n| hash[n])))
    }
}

pub fn unix_ms(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
