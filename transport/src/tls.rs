//! TLS 1.3 on rustls: what both ends share, and how a caller knows a server.

use std::io;
use std::sync::Arc;

use humpyard_proto::{Error, Result};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CipherSuite, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::io::BufReader;
use tokio_rustls::TlsConnector;

use crate::{Address, Socket};

/// A certificate for this name is good at any address, so that workers can come and go.
pub const CLUSTER_NAME: &str = "humpyard.internal";
/// rustls alone would read 4 KiB with each system call.
const READ_BUFFER_BYTES: usize = 64 << 10;

pub fn provider() -> Arc<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites.sort_by_key(|s| s.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

pub fn buffered(socket: Box<dyn Socket>) -> BufReader<Box<dyn Socket>> {
    BufReader::with_capacity(READ_BUFFER_BYTES, socket)
}

/// At least one.
pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| Error::invalid("it is not one or more certificates in PEM"))
}

/// The authorities that vouch for a cluster's servers.
pub struct Trust {
    pub(crate) pem: String,
    verifier: Arc<Verifier>,
    connector: TlsConnector,
}

impl Trust {
    pub fn new(pem: &str) -> Result<Arc<Self>> {
        let mut roots = RootCertStore::empty();
        for certificate in certificates(pem).map_err(|error| error.context("the CA"))? {
            roots.add(certificate).map_err(|cause| Error::invalid(format!("the CA: {cause}")))?;
        }
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider());
        let verifier = Arc::new(Verifier(verifier.build().map_err(Error::internal)?));
        let config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(Error::internal)?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_no_client_auth();
        Ok(Arc::new(Self { pem: pem.into(), verifier, connector: Arc::new(config).into() }))
    }

    /// Whether callers would accept this chain, which is not empty, from a server at `address`.
    pub fn check(&self, chain: &[CertificateDer], address: &Address) -> Result<(), rustls::Error> {
        let (name, now) = (name(&address.host), UnixTime::now());
        self.verifier.verify_server_cert(&chain[0], &chain[1..], &name, &[], now).map(drop)
    }

    /// It names no protocol: a server speaks HTTP/1 or HTTP/2 as it is spoken to.
    pub async fn connect(
        &self,
        socket: Box<dyn Socket>,
        address: &Address,
    ) -> io::Result<Box<dyn Socket>> {
        let stream = self.connector.connect(name(&address.host), buffered(socket)).await;
        Ok(Box::new(stream.map_err(explain)?))
    }
}

fn name(host: &str) -> ServerName<'static> {
    let name = ServerName::try_from(host.to_owned()).or(CLUSTER_NAME.try_into());
    name.expect("the cluster's name is a DNS name")
}

fn explain(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(_)) => io::Error::other(
            "the server does not speak TLS; start it with --secrets, or give no credentials",
        ),
        Some(rustls::Error::InvalidCertificate(cause)) => io::Error::other(format!(
            "its certificate is not accepted ({cause}); are the credentials this cluster's?"
        )),
        _ => error,
    }
}

/// The usual checks, for the name that was dialled or else for [`CLUSTER_NAME`].
#[derive(Debug)]
struct Verifier(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        dialled: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verify = |name| self.0.verify_server_cert(certificate, intermediates, name, ocsp, now);
        let cluster = name(CLUSTER_NAME);
        verify(dialled).or_else(|refusal| verify(&cluster).map_err(|_| refusal))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
