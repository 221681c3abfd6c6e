//! What the `java` driver adds to `exec`: finding the runtime, and its command line.

use std::path::PathBuf;

use super::Settings;
use super::raw_exec::Program;

fn runtime() -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .find_map(|dir| dir.join("java").canonicalize().ok())
}

/// From the runtime's `release` file, since starting a JVM to ask would hold up the node.
pub(super) fn attributes() -> Result<Vec<(&'static str, String)>, String> {
    let runtime = runtime().ok_or("there is no `java` in the agent's PATH")?;
    let release = runtime
        .ancestors()
        .take(4)
        .find_map(|dir| std::fs::read_to_string(dir.join("release")).ok())
        .unwrap_or_default();
    let field = |key: &str| {
        release
            .lines()
            .find_map(|line| line.strip_prefix(key))
            .map(|value| value.trim_matches('"').to_owned())
    };
    Ok([("version", "JAVA_VERSION="), ("runtime", "JAVA_RUNTIME_VERSION="), ("vm", "IMPLEMENTOR=")]
        .into_iter()
        .filter_map(|(name, key)| Some((name, field(key)?)))
        .collect())
}

pub(super) fn program(settings: &mut Settings<'_>) -> Program {
    let mut program = Program::called(
        runtime().map_or("java".into(), |path| path.display().to_string()),
        settings,
    );
    let mut words = settings.texts("jvm_options").unwrap_or_default();
    let jar = settings.text("jar_path");
    let class = settings.text("class");
    if jar.is_none() && class.is_none() {
        settings.refuse("jar_path", "or `class` must be set");
    }
    words.extend(settings.text("class_path").into_iter().flat_map(|path| ["-cp".into(), path]));
    words.extend(jar.into_iter().flat_map(|jar| ["-jar".into(), jar]).chain(class));
    program.args.splice(..0, words);
    program
}
