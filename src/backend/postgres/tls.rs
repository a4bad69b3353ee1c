//! `sslmode`, as libpq has it.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore,
    SignatureScheme,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::Address;
use crate::error::{Error, Result};

/// The value of `sslrootcert` that stands for the machine's own authorities.
const SYSTEM: &str = "system";

pub struct Tls {
    pub mode: SslMode,
    pub connector: MakeRustlsConnect,
}

impl Tls {
    pub fn new(address: &Address) -> Result<Self> {
        let root_file = address.file("sslrootcert", ".postgresql/root.crt");
        let default =
            if root_file.as_deref() == Some(SYSTEM.as_ref()) { "verify-full" } else { "prefer" };
        let (mode, checks_chain, checks_name) =
            match &*address.get("sslmode").unwrap_or(default).to_lowercase() {
                "disable" => (SslMode::Disable, false, false),
                "allow" | "prefer" => (SslMode::Prefer, root_file.is_some(), false),
                "require" => (SslMode::Require, root_file.is_some(), false),
                "verify-ca" => (SslMode::Require, true, false),
                "verify-full" => (SslMode::Require, true, true),
                _ => {
                    return Err(Error::invalid(
                        "sslmode is disable, allow, prefer, require, verify-ca or verify-full",
                    ));
                }
            };
        let trusted =
            checks_chain.then(|| authorities(root_file.as_deref(), checks_name)).transpose()?;
        #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
        let provider = Arc::new(ring::default_provider());
        let verifier = Verifier {
            trusted,
            checks_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder
            .map_err(Error::invalid)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match address
            .file("sslcert", ".postgresql/postgresql.crt")
            .filter(|_| mode != SslMode::Disable)
        {
            None => builder.with_no_client_auth(),
            Some(file) => {
                let key_file = address.file("sslkey", ".postgresql/postgresql.key");
                let key_file = key_file.ok_or_else(|| Error::invalid("sslcert needs an sslkey"))?;
                builder.with_client_cert_resolver(Arc::new(identity(&file, &key_file)?))
            }
        };
        Ok(Self { mode, connector: MakeRustlsConnect::new(config) })
    }
}

fn identity(file: &Path, key_file: &Path) -> Result<SingleCertAndKey> {
    let key = match PrivateKeyDer::from_pem_file(key_file) {
        Err(pem::Error::NoItemsFound) => {
            return Err(unreadable(key_file)("it has no unencrypted key in PEM form"));
        }
        key => key.map_err(unreadable(key_file))?,
    };
    let key = ring::sign::any_supported_type(&key).map_err(unreadable(key_file))?;
    let identity = CertifiedKey::new(certificates(file)?, key);
    // The certificate may be of version 1, which the server can read though rustls cannot.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(unreadable(key_file)("it is not the key of sslcert"));
    }
    Ok(identity.into())
}

/// Anybody can have a certificate from a public authority, so those count only if the name does.
fn authorities(file: Option<&Path>, checks_name: bool) -> Result<Vec<CertificateDer<'static>>> {
    match file.filter(|file| *file != Path::new(SYSTEM)) {
        Some(file) => certificates(file),
        None if checks_name => Ok(rustls_native_certs::load_native_certs().certs),
        None => Err(Error::invalid("this sslmode needs a file as sslrootcert; or use verify-full")),
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    let found: Vec<_> = found.map_err(unreadable(file))?;
    if found.is_empty() {
        return Err(unreadable(file)("it has no certificate in PEM form"));
    }
    Ok(found)
}

fn unreadable<E: std::fmt::Display>(file: &Path) -> impl Fn(E) -> Error {
    move |cause| Error::invalid(format_args!("cannot use {file:?}: {cause}"))
}

/// What a person can do about one of rustls's errors, which reach us only as their words.
pub fn explain(cause: String) -> String {
    let says = |words: &[&str]| words.iter().any(|word| cause.contains(word));
    if says(&["UnknownIssuer"]) {
        "its certificate is from no authority that is trusted; name that in sslrootcert".into()
    } else if says(&["UnsupportedCertVersion"]) {
        "its certificate is of X.509 version 1; issue it again, with a subjectAltName".into()
    } else if says(&["alert: HandshakeFailure"]) {
        format!("{cause}; its key may not be RSA, P-256, P-384 or Ed25519")
    } else if says(&["alert: DecryptError", "alert: UnknownCA", "alert: Cert", "alert: BadCert"]) {
        format!("it refuses this client's sslcert or sslkey ({cause})")
    } else {
        cause
    }
}

#[derive(Debug)]
struct Verifier {
    /// `None` lets any certificate pass, as libpq does unless it is told otherwise.
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        // A self-signed certificate is its own authority, which a chain cannot end in.
        if !trusted.contains(certificate) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        // Only a trust anchor may be of version 1, so the key is read as from one. That trusts nothing.
        let parsed = webpki::anchor_from_trusted_cert(certificate);
        let key = webpki::spki_for_anchor(&parsed.map_err(|_| CertificateError::BadEncoding)?);
        verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
