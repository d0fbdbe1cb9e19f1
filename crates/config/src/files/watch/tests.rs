use std::fs;

use super::*;

/// Makes the edit, and waits for its events.
fn is_addition(edit: impl FnOnce(&Path)) -> bool {
    let path = tempfile::tempdir().unwrap();
    fs::write(path.path().join("old.yaml"), "").unwrap();
    let mut folder = Folder::new(path.path(), None, Duration::ZERO);
    folder.reload();
    edit(path.path());
    // Events come in order, so those of the edit are there once this one is.
    add_by_rename(path.path(), "last.yaml");
    let deadline = Instant::now() + Duration::from_secs(20);
    while !folder.notifications.was_renamed_to("last.yaml".as_ref()) {
        assert!(Instant::now() < deadline, "inotify reports no rename");
        folder.notifications.wait(SETTLE);
        folder.notifications.clear();
    }
    let listing = folder.scan().unwrap();
    folder.has_only_additions(&listing)
}

fn add_by_rename(folder: &Path, name: &str) {
    fs::write(folder.join(".draft"), "# whole").unwrap();
    fs::rename(folder.join(".draft"), folder.join(name)).unwrap();
}

#[test]
fn only_new_files_that_were_renamed_into_place_settle_sooner() {
    let write = |folder: &Path, name| fs::write(folder.join(name), "# a part").unwrap();
    assert!(is_addition(|it| add_by_rename(it, "new.yaml")));
    assert!(!is_addition(|it| write(it, "new.yaml")));
    assert!(!is_addition(|it| add_by_rename(it, "old.yaml")));
    assert!(!is_addition(
        |it| fs::remove_file(it.join("old.yaml")).unwrap()
    ));
    assert!(!is_addition(|it| {
        add_by_rename(it, "new.yaml");
        write(it, "new.yaml");
    }));
}

#[test]
fn scans_are_paced_after_a_burst_and_not_after_a_rest() {
    let mut folder = Folder::new("unused".as_ref(), None, Duration::ZERO);
    let mut now = Instant::now();
    for _ in 0..2 {
        for scan in 0..SCAN_BURST + 3 {
            let pause = folder.pause_before_scan(now);
            assert_eq!(pause, SETTLE * u32::from(scan >= SCAN_BURST));
            now += pause;
        }
        now += SHORTEST_POLL;
    }
}
