//! `tls`: an authority, and certificates named for a role and a region.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, Subcommand};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use crate::show::say;

/// So that a machine whose clock is a little behind accepts a new certificate.
const BACKDATED: Duration = Duration::from_secs(300);

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Tls {
    /// Make a certificate authority
    #[command(subcommand)]
    Ca(Ca),
    /// Make certificates for agents and operators
    #[command(subcommand)]
    Cert(Cert),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Ca {
    /// Write nomad-agent-ca.pem and its key
    Create {
        /// For how many days it is valid
        #[arg(long, default_value_t = 1825)]
        days: u16,
        /// Its name
        #[arg(long, default_value = "Drover Agent CA")]
        common_name: String,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Cert {
    /// Write REGION-ROLE-nomad.pem and its key
    Create(Leaf),
}

#[derive(Args)]
#[command(group = ArgGroup::new("role").required(true).args(["server", "client", "cli"]))]
pub(super) struct Leaf {
    /// For a server
    #[arg(long)]
    server: bool,
    /// For a client
    #[arg(long)]
    client: bool,
    /// For the command line
    #[arg(long)]
    cli: bool,
    /// The authority's certificate
    #[arg(long, default_value = "nomad-agent-ca.pem")]
    ca: String,
    /// The authority's key
    #[arg(long, default_value = "nomad-agent-ca-key.pem")]
    key: String,
    /// For how many days it is valid
    #[arg(long, default_value_t = 365)]
    days: u16,
    /// Another DNS name for it; may be repeated
    #[arg(long)]
    additional_dnsname: Vec<String>,
    /// Another IP address for it; may be repeated
    #[arg(long)]
    additional_ipaddress: Vec<std::net::IpAddr>,
}

fn draft(name: &str, names: Vec<String>, days: u16) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    let now = SystemTime::now();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = (now - BACKDATED).into();
    params.not_after = (now + Duration::from_secs(u64::from(days) * 86_400)).into();
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

impl Tls {
    pub(super) fn run(self, region: &str) -> Result<u8> {
        let key = KeyPair::generate()?;
        let (stem, certificate) = match self {
            Self::Ca(Ca::Create { days, common_name }) => {
                let mut params = draft(&common_name, Vec::new(), days)?;
                params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
                params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
                ("nomad-agent-ca".to_owned(), params.self_signed(&key)?)
            }
            Self::Cert(Cert::Create(leaf)) => {
                let role = [(leaf.server, "server"), (leaf.client, "client"), (leaf.cli, "cli")]
                    .into_iter()
                    .find_map(|(is_meant, role)| is_meant.then_some(role))
                    .unwrap_or_default();
                let name = format!("{role}.{region}.nomad");
                let addresses = leaf.additional_ipaddress.iter().map(ToString::to_string);
                let names = [name.clone(), "localhost".into(), "127.0.0.1".into()]
                    .into_iter()
                    .chain(leaf.additional_dnsname)
                    .chain(addresses);
                let mut params = draft(&name, names.collect(), leaf.days)?;
                params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
                params
                    .extended_key_usages
                    .extend((!leaf.cli).then_some(ExtendedKeyUsagePurpose::ServerAuth));
                params.use_authority_key_identifier_extension = true;
                let read = |path: &str| {
                    fs::read_to_string(path)
                        .with_context(|| format!("cannot read {path}; `tls ca create` makes it"))
                };
                let issuer = Issuer::from_ca_cert_pem(
                    &read(&leaf.ca)?,
                    KeyPair::from_pem(&read(&leaf.key)?)
                        .with_context(|| format!("{} is not a PKCS #8 key", leaf.key))?,
                )?;
                (format!("{region}-{role}-nomad"), params.signed_by(&key, &issuer)?)
            }
        };
        let files = [
            (format!("{stem}.pem"), certificate.pem(), 0o644),
            (format!("{stem}-key.pem"), key.serialize_pem(), 0o600),
        ];
        for (path, ..) in &files {
            ensure!(!Path::new(path).exists(), "{path} already exists");
        }
        for (path, text, mode) in files {
            let created = File::options().write(true).create_new(true).mode(mode).open(&path);
            created
                .and_then(|mut file| file.write_all(text.as_bytes()))
                .with_context(|| format!("cannot write {path}"))?;
            say!("==> Saved {path}");
        }
        Ok(0)
    }
}
