//! Artifacts from a web server on loopback, whose files the system's own tools have made.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use drover_alloc_runner::{ArtifactLimits, Artifacts};
use drover_model::ClientStatus;
use drover_model::job::Artifact;

use crate::machine::*;

/// Runs `prepare` in the server's folder, and then a task with the artifact. Gives its output, or else its events.
async fn fetch(prepare: &str, source: &str, script: &str) -> Result<String, String> {
    let (machine, listener) = (Machine::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let root = machine.0.path().to_owned();
    let mut artifact = Artifact::default();
    assert!(
        Command::new("sh")
            .args(["-ec", prepare])
            .current_dir(&root)
            .output()
            .unwrap()
            .status
            .success(),
        "{prepare}"
    );
    artifact.source = source.replace("SITE", &format!("http://{}", listener.local_addr().unwrap()));
    artifact.destination = "local/got".into();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let head: Vec<String> = BufReader::new(&socket)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let body = std::fs::read(root.join(&head[0].split([' ', '?']).nth(1).unwrap()[1..]));
            let _may_be_gone = write!(
                socket,
                "HTTP/1.0 {} -\r\nConnection: close\r\n\r\n",
                if body.is_ok() { 200 } else { 404 }
            )
            .and_then(|()| socket.write_all(&body.unwrap_or_default()));
        }
    });
    let mut limits = ArtifactLimits::default();
    limits.files = 100;
    limits.unpacked_bytes = 1 << 20;
    let job = batch(&format!("cd local/got; {script}"))
        .task(|task| task.artifacts = vec![artifact.clone()]);
    let runner = machine
        .builder()
        .task_hook(move || Artifacts::new(limits))
        .build()
        .unwrap()
        .run(job.alloc(ID));
    let report = soon(runner.wait()).await;
    assert!(!machine.0.path().join("escaped").exists());
    if report.status == ClientStatus::Complete {
        Ok(stdout(&runner).await)
    } else {
        Err(story(&report))
    }
}

const TREE: &str = "mkdir -p app/bin; echo 'echo hi' > app/bin/run; chmod +x app/bin/run; ln -s bin/run app/link; ln app/bin/run app/twin";

#[tokio::test]
async fn archives_are_unpacked_with_their_modes_and_links() {
    let packed = format!("{TREE}; tar -czf a.tgz app; gzip -k app/twin -f");
    for (source, script) in [
        ("SITE/a.tgz", "app/link && app/twin"),
        ("SITE/a.tgz//app/", "./link; bin/run"),
        ("SITE/app/twin.gz", "sh twin; sh twin"),
        ("SITE/a.tgz?archive=false", "tar -xf a.tgz; app/link; app/link"),
    ] {
        assert_eq!(fetch(&packed, source, script).await.as_deref(), Ok("hi\nhi\n"), "{source}");
    }
}

#[tokio::test]
async fn a_repository_is_cloned_at_its_ref() {
    let commit = "git add .; git -c user.name=t -c user.email=t@example.com commit -qm next";
    let prepare = format!(
        "mkdir r; cd r; git init -q; echo one > f; {commit}; git tag v1; echo two > f; {commit}; git update-server-info"
    );
    assert_eq!(fetch(&prepare, "git::SITE/r/.git?ref=v1", "cat f").await.as_deref(), Ok("one\n"));
}

#[tokio::test]
async fn a_checksum_may_come_from_a_file() {
    let source = "SITE/f?checksum=file:SITE/sums";
    assert_eq!(
        fetch("echo one > f; sha256sum f > sums", source, "cat f").await.as_deref(),
        Ok("one\n")
    );
    assert!(
        fetch("echo one > f; sha256sum f > sums; echo two > f", source, "cat f")
            .await
            .unwrap_err()
            .contains("its checksum is")
    );
}

#[tokio::test]
async fn what_escapes_or_is_too_much_fails_the_task_with_the_cause() {
    for (prepare, source, cause) in [
        (
            "touch f; tar -cPf a.tar --transform 's,^f,../../../../../escaped,' f",
            "SITE/a.tar",
            "escapes",
        ),
        ("ln -s $PWD out; tar -cf a.tar out", "SITE/a.tar", "escapes"),
        ("mkdir d; ln -s .. d/up; ln -s d/up/.. out; tar -cf a.tar d out", "SITE/a.tar", "escapes"),
        (
            "mkdir d; cd d; touch $(seq 101); tar -cf ../a.tar .",
            "SITE/a.tar",
            "more than 100 files",
        ),
        ("head -c 2M /dev/zero | gzip > a.gz", "SITE/a.gz", "more than 1048576 bytes"),
        (
            "touch f; tar -czf a.tgz --format=gnu $(yes -- --transform=s,.*,\\&\\&, | head -23) f",
            "SITE/a.tgz",
            "header is larger than",
        ),
        ("true", "SITE/absent?key=hidden", "/absent: the server answered 404"),
        ("true", "git::file:///nonexistent", "only HTTP, HTTPS and git"),
    ] {
        let events = fetch(prepare, source, "true").await.unwrap_err();
        assert!(events.contains(cause) && !events.contains("hidden"), "{events}");
    }
}

#[tokio::test]
async fn nothing_arrives_that_runs_as_its_owner_or_is_a_pipe() {
    let prepare =
        "mkdir -p d/e; touch d/f; chmod 6755 d/f; chmod 2775 d/e; mkfifo d/p; tar -cf a.tar -C d .";
    let listing = fetch(prepare, "SITE/a.tar", "stat -c '%n %a %u' *").await.unwrap();
    let agent = rustix::process::geteuid().as_raw();
    assert_eq!(listing, format!("e 775 {agent}\nf 755 {agent}\n"));
}

#[tokio::test]
async fn no_error_shows_a_password_or_a_query() {
    for source in [
        "git::SITE/absent.git?token=hidden",
        "git::http://hidden:hidden@127.0.0.1:1/absent.git",
        "http://ann:hidden/hidden@127.0.0.1:1/f",
        "http://ann:hidden@hidden@127.0.0.1:1/f#hidden",
        "SITE/f?checksum=SITE/sums?key=hidden",
    ] {
        let events = fetch("true", source, "true").await.unwrap_err();
        assert!(events.contains("cannot fetch") && !events.contains("hidden"), "{events}");
    }
}

#[tokio::test]
async fn a_submodule_cannot_be_a_repository_of_the_node() {
    let git = "git -c user.name=t -c user.email=t@example.com -c protocol.file.allow=always";
    let prepare = format!(
        "git init -q own; {git} -C own commit -qm a --allow-empty; git init -q r; cd r; \
         {git} submodule -q add $PWD/../own; {git} commit -qm a; git update-server-info"
    );
    let events = fetch(&prepare, "git::SITE/r/.git", "true").await.unwrap_err();
    assert!(events.contains("git submodule"), "{events}");
}

#[tokio::test]
async fn a_pattern_after_two_slashes_stands_for_the_one_folder_that_it_matches() {
    let one = format!("{TREE}; mv app 'app 4.2'; tar -czf a.tgz 'app 4.2'");
    for (subfolder, listing) in [
        ("*", "bin\nlink\ntwin\n"),
        ("app*/", "bin\nlink\ntwin\n"),
        ("app 4.2", "bin\nlink\ntwin\n"),
        ("*[0-9]/b*", "run\n"),
    ] {
        let got = fetch(&one, &format!("SITE/a.tgz//{subfolder}"), "ls").await;
        assert_eq!(got.as_deref(), Ok(listing), "{subfolder}");
    }
    let two = format!("{TREE}; touch README; tar -czf a.tgz app README");
    for (subfolder, cause) in [("*", "matches 2: README, app"), ("x*", "nothing in it matches x*")]
    {
        let story = fetch(&two, &format!("SITE/a.tgz//{subfolder}"), "ls").await.unwrap_err();
        assert!(story.contains(cause), "{story}");
    }
}
