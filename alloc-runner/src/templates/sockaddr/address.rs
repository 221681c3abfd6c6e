//! An address of an interface: its attributes, and arithmetic on it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::ranges;
use crate::templates::go::{Record, Shape, Type, Value};

#[rustfmt::skip]
pub(super) static SHAPE: Shape = Shape {
    text: Some(|record| {
        let Some(Address { index, mtu, name, hardware, flags, .. }) = Address::from(record) else {
            return String::new();
        };
        format!("{} {{{index} {mtu} {name} {hardware} {flags}}}", record.text("SockAddr"))
    }),
    ..Shape::new("sockaddr.IfAddr", &[
        ("SockAddr", Type::Text), ("Index", Type::INT), ("MTU", Type::INT), ("Name", Type::Text),
        ("HardwareAddr", Type::Text), ("Flags", Type::Text),
    ])
};

#[derive(Clone, PartialEq)]
pub(super) struct Address {
    pub(super) net: IpNet,
    pub(super) index: u32,
    pub(super) mtu: u32,
    pub(super) name: String,
    pub(super) hardware: String,
    /// Such as `up|loopback`.
    pub(super) flags: String,
}

fn bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

/// A range, or one address.
pub(super) fn parse_net(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

impl Address {
    pub(super) fn from(record: &Record) -> Option<Self> {
        let number = |name| match record.field(name)? {
            Value::Int(number, _) => u32::try_from(*number).ok(),
            _ => None,
        };
        Some(Self {
            net: parse_net(record.text("SockAddr"))?,
            index: number("Index")?,
            mtu: number("MTU")?,
            name: record.text("Name").into(),
            hardware: record.text("HardwareAddr").into(),
            flags: record.text("Flags").into(),
        })
    }

    pub(super) fn value(self) -> Value {
        let index = Value::int(self.index.into());
        let mtu = Value::int(self.mtu.into());
        let values = [
            self.text().into(),
            index,
            mtu,
            self.name.into(),
            self.hardware.into(),
            self.flags.into(),
        ];
        Value::Struct(Record::new(&SHAPE, values.into()))
    }

    pub(super) fn text(&self) -> String {
        let is_alone = self.net.prefix_len() == self.net.max_prefix_len();
        if is_alone { self.net.addr().to_string() } else { self.net.to_string() }
    }

    pub(super) fn is_v6(&self) -> bool {
        self.net.addr().is_ipv6()
    }

    pub(super) fn is_private(&self) -> bool {
        ranges::hold(ranges::SPECIAL, self.net)
    }

    pub(super) fn is_forwardable(&self) -> bool {
        !ranges::hold(ranges::NOT_FORWARDED, self.net)
    }

    /// `None` if there is no such flag.
    pub(super) fn has_flag(&self, flag: &str) -> Option<bool> {
        let ip = self.net.addr();
        let has = |name| self.flags.split('|').any(|own| own == name);
        let is_within = |ranges| ranges::hold(ranges, ip.into());
        let is_link_local = is_within("169.254.0.0/16 fe80::/10");
        Some(match flag {
            "up" | "broadcast" | "loopback" | "multicast" => has(flag),
            "down" => !has("up"),
            "point-to-point" => has("pointtopoint"),
            "forwardable" => self.is_forwardable(),
            "unspecified" => ip.is_unspecified(),
            "link-local unicast" => is_link_local,
            "link-local multicast" => is_within("224.0.0.0/24 ff02::/16"),
            "interface-local multicast" => is_within("ff01::/16"),
            "global unicast" => {
                !(ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || is_link_local)
            }
            _ => return None,
        })
    }

    /// The address of its own family with these bits.
    fn ip(&self, bits: u128) -> IpAddr {
        if self.is_v6() {
            Ipv6Addr::from_bits(bits).into()
        } else {
            Ipv4Addr::from_bits(bits as u32).into()
        }
    }

    pub(super) fn attribute(&self, name: &str) -> Result<String, String> {
        let net = self.net;
        let own = bits(self.net.addr());
        let width = usize::from(net.max_prefix_len());
        let hosts = bits(net.hostmask());
        // An IPv4 network's first and last addresses are no host's.
        let reserved = u128::from(!self.is_v6() && hosts > 1);
        Ok(match (name.to_lowercase().as_str(), self.is_v6()) {
            ("name", _) => self.name.clone(),
            ("flags", _) => self.flags.clone(),
            ("string", _) => self.text(),
            ("type", is_v6) => if is_v6 { "IPv6" } else { "IPv4" }.into(),
            ("address" | "host", _) => net.addr().to_string(),
            ("binary", _) => format!("{own:0width$b}"),
            ("hex", _) => format!("{own:00$x}", width / 4),
            ("first_usable", _) => self.ip(bits(net.network()) + reserved).to_string(),
            ("last_usable", _) => self.ip(bits(net.broadcast()) - reserved).to_string(),
            ("mask_bits", _) => net.prefix_len().to_string(),
            ("netmask", _) => net.netmask().to_string(),
            ("network", _) => net.network().to_string(),
            ("octets", _) => own.to_be_bytes().map(|it| it.to_string())[16 - width / 8..].join(" "),
            ("port", _) => "0".into(),
            ("size", _) => hosts.saturating_add(1).to_string(),
            ("broadcast", false) => net.broadcast().to_string(),
            ("uint32", false) | ("uint128", true) => own.to_string(),
            _ => return Err(format!("an address has no attribute {name:?}")),
        })
    }

    /// What `math` makes of it.
    pub(super) fn changed(mut self, operation: &str, amount: &str) -> Result<Self, String> {
        let net = self.net;
        let hosts = bits(self.net.hostmask());
        let step = || {
            let step = amount.parse::<i64>().ok().filter(|_| amount.starts_with(['+', '-']));
            step.map(|step| step as u128).ok_or("the amount must be a number with its sign")
        };
        let (own, prefix) = match operation.to_lowercase().as_str() {
            "address" => (bits(net.addr()).wrapping_add(step()?), net.prefix_len()),
            // Counting down begins after the last address, and both ways wrap around.
            "network" => (bits(net.network()) | step()? & hosts, net.prefix_len()),
            "mask" => {
                let masked =
                    amount.parse().ok().and_then(|length| IpNet::new(net.addr(), length).ok());
                let masked = masked.ok_or("the mask is no length of a prefix")?;
                (bits(masked.network()), masked.prefix_len().min(net.prefix_len()))
            }
            _ => return Err(format!("there is no operation {operation:?}")),
        };
        self.net = IpNet::new(self.ip(own), prefix).map_err(|error| error.to_string())?;
        Ok(self)
    }
}
