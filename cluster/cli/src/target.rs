//! The flags that say which agent a command talks to.

use anyhow::{Result, bail};
use clap::Args;
use drover_agent::JOIN_SECRET_VARIABLE;
use drover_model::Secret;
use drover_rpc::{Dialer, JoinSecret};

use crate::api::Client;
use crate::profile::{Profile, Slot};

#[derive(Args)]
#[command(next_help_heading = "The agent to talk to")]
pub(crate) struct Target {
    /// The agent's address [NOMAD_ADDR; default: the one that `init` or `join` has set up, or http://127.0.0.1:4646]
    #[arg(long, global = true)]
    address: Option<String>,
    /// The region [NOMAD_REGION]
    #[arg(long, global = true)]
    pub(crate) region: Option<String>,
    /// The namespace, or * for all [NOMAD_NAMESPACE]
    #[arg(long, global = true)]
    pub(crate) namespace: Option<String>,
    /// The token [NOMAD_TOKEN]
    #[arg(long, global = true)]
    token: Option<String>,
    /// Your Vault token, for a job that names an entity alias [VAULT_TOKEN]
    #[arg(long, global = true)]
    vault_token: Option<String>,
    /// The authority that signed its certificate [NOMAD_CACERT]
    #[arg(long, global = true, value_name = "FILE")]
    ca_cert: Option<String>,
    /// A folder of such authorities [NOMAD_CAPATH]
    #[arg(long, global = true, value_name = "DIR")]
    ca_path: Option<String>,
    /// The certificate to show it [NOMAD_CLIENT_CERT]
    #[arg(long, global = true, value_name = "FILE")]
    client_cert: Option<String>,
    /// That certificate's key [NOMAD_CLIENT_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    client_key: Option<String>,
    /// The name that its certificate must have [NOMAD_TLS_SERVER_NAME]
    #[arg(long, global = true, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Trust any certificate [NOMAD_SKIP_VERIFY]
    #[arg(long, global = true)]
    tls_skip_verify: bool,
    /// Show mistakes in a file without colours [NOMAD_CLI_NO_COLOR]
    #[arg(long, global = true)]
    pub(crate) no_color: bool,
}

impl Target {
    /// The value of the flag that stands for `variable`, or else that of the variable.
    fn setting(&self, variable: &str) -> Option<String> {
        let flag = match variable {
            "NOMAD_ADDR" => &self.address,
            "NOMAD_REGION" => &self.region,
            "NOMAD_NAMESPACE" => &self.namespace,
            "NOMAD_TOKEN" => &self.token,
            "VAULT_TOKEN" => &self.vault_token,
            "NOMAD_CACERT" => &self.ca_cert,
            "NOMAD_CAPATH" => &self.ca_path,
            "NOMAD_CLIENT_CERT" => &self.client_cert,
            "NOMAD_CLIENT_KEY" => &self.client_key,
            "NOMAD_TLS_SERVER_NAME" => &self.tls_server_name,
            "NOMAD_SKIP_VERIFY" => &self.tls_skip_verify.then(|| "true".to_owned()),
            _ => &None,
        };
        flag.clone().or_else(|| std::env::var(variable).ok()).filter(|value| !value.is_empty())
    }

    /// The flags that have chosen the agent, the region and the namespace. No token is among them.
    pub(crate) fn words(&self) -> Vec<String> {
        let flags = [
            ("address", &self.address),
            ("region", &self.region),
            ("namespace", &self.namespace),
            ("ca-cert", &self.ca_cert),
            ("ca-path", &self.ca_path),
            ("client-cert", &self.client_cert),
            ("client-key", &self.client_key),
            ("tls-server-name", &self.tls_server_name),
        ];
        let given = flags.iter().filter_map(|(name, it)| Some(format!("-{name}={}", it.as_ref()?)));
        given.chain(self.tls_skip_verify.then(|| "-tls-skip-verify".to_owned())).collect()
    }

    pub(crate) fn given_token(&self) -> Option<Secret> {
        self.setting("NOMAD_TOKEN").map(Secret::new)
    }

    /// What no flag or variable says comes from the user's profile, if that is about the same agent.
    pub(crate) fn client(&self) -> Result<Client> {
        let address = self.setting("NOMAD_ADDR").or_else(|| self.setting("NOMAD_UNIX_ADDR"));
        let profile = match &address {
            None => Profile::read(Slot::Current)?,
            Some(address) => (Profile::read(Slot::Current).ok().flatten())
                .filter(|profile| profile.address == address.trim_end_matches('/')),
        };
        let saved = |variable: &str| match variable {
            "NOMAD_CACERT" if self.setting("NOMAD_CAPATH").is_some() => None,
            _ => profile.as_ref()?.setting(variable),
        };
        Ok(Client::from_variables(&|variable| self.setting(variable).or_else(|| saved(variable))))
    }

    /// The way to the RPC port of the servers of `region`.
    pub(crate) fn dialer(&self, region: &str) -> Result<Dialer> {
        match self
            .setting(JOIN_SECRET_VARIABLE)
            .map(|text| text.parse::<JoinSecret>())
            .transpose()?
        {
            Some(secret) if secret.admits_servers() => {
                Ok(Dialer::with_join_secret(&secret, region)?)
            }
            Some(_) => bail!("many nodes on one connection need the servers' join secret"),
            None => Ok(Dialer::new().tls(self.rpc_tls()?)),
        }
    }

    /// The TLS settings for the RPC port, which needs the CA, certificate and key, or none.
    fn rpc_tls(&self) -> Result<Option<drover_rpc::Tls>> {
        let mut tls = drover_rpc::TlsSettings::default();
        let files = ["NOMAD_CACERT", "NOMAD_CLIENT_CERT", "NOMAD_CLIENT_KEY"];
        (tls.ca_file, tls.cert_file, tls.key_file) = match files.map(|name| self.setting(name)) {
            [None, None, None] => return Ok(None),
            [Some(ca), Some(cert), Some(key)] => (ca.into(), cert.into(), key.into()),
            _ => bail!("TLS on the RPC port needs -ca-cert, -client-cert and -client-key"),
        };
        Ok(Some(drover_rpc::Tls::load(&tls)?))
    }
}
