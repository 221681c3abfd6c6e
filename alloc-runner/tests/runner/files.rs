use drover_alloc_runner::{AllocRunner, FileError, LogStart, Stream};

use crate::machine::*;

async fn read(runner: &AllocRunner, start: LogStart) -> String {
    let mut reader = runner.logs("main", Stream::Stdout, start, false).await.unwrap();
    let mut bytes = Vec::new();
    while let Some(chunk) = reader.next().await.unwrap() {
        bytes.extend(chunk.data);
    }
    String::from_utf8(bytes).unwrap()
}

#[tokio::test]
async fn logs_are_rotated_and_read_as_one() {
    let machine = Machine::new();
    let runner = machine.run(batch("seq 1000001 1560000").task(|task| {
        task.logs.max_files = 2;
        task.logs.max_file_size_mb = 1;
    }));
    soon(runner.wait()).await;

    let files = runner.files().list("alloc/logs").await.unwrap();
    let names: Vec<_> = files.iter().map(|file| file.name.as_str()).collect();
    assert_eq!(names, ["main.stderr.0", "main.stdout.3", "main.stdout.4"]);
    assert!(files.iter().all(|file| file.size <= 1 << 20));
    let kept = read(&runner, LogStart::FromStart(0)).await;
    let numbers: Vec<u32> = kept.lines().map(|line| line.parse().unwrap()).collect();
    assert!(numbers.iter().copied().eq(numbers[0]..=1_560_000));
    assert_eq!(read(&runner, LogStart::FromEnd(16)).await, "1559999\n1560000\n");
    assert_eq!(read(&runner, LogStart::FromStart(1_100_000)).await, kept[1_100_000..]);
}

#[tokio::test]
async fn a_follower_gets_every_line_across_rotations() {
    let machine = Machine::new();
    let runner = machine.run(batch("seq 400000").task(|task| task.logs.max_file_size_mb = 1));
    let text = stdout(&runner).await;
    assert!(text.lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=400_000));
}

#[tokio::test]
async fn disabled_logs_are_not_written() {
    let machine = Machine::new();
    let runner = machine.run(batch("echo lost").task(|task| task.logs.disabled = true));
    soon(runner.wait()).await;
    assert_eq!(runner.files().list("alloc/logs").await.unwrap(), []);
}

#[tokio::test]
async fn no_path_leads_outside_the_allocation_or_into_secrets() {
    let machine = Machine::new();
    std::fs::write(machine.0.path().join("outside"), "private").unwrap();
    let runner = machine.run(service(
        "echo hello > local/open; echo x > secrets/key; mkfifo local/pipe; \
         ln -s ../secrets/key local/key; ln -s ../../../../outside local/out; echo up; exec sleep 60",
    ));
    output(&runner, Stream::Stdout, 1).await;
    let files = runner.files();
    let read = async |path| files.read(path, 1, 3).await;

    assert_eq!(read("/main/local/open").await.unwrap(), b"ell");
    for path in ["../../outside", "main/local/out"] {
        assert!(matches!(read(path).await, Err(FileError::Escapes(_))), "{path}");
    }
    for path in ["main/secrets/key", "main/local/../secrets/key", "main/local/key"] {
        assert!(matches!(read(path).await, Err(FileError::Secret(_))), "{path}");
    }
    assert!(matches!(read("main/local/pipe").await, Err(FileError::NotAFile(_))));
    assert!(read("main/local/none").await.unwrap_err().is_not_found());
    runner.destroy().await.unwrap();
}

#[test]
fn logs_rotate_between_lines_however_the_output_is_cut_up() {
    use drover_alloc_runner::supervisor::{LogFiles, RotatingLog};
    for (line, piece, is_whole) in
        [(100, 4096, true), (100, 7, true), (60_000, 4096, true), (300_000, 65_536, false)]
    {
        let dir = tempfile::tempdir().unwrap();
        let mut files = LogFiles::default();
        files.dir = dir.path().into();
        files.task = "main".into();
        files.max_files = 99;
        files.max_file_bytes = 200_000;
        let text = format!("{}\n", "x".repeat(line - 1)).repeat(600_000 / line);
        let mut log = RotatingLog::open(&files, "stdout").unwrap();
        text.as_bytes().chunks(piece).for_each(|piece| log.write(piece).unwrap());

        let read = |n| std::fs::read_to_string(dir.path().join(format!("main.stdout.{n}"))).ok();
        let parts = Vec::from_iter((0..).map_while(read));
        assert!(parts.concat() == text && parts.iter().all(|part| part.len() <= 200_000));
        assert_eq!(parts.iter().all(|part| part.ends_with('\n')), is_whole, "{line}, {piece}");
    }
}
