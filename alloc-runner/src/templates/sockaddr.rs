//! The few go-sockaddr expressions that pick one of this machine's addresses.

use std::net::IpAddr;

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
            let pattern = Regex::new(name).map_err(|error| error.to_string())?;
            let exact = all.iter().find(|found| found.name == name);
            exact.or_else(|| all.iter().find(|found| pattern.is_match(&found.name)))
        }
        _ => return Err("only GetPrivateIP, GetPublicIP and GetInterfaceIP are supported".into()),
    };
    Ok(found.map(if_addrs::Interface::ip))
}

/// Whether `address` is one for networks that the internet does not reach.
pub fn is_private(address: IpAddr) -> bool {
    match address {
        // The second is 100.64.0.0/10, which carriers and overlay networks use.
        IpAddr::V4(address) => address.is_private() || address.to_bits() >> 22 == 0x191,
        IpAddr::V6(address) => address.is_unique_local(),
    }
}
