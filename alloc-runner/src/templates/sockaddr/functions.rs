//! The functions of go-sockaddr's templates.

use std::cmp::Ordering;

use super::address::{Address, SHAPE, parse_net};
use super::{interfaces, ranges};
use crate::templates::functions::{Call, Entry, Outcome};
use crate::templates::go::{Type, Value, pattern};

const LIST: Type = Type::Named("sockaddr.IfAddrs", &Type::List(&Type::Struct(&SHAPE)));

pub(super) const FUNCTIONS: &[Entry] = &[
    ("GetAllInterfaces", 0..=0, |_| interfaces::all().map(list)),
    ("GetDefaultInterfaces", 0..=0, |_| {
        let default = interfaces::default();
        picked("", |one| Some(&one.name) == default.as_ref()).map(list)
    }),
    ("GetPrivateInterfaces", 0..=0, |_| usable(true).map(list)),
    ("GetPublicInterfaces", 0..=0, |_| usable(false).map(list)),
    ("GetPrivateIP", 0..=0, |_| first(&usable(true)?, "address")),
    ("GetPublicIP", 0..=0, |_| first(&usable(false)?, "address")),
    ("GetPrivateIPs", 0..=0, |_| {
        every(&picked("type,size", |one| one.is_private() && one.is_forwardable())?, "address", " ")
    }),
    ("GetPublicIPs", 0..=0, |_| {
        every(&picked("type,size", |one| !one.is_private())?, "address", " ")
    }),
    ("GetInterfaceIP", 1..=1, |call| {
        let mut all = named(call)?;
        // An interface with only such addresses as `127.0.0.1` still gives one.
        all.sort_by_key(|one| !one.is_forwardable());
        first(&all, "address")
    }),
    ("GetInterfaceIPs", 1..=1, |call| every(&named(call)?, "address", " ")),
    ("sort", 2..=2, |call| sorted(given(call)?, call.text(0)?).map(list)),
    ("include", 3..=3, |call| matching(call).map(list)),
    ("exclude", 3..=3, |call| {
        let matching = matching(call)?;
        Ok(list(given(call)?.into_iter().filter(|one| !matching.contains(one))))
    }),
    ("unique", 2..=2, |call| {
        let mut all = given(call)?;
        match call.text(0)? {
            "address" => all.dedup_by_key(|one| one.net),
            "name" => all.dedup_by_key(|one| one.name.clone()),
            _ => return Err("it takes \"address\" or \"name\"".into()),
        }
        Ok(list(all))
    }),
    ("limit", 2..=2, |call| Ok(list(given(call)?.into_iter().take(call.count(0)?)))),
    ("offset", 2..=2, |call| {
        let all = given(call)?;
        let offset = call.int(0)?;
        let start = if offset < 0 {
            all.len().checked_add_signed(offset as isize)
        } else {
            Some(offset as usize)
        };
        start
            .and_then(|start| all.get(start..))
            .map(|rest| list(rest.to_vec()))
            .ok_or("the list is too short".into())
    }),
    ("math", 3..=3, |call| {
        let operation = call.text(0)?;
        let amount = call.text(1)?;
        let all = given(call)?.into_iter().map(|one| one.changed(operation, amount));
        all.collect::<Result<Vec<_>, _>>().map(list)
    }),
    ("attr", 2..=2, |call| first(&given(call)?, call.text(0)?)),
    ("Attr", 2..=2, |call| first(&given(call)?, call.text(0)?)),
    ("join", 3..=3, |call| {
        call.limits().room_for(given(call)?.len(), call.text(1)?.len())?;
        every(&given(call)?, call.text(0)?, call.text(1)?)
    }),
];

pub(super) fn list(addresses: impl IntoIterator<Item = Address>) -> Value {
    Value::typed_list(LIST, Some(addresses.into_iter().map(Address::value).collect()))
}

/// The address or the addresses in the last argument.
fn given(call: &Call<'_>) -> Result<Vec<Address>, String> {
    let at = call.args.len() - 1;
    let all = call.list(at).unwrap_or(&call.args[at..]).iter();
    let all: Option<_> = all.map(|one| Address::from(one.as_record()?)).collect();
    all.ok_or_else(|| call.wrong(at, "addresses"))
}

fn first(all: &[Address], attribute: &str) -> Outcome {
    every(&all[..all.len().min(1)], attribute, "")
}

fn every(all: &[Address], attribute: &str, between: &str) -> Outcome {
    let texts = all.iter().map(|one| one.attribute(attribute));
    Ok(texts.collect::<Result<Vec<_>, _>>()?.join(between).into())
}

fn picked(order: &str, is_wanted: impl Fn(&Address) -> bool) -> Result<Vec<Address>, String> {
    sorted(interfaces::all()?.into_iter().filter(is_wanted).collect(), order)
}

fn usable(is_private: bool) -> Result<Vec<Address>, String> {
    picked("default,type,size", |one| {
        one.is_forwardable() && one.has_flag("up") == Some(true) && one.is_private() == is_private
    })
}

/// Those of the interface with the name in the first argument, or else of all that match it.
fn named(call: &Call<'_>) -> Result<Vec<Address>, String> {
    let name = call.text(0)?;
    let pattern = pattern::compile(call.text(0)?)?;
    let exact = picked("type,size", |one| one.name == name)?;
    if exact.is_empty() {
        picked("type,size", |one| pattern.is_match(&one.name))
    } else {
        Ok(exact)
    }
}

fn sorted(mut all: Vec<Address>, keys: &str) -> Result<Vec<Address>, String> {
    let default = interfaces::default();
    let is_other = |one: &Address| Some(&one.name) != default.as_ref();
    let by = |key: &str, a: &Address, b: &Address| {
        let is_alike = a.is_v6() == b.is_v6();
        let order = match key.trim().trim_start_matches(['+', '-']).to_lowercase().as_str() {
            "address" if is_alike => a.net.addr().cmp(&b.net.addr()),
            "size" if is_alike => a.net.prefix_len().cmp(&b.net.prefix_len()),
            "address" | "size" | "port" | "" => Ordering::Equal,
            "default" => is_other(a).cmp(&is_other(b)),
            "name" => a.name.cmp(&b.name),
            "private" => b.is_private().cmp(&a.is_private()),
            "type" => a.is_v6().cmp(&b.is_v6()),
            _ => return Err(format!("there is no order by {key:?}")),
        };
        Ok(if key.trim().starts_with('-') { order.reverse() } else { order })
    };
    // By insertion, since addresses of two families have no order, and a library's sort needs one.
    for end in 1..all.len() {
        for at in (1..=end).rev() {
            let mut orders = keys.split(',').map(|key| by(key, &all[at], &all[at - 1]));
            if orders.find(|order| *order != Ok(Ordering::Equal)).transpose()?
                != Some(Ordering::Less)
            {
                break;
            }
            all.swap(at, at - 1);
        }
    }
    Ok(all)
}

/// Takes each flag with whether an address has it. It needs all of the interface's, or one of its own.
fn has_flags<'a>(flags: impl Iterator<Item = (&'a str, bool)>) -> bool {
    const OF_INTERFACE: [&str; 6] =
        ["up", "down", "broadcast", "loopback", "multicast", "point-to-point"];
    let (shared, own): (Vec<_>, Vec<_>) = flags.partition(|(flag, _)| OF_INTERFACE.contains(flag));
    !shared.is_empty() && shared.iter().all(|(_, has)| *has) || own.iter().any(|(_, has)| *has)
}

/// The addresses that fit the selector. A `|` separates alternatives.
fn matching(call: &Call<'_>) -> Result<Vec<Address>, String> {
    let selector = call.text(0)?.to_lowercase();
    let wanted = call.text(1)?;
    let fits = |one: &Address, part: &str| {
        let fits = match (selector.as_str(), part.to_lowercase().as_str()) {
            ("flag" | "flags", flag) => one.has_flag(flag),
            ("network", _) => parse_net(part).map(|net| net.contains(&one.net)),
            ("rfc" | "rfcs", _) => ranges::of_rfc(part).map(|all| ranges::hold(all, one.net)),
            ("size", _) => part.parse().ok().map(|size: u8| size == one.net.prefix_len()),
            ("port", _) => Some(part == "0"),
            ("type", kind @ ("ip" | "ipv4" | "ipv6" | "unix")) => {
                Some(kind == "ip" || kind == if one.is_v6() { "ipv6" } else { "ipv4" })
            }
            _ => None,
        };
        fits.ok_or_else(|| format!("there is no {selector} {part:?}"))
    };
    let mut found = Vec::new();
    for one in given(call)? {
        let parts =
            || wanted.split('|').map(|part| fits(&one, part)).collect::<Result<Vec<_>, _>>();
        let rank = match selector.as_str() {
            "address" => pattern::compile(wanted)?.is_match(&one.text()).then_some(0),
            "name" => pattern::compile(wanted)?.is_match(&one.name).then_some(0),
            "flag" | "flags" => has_flags(wanted.split('|').zip(parts()?)).then_some(0),
            "rfc" | "rfcs" => parts()?.iter().position(|fits| *fits),
            _ => parts()?.contains(&true).then_some(0),
        };
        found.extend(rank.map(|rank| (rank, one)));
    }
    found.sort_by_key(|(rank, _)| *rank);
    Ok(found.into_iter().map(|(_, one)| one).collect())
}
