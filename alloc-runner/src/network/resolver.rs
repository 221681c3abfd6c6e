//! The `resolv.conf` of a task whose network has `dns`.

use std::net::IpAddr;

use drover_model::job::Dns;

/// Where systemd-resolved lists the servers behind its own, which is on loopback.
const BEHIND_RESOLVED: &str = "/run/systemd/resolve/resolv.conf";

fn keyword(line: &str) -> &str {
    line.split_whitespace().next().unwrap_or_default()
}

fn names_loopback(line: &str) -> bool {
    let address = line.split_whitespace().nth(1).and_then(|text| text.parse::<IpAddr>().ok());
    keyword(line) == "nameserver" && address.is_some_and(|address| address.is_loopback())
}

pub(crate) fn of_node() -> String {
    std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default()
}

/// The node's, for a network that does not reach the node's loopback.
pub(crate) fn of_own_network() -> String {
    let reachable = |text: String| -> String {
        text.lines().filter(|line| !names_loopback(line)).flat_map(|line| [line, "\n"]).collect()
    };
    let own = reachable(of_node());
    if own.lines().any(|line| keyword(line) == "nameserver") {
        return own;
    }
    std::fs::read_to_string(BEHIND_RESOLVED).map_or(own, reachable)
}

/// The servers, domains and options of `dns`, and for what that leaves out those of `usual`.
pub(crate) fn amended(usual: &str, dns: &Dns) -> String {
    let line = |key: &str, words: &[String]| {
        Vec::from_iter((!words.is_empty()).then(|| format!("{key} {}", words.join(" "))))
    };
    let servers = dns.servers.iter().map(|server| format!("nameserver {server}")).collect();
    let parts: [(Vec<String>, &[&str]); 3] = [
        (servers, &["nameserver"]),
        (line("search", &dns.searches), &["search", "domain"]),
        (line("options", &dns.options), &["options"]),
    ];
    let mut text = String::new();
    for (given, keywords) in parts {
        let kept =
            usual.lines().filter(|line| given.is_empty() && keywords.contains(&keyword(line)));
        text.extend(given.iter().map(String::as_str).chain(kept).flat_map(|line| [line, "\n"]));
    }
    text
}
