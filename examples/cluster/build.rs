//! Tells the linker how to lay the program out so that it needs little memory.

use std::env::var;
use std::error::Error;
use std::path::Path;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=hot-code.txt");
    println!("cargo::rerun-if-env-changed=DROVER_LINK_MAP");
    if var("CARGO_CFG_TARGET_ENV")? != "gnu" {
        return Ok(());
    }
    if var("PROFILE")? == "release" {
        let out = var("OUT_DIR")?;
        let script = format!("{out}/hot-code.ld");
        std::fs::write(&script, linker_script(&std::fs::read_to_string("hot-code.txt")?))?;
        // `scripts/order-code` asks for a map, and must tell functions apart that would be folded into one.
        let folding =
            var("DROVER_LINK_MAP").map_or("-Wl,--icf=all".into(), |map| format!("-Wl,-Map={map}"));
        for argument in [format!("-T{script}"), folding] {
            if linker_takes(&argument, Path::new(&out))? {
                println!("cargo::rustc-link-arg-bins={argument}");
            }
        }
    }
    Ok(())
}

/// Puts the functions that every agent runs side by side. The kernel maps code 64 KB at a time, so
/// scattered among the rest they would bring most of the program into memory.
fn linker_script(hot_code: &str) -> String {
    let (mut exact, mut alike) = (String::new(), String::new());
    for (package, lines) in hot_code.split("\n[").filter_map(|part| part.split_once("]\n")) {
        let (mut with_hash, mut without) = (String::new(), String::new());
        for line in lines.lines().filter(|line| !line.starts_with('#')) {
            let (symbol, hashes) = line.split_once(' ').unwrap_or((line, ""));
            with_hash.extend(hashes.split(' ').map(|hash| format!(".text.{symbol}{hash}*\n")));
            // Another compiler gives other hashes. The name still finds the function, with its namesakes.
            without += &format!(".text.{symbol}*\n");
        }
        exact += &format!("*.{package}.*({with_hash})\n");
        alike += &format!("*.{package}.*({without})\n");
    }
    format!("SECTIONS {{ .text.hot : {{\n{exact}{alike}}} }} INSERT BEFORE .text;\n")
}

/// Linkers differ in what they understand, so this links an empty program to find out.
fn linker_takes(argument: &str, out: &Path) -> Result<bool, Box<dyn Error>> {
    std::fs::write(out.join("empty.rs"), "fn main() {}")?;
    let mut rustc = Command::new(var("RUSTC")?);
    rustc.arg(out.join("empty.rs")).arg("--out-dir").arg(out).args(["--target", &var("TARGET")?]);
    rustc.args(var("CARGO_ENCODED_RUSTFLAGS")?.split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    Ok(rustc.arg(format!("-Clink-arg={argument}")).output()?.status.success())
}
