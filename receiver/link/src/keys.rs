//! Key files. Each holds one side's private key, its certificate, and then the other side's.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hmtt_files::{Folder, Output};
use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::{Error, Result};

const MAX_SIZE: u64 = 64 << 10;

type Failure = Box<dyn std::error::Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Receiver,
    Daemon,
}

impl Role {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Receiver => "receiver",
            Self::Daemon => "daemon",
        }
    }

    /// This side's key file in `folder`.
    pub fn file(self, folder: &Path) -> PathBuf {
        folder.join(self.name()).with_extension("pem")
    }

    /// The private key and the certificate, in PEM.
    fn new_identity(self) -> Result<(String, String), rcgen::Error> {
        let mut parameters = CertificateParams::new([self.name().to_owned()])?;
        parameters.distinguished_name.push(DnType::CommonName, format!("hmtt {}", self.name()));
        let key = KeyPair::generate()?;
        Ok((key.serialize_pem(), parameters.self_signed(&key)?.pem()))
    }
}

/// Writes both sides' key files into `folder`, unless either is there.
pub fn generate(folder: &Path) -> Result<()> {
    let roles = [Role::Receiver, Role::Daemon];
    if let Some(path) = roles.iter().map(|role| role.file(folder)).find(|path| path.exists()) {
        return Err(Error::Keys { path, problem: "exists; remove it to make new keys".into() });
    }
    Folder::ensure(folder, 0o700)?;
    let identity = |role: Role| {
        let failed =
            |cause: rcgen::Error| Error::Keys { path: folder.into(), problem: cause.to_string() };
        role.new_identity().map_err(failed)
    };
    let (receiver, daemon) = (identity(Role::Receiver)?, identity(Role::Daemon)?);
    let mut files = Vec::new();
    for (role, own, other) in [(roles[0], &receiver, &daemon), (roles[1], &daemon, &receiver)] {
        let text = [own.0.as_str(), &own.1, &other.1].concat();
        files.push(Output::create(&role.file(folder), 0o600)?.holding(text)?);
    }
    Ok(Output::publish_all(files)?)
}

struct KeyFile {
    key: PrivateKeyDer<'static>,
    own: CertificateDer<'static>,
    other: RootCertStore,
}

impl KeyFile {
    /// `path` is the file, or the folder that holds it.
    fn load<T>(path: &Path, role: Role, build: fn(Self) -> Result<T, Failure>) -> Result<Arc<T>> {
        let path = if path.is_dir() { role.file(path) } else { path.into() };
        Self::read(&path, role).and_then(build).map(Arc::new).map_err(|cause| {
            let name = role.name();
            let problem = format!("{cause}; --keys names the {name}.pem that `hmtt keys` made");
            Error::Keys { path, problem }
        })
    }

    fn read(path: &Path, role: Role) -> Result<Self, Failure> {
        let text = hmtt_files::read_text(path, MAX_SIZE)?;
        let text = text.as_bytes();
        let certificates = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>()?;
        let [own, pinned] =
            certificates.try_into().map_err(|_| io::Error::other("not a key file"))?;
        rustls::client::verify_server_name(
            &ParsedCertificate::try_from(&own)?,
            &role.name().try_into()?,
        )
        .map_err(|_| io::Error::other("these are the other side's keys"))?;
        let mut other = RootCertStore::empty();
        other.add(pinned)?;
        Ok(Self { key: PrivateKeyDer::from_pem_slice(text)?, own, other })
    }
}

#[allow(deprecated, reason = "only a large C library offers the post-quantum key exchange")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

#[derive(Clone)]
pub struct ReceiverKeys(pub(crate) Arc<ServerConfig>);

impl ReceiverKeys {
    pub fn load(path: &Path) -> Result<Self> {
        KeyFile::load(path, Role::Receiver, |KeyFile { key, own, other }| {
            let verifier =
                WebPkiClientVerifier::builder_with_provider(other.into(), provider()).build()?;
            let builder = ServerConfig::builder_with_provider(provider())
                .with_protocol_versions(&[&TLS13])?
                .with_client_cert_verifier(verifier);
            let mut config = builder.with_single_cert(vec![own], key)?;
            config.send_tls13_tickets = 0;
            Ok(config)
        })
        .map(Self)
    }
}

#[derive(Clone)]
pub struct DaemonKeys(pub(crate) Arc<ClientConfig>);

impl DaemonKeys {
    pub fn load(path: &Path) -> Result<Self> {
        KeyFile::load(path, Role::Daemon, |KeyFile { key, own, other }| {
            let builder = ClientConfig::builder_with_provider(provider())
                .with_protocol_versions(&[&TLS13])?
                .with_root_certificates(other);
            Ok(builder.with_client_auth_cert(vec![own], key)?)
        })
        .map(Self)
    }
}
