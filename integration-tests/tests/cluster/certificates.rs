//! Certificates from another authority, their renewal, and what each mismatch is called.

use std::fs;
use std::path::Path;

use humpyard_client::{Client, Config};
use humpyard_integration_tests::{Cluster, SecretsFolder, Workload, eventually};
use humpyard_proto::rpc::Role;
use humpyard_serving::{Port, Secrets, Security};
use humpyard_transport::tls::Trust;
use humpyard_transport::{Address, Credentials, Env, Network, Tcp};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// Gives the servers a certificate from a new intermediate of a new root, and returns the root.
fn certify(server: &Path, name: &str, last_year: i32) -> String {
    let authority = |name: &str| {
        let mut draft = CertificateParams::default();
        draft.distinguished_name.push(DnType::CommonName, name);
        draft.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        draft
    };
    let key = || KeyPair::generate().unwrap();
    let root = CertifiedIssuer::self_signed(authority("root"), key()).unwrap();
    let middle = CertifiedIssuer::signed_by(authority("middle"), key(), &root).unwrap();
    let (mut draft, key) = (CertificateParams::new([name.to_owned()]).unwrap(), key());
    draft.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let chain = draft.signed_by(&key, &middle).unwrap().pem() + &middle.pem();
    let trusted = fs::read_to_string(server.join("ca.crt")).unwrap() + &root.pem();
    fs::write(server.join("ca.crt"), trusted).unwrap();
    fs::write(server.join("tls.crt"), chain).unwrap();
    fs::write(server.join("tls.key"), key.serialize_pem()).unwrap();
    root.pem()
}

async fn accepts(trust: &Trust, server: &Address) -> bool {
    trust.connect(Tcp.connect(server).await.unwrap(), server).await.is_ok()
}

#[tokio::test(flavor = "multi_thread")]
async fn servers_move_to_another_authority_while_they_run_and_ignore_a_broken_renewal() {
    let secrets = SecretsFolder::default();
    let (mut cluster, tenant) =
        (Cluster::secured(2, secrets.path(), None).await, secrets.of(Role::Tenant));
    let client = Client::connect(cluster.config_with(&tenant), "").await.unwrap();
    let (shuffle, outputs) = Workload::SMALL.write(&client).await;
    Workload::SMALL.check(&shuffle, &outputs).await;

    let (folder, workers) = (secrets.path().join("server"), cluster.workers());
    fs::write(folder.join("tls.key"), KeyPair::generate().unwrap().serialize_pem()).unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert!(accepts(&tenant.trust(), cluster.master()).await);

    let root = Trust::new(&certify(&folder, "127.0.0.1", 4000)).unwrap();
    for server in workers.iter().chain([cluster.master()]) {
        eventually("it has the new certificate", async || {
            accepts(&root, server).await.then_some(())
        })
        .await;
        assert!(!accepts(&tenant.trust(), server).await);
        let misnamed = Address { host: "localhost".into(), ..server.clone() };
        assert!(root.connect(Tcp.connect(server).await.unwrap(), &misnamed).await.is_err());
    }
    Workload::SMALL.check(&shuffle, &outputs).await;

    // The servers' own new connections trust the new authority too.
    cluster.empty_memory(&workers[0]).await;
    tenant.set_trust(root);
    let client = Client::connect(cluster.config_with(&tenant), "").await.unwrap();
    let (shuffle, outputs) = Workload::SMALL.write(&client).await;
    shuffle.commit().await.unwrap();
    Workload::SMALL.check(&shuffle, &outputs).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_does_not_start_with_secrets_that_callers_would_refuse() {
    type Change = fn(&Path);
    let cases: [(Change, &str); 6] = [
        (|server| _ = certify(server, "other.example", 4000), "not valid for name"),
        (|server| _ = certify(server, "127.0.0.1", 2001), "expired"),
        (|server| fs::write(server.join("tls.crt"), "").unwrap(), "tls.crt\": it is not"),
        (|server| _ = fs::copy(server.join("../ca.key"), server.join("tls.key")), "does not fit"),
        (|server| fs::remove_file(server.join("ca.crt")).unwrap(), "ca.crt\": No such file"),
        (|server| fs::write(server.join("cluster.key"), "short").unwrap(), "32 characters"),
    ];
    for (change, cause) in cases {
        let secrets = SecretsFolder::default();
        change(&secrets.path().join("server"));
        let bind = async {
            let security = Security::Secured(Secrets::open(&secrets.path().join("server"))?);
            Port::bind(&Env::system(), &"127.0.0.1:0".parse()?, None, security).await
        };
        let refusal = bind.await.err().unwrap().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_is_told_which_mismatch_it_has() {
    let (secrets, foreign) = (SecretsFolder::default(), SecretsFolder::default());
    let (secured, open) =
        (Cluster::secured(2, secrets.path(), None).await, Cluster::start(2).await);
    let refusal = async |config: Config, cause| {
        let refusal = Client::connect(config, "").await.err().unwrap().to_string();
        assert!(refusal.contains(cause) && !refusal.contains("eyJ"), "{refusal}");
    };
    tokio::join!(
        refusal(secured.config(), "spark.humpyard.credentials"),
        refusal(secured.config_with(&foreign.of(Role::Tenant)), "certificate is not accepted"),
        refusal(secured.config_with(&secrets.of(Role::Viewer)), "needs a tenant's"),
        refusal(open.config_with(&secrets.of(Role::Tenant)), "does not speak TLS"),
    );
}

#[test]
fn a_credentials_file_is_read_as_people_save_it_and_never_repeated() {
    let text = SecretsFolder::default().of(Role::Tenant).reveal();
    let token = text.split('"').nth(1).unwrap();
    let saved = format!("\u{feff}# etl\n{text}").replace('\n', "\r\n");
    assert!(saved.parse::<Credentials>().unwrap().reveal().contains(token));
    let cut = &text[..text.len() / 2];
    let broken = text.replacen('.', ". ", 1);
    for bad in [token, cut, &broken, &text.replacen('"', "", 1), &text.replace("CERT", "X")] {
        let refusal = bad.parse::<Credentials>().unwrap_err().to_string();
        assert!(!refusal.contains(&token[token.len() - 20..]), "{refusal}");
    }
}
