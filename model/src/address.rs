//! What kind of network an address is in.

use std::net::IpAddr;

/// Whether `address` is one for networks that the internet does not reach.
pub fn is_private(address: IpAddr) -> bool {
    match address {
        // The second is 100.64.0.0/10, which carriers and overlay networks use.
        IpAddr::V4(address) => address.is_private() || address.to_bits() >> 22 == 0x191,
        IpAddr::V6(address) => address.is_unique_local(),
    }
}
