//! The addresses of this machine's interfaces, as the kernel tells them.

use std::ffi::CStr;
use std::io;
use std::net::IpAddr;

use ipnet::IpNet;

use super::address::Address;

const FLAGS: [(libc::c_int, &str); 6] = [
    (libc::IFF_UP, "up"),
    (libc::IFF_BROADCAST, "broadcast"),
    (libc::IFF_LOOPBACK, "loopback"),
    (libc::IFF_POINTOPOINT, "pointtopoint"),
    (libc::IFF_MULTICAST, "multicast"),
    (libc::IFF_RUNNING, "running"),
];

/// In the order of their interfaces.
pub(super) fn all() -> Result<Vec<Address>, String> {
    let mut first = std::ptr::null_mut();
    // SAFETY: `first` is a valid place for the list's head.
    if unsafe { libc::getifaddrs(&raw mut first) } != 0 {
        return Err(format!("cannot list the interfaces: {}", io::Error::last_os_error()));
    }
    let mut all = Vec::new();
    let mut next = first;
    // SAFETY: each pointer is null or to an entry of the list, which is not yet freed.
    while let Some(entry) = unsafe { next.as_ref() } {
        // SAFETY: the entry is as `getifaddrs` has made it.
        all.extend(unsafe { read(entry) });
        next = entry.ifa_next;
    }
    // SAFETY: it is the list's head, and nothing refers into the list any more.
    unsafe { libc::freeifaddrs(first) };
    all.sort_by_key(|address| address.index);
    Ok(all)
}

/// # Safety
///
/// `entry` must be from `getifaddrs`, and not freed.
unsafe fn read(entry: &libc::ifaddrs) -> Option<Address> {
    // SAFETY: the name is a C string, and each address is null or of the type that its family tells.
    let (label, ip, mask) =
        unsafe { (CStr::from_ptr(entry.ifa_name), ip(entry.ifa_addr)?, ip(entry.ifa_netmask)?) };
    // An address with a label such as `eth0:1` belongs to `eth0`.
    let name = label.to_string_lossy().split(':').next()?.to_owned();
    let flags = FLAGS.iter().filter(|(bit, _)| entry.ifa_flags & bit.unsigned_abs() != 0);
    let told = |file| std::fs::read_to_string(format!("/sys/class/net/{name}/{file}"));
    let hardware = told("address").unwrap_or_default().trim().to_owned();
    Some(Address {
        net: IpNet::with_netmask(ip, mask).ok()?,
        // SAFETY: `label` is a C string.
        index: unsafe { libc::if_nametoindex(label.as_ptr()) },
        mtu: told("mtu").ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0),
        hardware: Some(hardware)
            .filter(|text| text.contains(|it| !"0:".contains(it)))
            .unwrap_or_default(),
        flags: Vec::from_iter(flags.map(|(_, name)| *name)).join("|"),
        name,
    })
}

/// # Safety
///
/// `address` must be null, or point to a socket address of the type that its family tells.
unsafe fn ip(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the caller has promised it.
    unsafe {
        match address.as_ref()?.sa_family.into() {
            libc::AF_INET => {
                let address = address.cast::<libc::sockaddr_in>().read_unaligned();
                Some(address.sin_addr.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 => {
                Some(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}

/// The name of the one with the best default route for IPv4.
pub(super) fn default() -> Option<String> {
    let routes = std::fs::read_to_string("/proc/net/route").ok()?;
    let defaults =
        routes.lines().filter_map(|line| match line.split('\t').collect::<Vec<_>>()[..] {
            [name, "00000000", _, _, _, _, metric, "00000000", ..] => {
                Some((metric.parse::<u32>().ok()?, name))
            }
            _ => None,
        });
    defaults.min().map(|(_, name)| name.to_owned())
}
