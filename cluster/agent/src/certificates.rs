//! Which certificates an agent uses for what.

use drover_rpc::{Credentials, Tls};

use crate::{AgentConfig, AgentError, sockets};

#[derive(Clone)]
pub(crate) struct Certificates {
    /// The operator's.
    own: Option<Tls>,
    /// Those that the cluster issues.
    pub(crate) issued: Option<Tls>,
}

impl Certificates {
    pub(crate) fn open(config: &AgentConfig) -> Result<Self, AgentError> {
        let certificates = Self {
            own: config.tls.as_ref().map(Tls::load).transpose()?,
            issued: config.uses_join_secret().then(|| Tls::issued_by_cluster(config.only_tls13)),
        };
        if config.join_secret.is_some() && certificates.issued.is_none() {
            return Err(AgentError::Settings(
                "a join secret has no use beside `tls` for RPC".into(),
            ));
        }
        certificates.own.iter().try_for_each(|own| check_name(own, config))?;
        Ok(certificates)
    }

    pub(crate) fn for_rpc(&self, config: &AgentConfig) -> Option<Tls> {
        self.issued.clone().or(self.own.clone().filter(|_| config.secure_rpc))
    }

    pub(crate) fn for_https(&self, config: &AgentConfig) -> Option<Tls> {
        self.own.clone().or(self.issued.clone()).filter(|_| config.https)
    }

    /// The certificate that the cluster has issued last.
    pub(crate) fn current(&self) -> Option<Credentials> {
        self.issued.as_ref()?.issued()?.borrow().clone()
    }

    pub(crate) fn reload(&self, config: &AgentConfig) -> Result<(), AgentError> {
        let Some((own, settings)) = self.own.as_ref().zip(config.tls.as_ref()) else {
            return Ok(());
        };
        check_name(&Tls::load(settings)?, config)?;
        Ok(own.reload(settings)?)
    }
}

impl AgentConfig {
    /// Reads the operator's certificates as the agent would at its start.
    pub fn check_certificates(&self) -> Result<(), AgentError> {
        Certificates::open(self).map(drop)
    }
}

/// An agent that verifies names expects the same of the others, who would all refuse it.
fn check_name(own: &Tls, config: &AgentConfig) -> Result<(), AgentError> {
    let Some(settings) = config.tls.as_ref().filter(|tls| config.secure_rpc && tls.verify_names)
    else {
        return Ok(());
    };
    let as_server = own.regions_as("server");
    let (role, is_named) = match config.server {
        Some(_) => ("server", as_server.contains(&config.region)),
        // One of another region may be meant for other servers, which will say so if it is not.
        None => ("client", !as_server.is_empty() || !own.regions_as("client").is_empty()),
    };
    if is_named {
        return Ok(());
    }
    Err(AgentError::Settings(format!(
        "{} is not named {role}.{}.nomad, so other agents would refuse it. `cluster tls cert create -{role}` makes one that is. \
         `tls {{ verify_server_hostname = false }}` does without names, and lets any certificate make a server",
        settings.cert_file.display(),
        config.region
    )))
}

/// The names and addresses by which callers may reach a server.
pub(crate) fn server_hosts(config: &AgentConfig) -> Vec<String> {
    let host_of = |address: &String| {
        let authority = sockets::with_port(address, 1).parse::<http::uri::Authority>().ok()?;
        Some(authority.host().trim_matches(['[', ']']).to_owned())
    };
    let advertised = [&config.http, &config.rpc].map(|listen| listen.advertise.as_ref());
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let addresses =
        interfaces.iter().filter(|found| !found.is_link_local()).map(|found| found.ip());
    let bound = Some(config.http.bind.ip()).filter(|ip| !ip.is_unspecified());
    let hosts = advertised.into_iter().flatten().filter_map(host_of).chain([machine]);
    hosts
        .chain(addresses.chain(bound).map(|ip| ip.to_string()))
        .filter(|host| host.is_ascii())
        .collect()
}
