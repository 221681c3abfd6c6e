//! The manual: its links lead somewhere, its commands exist, and its tutorial runs.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::harness::{Agent, program, said};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<(PathBuf, String)> {
    let within = |folder: &str| {
        fs::read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().path())
    };
    let crates = ["", "cluster", "examples"].into_iter().flat_map(within);
    let paths = within("").chain(within("docs")).chain(crates.map(|it| it.join("README.md")));
    paths
        .filter(|path| path.extension().is_some_and(|kind| kind == "md") && path.exists())
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// What `-h` prints, by a command's words, each with a space before it.
static HELP: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let (mut all, mut pending) = (BTreeMap::new(), vec![String::new()]);
    while let Some(words) = pending.pop() {
        let help = said(&program().args(words.split_whitespace()).arg("-h").output().unwrap());
        let inner = rows(&help, "Commands:").into_iter().filter(|(name, _)| name != "help");
        pending.extend(inner.map(|(name, _)| format!("{words} {name}")));
        all.insert(words, help);
    }
    all
});

/// The names and the meanings under one heading of a help.
fn rows(help: &str, heading: &str) -> Vec<(String, String)> {
    let mut rows: Vec<(String, String)> = Vec::new();
    let lines = help.lines().skip_while(|line| *line != heading).skip(1);
    for line in lines.take_while(|line| !line.is_empty()) {
        let (name, meaning) = line.trim().split_once("  ").unwrap_or((line.trim(), ""));
        match rows.last_mut().filter(|_| line.starts_with("        ")) {
            Some((_, begun)) => *begun += line.trim(),
            None => rows.push((name.to_owned(), meaning.trim().to_owned())),
        }
    }
    rows
}

fn flags(help: &str, heading: &str) -> String {
    let rows = rows(help, heading).into_iter().filter(|(name, _)| !name.starts_with("-h,"));
    rows.fold(String::new(), |mut table, (name, meaning)| {
        let name = name.replace("--", "-").replace(['<', '>'], "");
        let meaning = meaning.replace(" [possible values: true, false]", "");
        writeln!(table, "| `{name}` | {} |", meaning.replace('|', "\\|")).unwrap();
        table
    })
}

#[test]
fn the_reference_of_commands_is_their_help() {
    const MARK: &str = "<!-- From here on, this page is written from the commands' own help. -->\n";
    const HEAD: &str = "| Argument | Meaning |\n| --- | --- |\n";
    let path = root().join("docs/commands.md");
    let page = fs::read_to_string(&path).unwrap();
    let mut wanted = format!("{}{MARK}", page.split_once(MARK).unwrap().0);
    write!(wanted, "\n## Which agent\n\n{HEAD}{}", flags(&HELP[""], "The agent to talk to:"))
        .unwrap();
    for (words, help) in HELP.iter().filter(|(words, _)| !words.is_empty()) {
        let purpose = help.lines().next().unwrap();
        let example = help.split_once("Example:\n  ").map(|(_, line)| line.trim());
        // A shortcut has the example of the command that it stands for, or none.
        let is_top = words.matches(' ').count() == 1;
        let level = if is_top { "##" } else { "###" };
        if is_top || example.is_some() {
            write!(wanted, "\n{level}{words}\n\n{purpose}").unwrap();
            writeln!(wanted, "{}.", example.map_or(String::new(), |line| format!(": `{line}`")))
                .unwrap();
        }
        let table = flags(help, "Arguments:") + &flags(help, "Options:");
        if !table.is_empty() {
            write!(wanted, "\n{HEAD}{table}").unwrap();
        }
    }
    if std::env::var_os("DROVER_UPDATE").is_some() {
        return fs::write(path, wanted).unwrap();
    }
    assert!(page == wanted, "docs/commands.md is out of date; run this test with DROVER_UPDATE=1");
}

#[test]
fn every_command_and_flag_that_a_page_shows_exists() {
    let (mut wrong, mut count) = (Vec::new(), 0);
    for (path, page) in pages() {
        let inline = page.split('`').filter(|code| !code.contains('\n'));
        let shown = inline.chain(page.lines().map(|line| line.trim_start_matches("$ ")));
        for line in shown.filter_map(|code| code.strip_prefix("cluster ")) {
            let line = format!(" {} ", line.split(" #").next().unwrap());
            let (_, help) =
                HELP.iter().rfind(|(words, _)| line.starts_with(&format!("{words} "))).unwrap();
            let flags =
                line.split(' ').filter_map(|word| word.trim_matches(['[', ']']).strip_prefix('-'));
            let mut names = flags.map(|flag| flag.split('=').next().unwrap());
            let is_whole = !help.contains("\nCommands:") || line.contains(" COMMAND");
            if !is_whole || !names.all(|name| help.contains(&format!("-{name}"))) {
                wrong.push(format!("{}:{line}", path.display()));
            }
            count += 1;
        }
    }
    assert!(wrong.is_empty() && count > 100, "{count} {wrong:#?}");
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        words
            .replace(' ', "-")
            .replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "")
    };
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains(':')) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = |text: String| {
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            if !target.exists()
                || !heading.is_empty() && !fs::read_to_string(target).is_ok_and(has_heading)
            {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// Writes the files that a page names and runs its commands. Returns how many shown lines they printed.
fn follow(agent: &Agent, page: &str) -> usize {
    let page = fs::read_to_string(root().join(page)).unwrap();
    let folder = Path::new(program().get_program()).parent().unwrap().display().to_string();
    let (mut output, mut count) = (String::new(), 0);
    for (kind, block) in page.split("```").skip(1).step_by(2).map(|it| it.split_once('\n').unwrap())
    {
        if kind == "hcl" && block.starts_with("# ") {
            fs::write(agent.path(&block.lines().next().unwrap()[2..]), block).unwrap();
        }
        for line in block.lines().filter(|_| kind == "console") {
            if let Some(command) = line.strip_prefix("$ ") {
                let mut shell = Command::new("/bin/sh");
                shell.args(["-c", command]).current_dir(agent.dir()).env_clear();
                shell.env("PATH", format!("{folder}:/usr/bin:/bin"));
                output = said(
                    &shell.env("NOMAD_ADDR", format!("http://{}", agent.http)).output().unwrap(),
                );
                continue;
            }
            let is_it = |printed: &str| {
                line.split('…')
                    .try_fold(printed, |rest, part| Some(rest.split_once(part)?.1))
                    .is_some()
            };
            assert!(output.lines().any(is_it), "no {line:?} in:\n{output}");
            count += 1;
        }
    }
    count
}

#[test]
fn the_tutorial_prints_what_it_shows() {
    let agent = Agent::alone();
    assert!(follow(&agent, "docs/getting-started.md") > 10);
    agent.wait_allocs("web", 0, "running");
}

#[test]
fn the_page_on_batch_work_prints_what_it_shows() {
    assert!(follow(&Agent::alone(), "docs/batch.md") > 5);
}
