//! Links the program at a fixed address.
//!
//! Each task's supervisor is this program again. At a random address every one of them would hold
//! its own 700 KB of relocated tables. Libraries, heap and stack stay randomised.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_static = var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|all| all.contains("crt-static"));
    if var("CARGO_CFG_TARGET_ENV").is_ok_and(|env| env == "gnu") && !is_static {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
