//! Functions of address ranges.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::{ANY, Call, Function, Outcome, failed, function};
use crate::problem::Problem;
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    function("cidrhost", 2..=2, cidrhost),
    function("cidrnetmask", 1..=1, |call| Ok(network(call)?.netmask().to_string().into())),
    function("cidrsubnet", 3..=3, cidrsubnet),
    function("cidrsubnets", 1..=ANY, cidrsubnets),
];

fn network(call: &Call<'_>) -> Result<IpNet, Problem> {
    call.text(0)?.parse().map_err(|_| call.args[0].is_not("a range such as \"10.0.0.0/16\""))
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// The address `offset` into `range`, if it is within it.
fn address(range: IpNet, offset: Option<u128>) -> Result<IpAddr, Problem> {
    let offset = offset.filter(|&offset| offset <= bits(range.hostmask()));
    let found = bits(range.network())
        + offset.ok_or_else(|| failed(format!("{range} has too few addresses")))?;
    Ok(if range.addr().is_ipv4() {
        Ipv4Addr::from_bits(found as u32).into()
    } else {
        Ipv6Addr::from_bits(found).into()
    })
}

/// The prefix length and the size of the parts that `range` has with `added` more bits of prefix.
fn parts(range: IpNet, added: &Value) -> Result<(usize, u128), Problem> {
    let length = added.count()?.saturating_add(range.prefix_len().into());
    let free = usize::from(range.max_prefix_len()).checked_sub(length);
    let free =
        free.ok_or_else(|| failed(format!("{range} cannot have a prefix of {length} bits")))?;
    Ok((length, 1_u128.checked_shl(free as u32).unwrap_or(u128::MAX)))
}

fn cidrhost(call: &Call<'_>) -> Outcome {
    let range = network(call)?;
    let host = call.args[1].whole()?;
    let distance = u128::from(host.unsigned_abs());
    let offset =
        if host < 0 { bits(range.hostmask()).checked_sub(distance - 1) } else { Some(distance) };
    Ok(address(range, offset)?.to_string().into())
}

fn cidrsubnet(call: &Call<'_>) -> Outcome {
    let range = network(call)?;
    let (length, size) = parts(range, &call.args[1])?;
    Ok(format!("{}/{length}", address(range, size.checked_mul(call.args[2].count()? as u128))?)
        .into())
}

fn cidrsubnets(call: &Call<'_>) -> Outcome {
    let range = network(call)?;
    let mut used = Some(0_u128);
    call.list(call.args[1..].iter().map(|added| {
        let (length, size) = parts(range, added)?;
        let start = used.and_then(|used| used.checked_next_multiple_of(size));
        used = start.and_then(|start| start.checked_add(size));
        Ok(format!("{}/{length}", address(range, start)?).into())
    }))
}
