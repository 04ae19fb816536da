//! What `humpyard init` writes, in a temporary folder.

use std::path::Path;

use humpyard_proto::rpc::{IssueTokenRequest, Role};
use humpyard_transport::{Credentials, Env};
use tempfile::TempDir;

use crate::{Cluster, PATIENCE};

pub struct SecretsFolder(TempDir);

impl Default for SecretsFolder {
    fn default() -> Self {
        let folder = TempDir::new().unwrap();
        humpyard_serving::init(&Env::system(), folder.path(), &[]).unwrap();
        Self(folder)
    }
}

impl SecretsFolder {
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn of(&self, role: Role) -> Credentials {
        Credentials::load(&self.path().join(format!("{}.toml", role.label()))).unwrap()
    }

    pub async fn issue(&self, cluster: &Cluster, request: IssueTokenRequest) -> Credentials {
        let call = cluster.masters.call(PATIENCE, request, async |mut m, q| m.issue_token(q).await);
        self.of(Role::Viewer).with_token(&call.await.unwrap().secret).unwrap()
    }
}
