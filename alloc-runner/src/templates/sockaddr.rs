//! The few go-sockaddr expressions that pick one of this machine's addresses.

use std::net::IpAddr;

use drover_model::is_private;
use regex::Regex;

/// The address that `expression` names, if the machine has one. IPv4 comes first.
pub fn find(expression: &str) -> Result<Option<IpAddr>, String> {
    let mut all = if_addrs::get_if_addrs().map_err(|error| error.to_string())?;
    all.retain(|found| !found.is_link_local());
    all.sort_by_key(|found| found.ip().is_ipv6());
    let found = match expression.split_whitespace().collect::<Vec<_>>()[..] {
        ["GetPrivateIP"] => all.iter().find(|found| is_private(found.ip())),
        ["GetPublicIP"] => all.iter().find(|found| !is_private(found.ip()) && !found.is_loopback()),
        ["GetInterfaceIP", name] => {
            let name = name.trim_matches(['"', '`']);
            let pattern = Regex::new(name).map_err(|_| "the interface is no valid pattern")?;
            let exact = all.iter().find(|found| found.name == name);
            exact.or_else(|| all.iter().find(|found| pattern.is_match(&found.name)))
        }
        _ => return Err("only GetPrivateIP, GetPublicIP and GetInterfaceIP are supported".into()),
    };
    Ok(found.map(if_addrs::Interface::ip))
}
