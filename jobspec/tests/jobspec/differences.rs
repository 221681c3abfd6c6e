//! How two versions of a job differ.

use drover_jobspec::{Change, Diff, Parser, diff};

use crate::SHOP;

/// The changes that putting `new` for `old` in the sample makes, as lines.
fn changes(old: &str, new: &str) -> Vec<String> {
    fn walk(diff: &Diff, path: &str, lines: &mut Vec<String>) {
        lines.extend(diff.annotations.iter().map(|note| format!("{path} {note}")));
        lines.extend(
            diff.fields
                .iter()
                .filter(|it| it.change != Change::None)
                .map(|it| format!("{path}/{}: {} => {}", it.name, it.old, it.new)),
        );
        diff.objects
            .iter()
            .chain(&diff.task_groups)
            .chain(&diff.tasks)
            .for_each(|inner| walk(inner, &format!("{path}/{}", inner.name), lines));
    }
    let [before, after] = [SHOP, &SHOP.replacen(old, new, 1)]
        .map(|file| Parser::new().check("j.hcl", file).unwrap().1.job);
    let (found, mut lines) = (diff(Some(&before), &after), Vec::new());
    walk(&found, "", &mut lines);
    assert_eq!(found.change == Change::None, lines.is_empty());
    lines
}

#[test]
fn only_what_changed_is_listed_with_its_effect() {
    assert_eq!(changes("# A typical", "# Any"), [""; 0]);
    assert_eq!(changes("default = 3", "default = 4"), ["/web/Count: 3 => 4"]);
    assert_eq!(changes("\"/health\"", "\"/up\""), ["/web/Service/Check/Path: /health => /up"]);
    assert_eq!(
        changes("\"dc2\"", "\"dc3\""),
        ["/Datacenters/Datacenters:  => dc3", "/Datacenters/Datacenters: dc2 => "]
    );
    assert_eq!(
        changes("\"info\"", "\"debug\""),
        ["/web/server forces create/destroy update", "/web/server/Env[LOG_LEVEL]: info => debug"]
    );
    assert_eq!(
        changes("\"news\"", "\"ads\""),
        [
            "/mailer/send forces create/destroy update",
            "/mailer/send/Config/args[1]: -queue=news => -queue=ads"
        ]
    );
    assert_eq!(
        changes("kill_timeout = \"20s\"", "kill_timeout = \"1s\""),
        [
            "/mailer/send forces in-place update",
            "/mailer/send/KillTimeout: 20000000000 => 1000000000"
        ]
    );
}
