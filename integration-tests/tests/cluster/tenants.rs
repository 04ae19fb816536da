//! Tokens that change while the cluster runs, and quotas.

use std::time::Duration;

use futures_util::future::join_all;
use humpyard_client::{Client, ErrorKind, MapIndex, Result, ShuffleId, ShuffleSpec};
use humpyard_integration_tests::{Cluster, SecretsFolder, Workload, eventually, get_as};
use humpyard_proto::rpc::{IssueTokenRequest, Quota, RevokeTokenRequest, Role};
use humpyard_transport::Credentials;

const PATIENCE: Duration = Duration::from_secs(30);

pub fn token_id(nonce: u64) -> u64 {
    IssueTokenRequest { nonce, ..Default::default() }.id().0
}

fn token(nonce: u64, role: Role, name: &str) -> IssueTokenRequest {
    IssueTokenRequest { nonce, role: role.into(), name: name.into(), ..Default::default() }
}

async fn start(cluster: &Cluster, credentials: &Credentials) -> Result<Client> {
    Client::connect(cluster.config_with(credentials), "").await
}

async fn set_quota(cluster: &Cluster, tenant: &str, bytes: Option<u64>, apps: Option<u32>) {
    let quota = Quota { tenant: tenant.into(), bytes, apps };
    cluster.masters.call(PATIENCE, quota, async |mut m, q| m.set_quota(q).await).await.unwrap();
}

async fn revoke(cluster: &Cluster, nonce: u64) {
    let request = RevokeTokenRequest { id: token_id(nonce) };
    cluster
        .masters
        .call(PATIENCE, request, async |mut m, q| m.revoke_token(q).await)
        .await
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn rotation_spares_running_applications_and_revocation_ends_them() {
    let secrets = SecretsFolder::default();
    let cluster = Cluster::secured(2, secrets.path(), None).await;
    let old = secrets.issue(&cluster, token(10, Role::Tenant, "etl")).await;
    let running = start(&cluster, &old).await.unwrap();
    let rotation =
        IssueTokenRequest { replaces: Some(token_id(10)), ..token(11, Role::Tenant, "etl") };
    let new = secrets.issue(&cluster, rotation).await;
    assert!(start(&cluster, &old).await.err().unwrap().to_string().contains("has expired"));
    let later = start(&cluster, &new).await.unwrap();
    let (shuffle, outputs) = Workload::SMALL.write(&running).await;
    let executor = cluster.client_of(&running).register(Workload::SMALL.spec());
    Workload::SMALL.check(&executor.unwrap(), &outputs).await;

    // Issuing forgets expired tokens, but not one that can still be revoked to some effect.
    let viewer = secrets.issue(&cluster, token(12, Role::Viewer, "scraper")).await;
    revoke(&cluster, 10).await;
    assert_eq!(shuffle.commit().await.unwrap_err().kind(), ErrorKind::LeaseExpired);
    let (shuffle, outputs) = Workload::SMALL.write(&later).await;
    Workload::SMALL.check(&shuffle, &outputs).await;

    let worker = cluster.workers().remove(0);
    let until = async |status| {
        let look =
            async || get_as(&worker, "/state", Some(&viewer)).await.contains(status).then_some(());
        eventually(status, look).await
    };
    until("200 OK").await;
    revoke(&cluster, 12).await;
    until("401 Unauthorized").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn quota_on_applications_holds_in_a_race_and_for_one_tenant_only() {
    let (secrets, name) = (SecretsFolder::default(), "e\u{1b}[2Jtl");
    let cluster = Cluster::secured(2, secrets.path(), None).await;
    let etl = secrets.issue(&cluster, token(10, Role::Tenant, name)).await;
    set_quota(&cluster, name, None, Some(2)).await;
    let (started, refused): (Vec<_>, Vec<_>) =
        join_all((0..8).map(|_| start(&cluster, &etl))).await.into_iter().partition(Result::is_ok);
    assert_eq!(started.len(), 2);
    for error in refused.into_iter().filter_map(Result::err) {
        let cause = r#"tenant "e\u{1b}[2Jtl" has 2 running, and its quota on applications is 2"#;
        assert!(error.to_string().contains(cause), "{error}");
    }
    start(&cluster, &secrets.of(Role::Tenant)).await.unwrap();
    started[0].as_ref().unwrap().close().await.unwrap();
    start(&cluster, &etl).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn quota_on_bytes_stops_a_running_writer_and_no_reader_or_other_tenant() {
    let secrets = SecretsFolder::default();
    let cluster = Cluster::secured(2, secrets.path(), None).await;
    let etl = secrets.issue(&cluster, token(10, Role::Tenant, "etl")).await;
    set_quota(&cluster, "etl", Some(1 << 20), None).await;
    let client = start(&cluster, &etl).await.unwrap();
    let shuffle = client.register(Workload::SMALL.spec()).unwrap();
    let mut outputs = Vec::new();
    let error = eventually("a map is refused", async || {
        let output = Workload::SMALL.write_map(&shuffle, outputs.len() as u32).await;
        output.map(|output| outputs.push(output)).err()
    })
    .await;
    assert_eq!(error.kind(), ErrorKind::OverQuota);
    let text = error.to_string();
    assert!(
        text.contains("\"etl\" has stored") && text.contains("stored bytes is 1.0 MiB"),
        "{text}"
    );
    Workload::SMALL.check(&shuffle, &outputs).await;
    let next = client.register(ShuffleSpec::new(ShuffleId(1), 1, 10)).unwrap();
    assert_eq!(next.writer(MapIndex(0)).await.err().unwrap().kind(), ErrorKind::OverQuota);

    let neighbour = start(&cluster, &secrets.of(Role::Tenant)).await.unwrap();
    let (theirs, outputs) = Workload::SMALL.write(&neighbour).await;
    Workload::SMALL.check(&theirs, &outputs).await;
    shuffle.remove().await.unwrap();
    Workload::SMALL.write_map(&next, 0).await.unwrap();
}
