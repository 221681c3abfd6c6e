
#[test]
fn a_snapshot_that_is_being_read_or_has_a_second_name_outlasts_its_removal() {
    let (folder, content) = (tempfile::tempdir().unwrap(), vec![7; 9 << 20]);
    let store = FileStore::open(folder.path()).unwrap();
    (1..=3).for_each(|index| store.write_snapshot(index, &mut |out| out.write_all(&content)).unwrap());
    let (mut reader, snapshots, backup) = (store.read_snapshot(1).unwrap(), folder.path().join("snapshots"), folder.path().join("backup"));
    fs::hard_link(snapshots.join(format!("{:020}.snapshot", 2)), &backup).unwrap();
    store.remove_snapshots_before(4).unwrap();
    assert_eq!(snapshots.read_dir().unwrap().count(), 0);
    assert_eq!(io::copy(&mut reader, &mut io::sink()).unwrap(), 9 << 20);
    assert!(fs::read(backup).unwrap() == content);
}
