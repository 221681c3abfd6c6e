//! Sprig's functions that make keys and certificates.

use std::time::{Duration, SystemTime};

use base64::alphabet::STANDARD;
use p256::pkcs8::{DecodePrivateKey, EncodePrivateKey};
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::KeyUsagePurpose::{DigitalSignature, KeyCertSign, KeyEncipherment};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rsa::pkcs1::{DecodeRsaPrivateKey, EncodeRsaPrivateKey};

use super::crypto::SLOW_STEPS;
use crate::templates::functions::encoding::decode;
use crate::templates::functions::{Call, Entry, Outcome};
use crate::templates::go::format::plain;
use crate::templates::go::{Record, Shape, Type, Value};

const LONGEST_DAYS: u64 = 1000 * 365;

static CERTIFICATE: Shape =
    Shape::new("sprig.certificate", &[("Cert", Type::Text), ("Key", Type::Text)]);

pub(super) const FUNCTIONS: &[Entry] = &[
    ("sprig_genPrivateKey", 1..=1, private_key),
    ("sprig_genCA", 2..=2, |call| authority(call, &rsa_key(call, 2048)?)),
    ("sprig_genCAWithKey", 3..=3, |call| authority(call, call.text(2)?)),
    ("sprig_genSelfSignedCert", 4..=4, |call| {
        signed(call, leaf(call)?, &rsa_key(call, 2048)?, None)
    }),
    ("sprig_genSelfSignedCertWithKey", 5..=5, |call| {
        signed(call, leaf(call)?, call.text(4)?, None)
    }),
    ("sprig_genSignedCert", 5..=5, |call| {
        signed(call, leaf(call)?, &rsa_key(call, 2048)?, Some(4))
    }),
    ("sprig_genSignedCertWithKey", 6..=6, |call| signed(call, leaf(call)?, call.text(5)?, Some(4))),
    ("sprig_buildCustomCert", 2..=2, |call| {
        let text = |at| {
            Ok::<_, String>(
                String::from_utf8_lossy(&decode(call.text(at)?, &STANDARD)?).into_owned(),
            )
        };
        let certificate = text(0)?;
        let key = text(1)?;
        issuer(&certificate, &key).map(|_| pair(certificate, &key))
    }),
];

fn failed(error: impl std::fmt::Display) -> String {
    error.to_string()
}

fn armored(label: &str, der: &[u8]) -> String {
    pem::encode_config(&Pem::new(label, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}

fn pair(certificate: String, key: &str) -> Value {
    Value::Struct(Record::new(&CERTIFICATE, vec![certificate.into(), key.into()]))
}

fn rsa_key(call: &Call<'_>, bits: usize) -> Result<String, String> {
    call.scope.spend(SLOW_STEPS * (bits as u64 / 2048).pow(3))?;
    let key = rsa::PrivateKey::new(&mut rand::rng(), bits).map_err(failed)?;
    Ok(armored("RSA PRIVATE KEY", key.to_pkcs1_der().map_err(failed)?.as_bytes()))
}

fn private_key(call: &Call<'_>) -> Outcome {
    let pem = match call.text(0)? {
        "" | "rsa" => rsa_key(call, 4096)?,
        "ecdsa" => {
            let made = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(failed)?;
            let key = p256::SecretKey::from_pkcs8_der(made.serialized_der()).map_err(failed)?;
            armored("EC PRIVATE KEY", &key.to_sec1_der().map_err(failed)?)
        }
        "ed25519" => {
            // The first version of PKCS #8, since not every program reads the second.
            const PREFIX: &[u8] =
                b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
            armored("PRIVATE KEY", &[PREFIX, &rand::random::<[u8; 32]>()].concat())
        }
        "dsa" => return Err("DSA is obsolete and not supported; use ecdsa, ed25519 or rsa".into()),
        other => format!("Unknown type {other}"),
    };
    Ok(pem.into())
}

fn key_pair(text: &str) -> Result<KeyPair, String> {
    let read = || {
        let block = pem::parse(text).ok()?;
        let der = block.contents();
        let wrapped = match block.tag() {
            "RSA PRIVATE KEY" => rsa::PrivateKey::from_pkcs1_der(der).ok()?.to_pkcs8_der(),
            "EC PRIVATE KEY" => p256::SecretKey::from_sec1_der(der).ok()?.to_pkcs8_der(),
            _ => return KeyPair::try_from(der).ok(),
        };
        KeyPair::try_from(wrapped.ok()?.as_bytes()).ok()
    };
    read().ok_or("the key is no RSA, ECDSA or Ed25519 key in PEM".into())
}

fn issuer(certificate: &str, key: &str) -> Result<Issuer<'static, KeyPair>, String> {
    Issuer::from_ca_cert_pem(certificate, key_pair(key)?)
        .map_err(|_| "the certificate is not valid".into())
}

/// For the common name in the first argument.
fn parameters(
    call: &Call<'_>,
    names: Vec<String>,
    days: usize,
) -> Result<CertificateParams, String> {
    let mut params = CertificateParams::new(names).map_err(|_| "a name is not valid")?;
    params.distinguished_name.push(DnType::CommonName, call.text(0)?);
    let life = Duration::from_secs((days as u64).min(LONGEST_DAYS) * 24 * 3600);
    params.not_before = SystemTime::now().into();
    params.not_after = params.not_before + life;
    params.serial_number = Some(rand::random::<[u8; 16]>().to_vec().into());
    params.key_usages = vec![KeyEncipherment, DigitalSignature];
    params.extended_key_usages = vec![ServerAuth, ClientAuth];
    params.is_ca = IsCa::ExplicitNoCa;
    Ok(params)
}

fn authority(call: &Call<'_>, key: &str) -> Outcome {
    let mut params = parameters(call, Vec::new(), call.count(1)?)?;
    params.key_usages.push(KeyCertSign);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    signed(call, params, key, None)
}

/// From a common name, addresses, host names and days.
fn leaf(call: &Call<'_>) -> Result<CertificateParams, String> {
    let names = call.list(2)?.iter().chain(call.list(1)?).map(plain);
    parameters(call, names.collect(), call.count(3)?)
}

/// By the authority in the argument `by`, or by itself.
fn signed(call: &Call<'_>, params: CertificateParams, key: &str, by: Option<usize>) -> Outcome {
    call.scope.spend(SLOW_STEPS / 10)?;
    let made = match by {
        Some(at) => {
            let authority =
                call.args[at].as_record().ok_or_else(|| call.wrong(at, "a certificate"))?;
            params
                .signed_by(&key_pair(key)?, &issuer(authority.text("Cert"), authority.text("Key"))?)
        }
        None => params.self_signed(&key_pair(key)?),
    };
    Ok(pair(armored("CERTIFICATE", made.map_err(failed)?.der()), key))
}
