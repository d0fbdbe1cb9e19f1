//! A binary with the tree that it was built from: a release's, or the one under test.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use smartnat_tests::{Run, binary, smartnat_at};

pub struct Build {
    pub binary: PathBuf,
    tree: PathBuf,
}

/// Calls `test` with each release and the current build.
pub fn each_release(test: impl Fn(&Build, &Build)) {
    let folders = env::var_os("SMARTNAT_RELEASES");
    let folders = folders.expect("SMARTNAT_RELEASES is not set; run `cargo xtask test compat`");
    let current = Build {
        binary: binary(),
        tree: Path::new(env!("CARGO_MANIFEST_DIR")).join(".."),
    };
    for folder in env::split_paths(&folders) {
        println!("against the release in {}", folder.display());
        let release = Build {
            binary: folder.join("smartnat"),
            tree: folder.join("tree"),
        };
        let mut cmp = Command::new("cmp");
        cmp.args([&release.binary, &current.binary]);
        let differ = cmp.outcome().status.code() == Some(1);
        assert!(
            differ,
            "the release is missing, or is the binary under test"
        );
        test(&release, &current);
    }
}

impl Build {
    /// The binary outside any namespace, with arguments that are split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = smartnat_at(&self.binary);
        command.args(line.split_whitespace());
        command
    }

    /// The objects of a command that prints a Kubernetes `List`.
    #[track_caller]
    pub fn items(&self, line: &str) -> Vec<Value> {
        let list = self.command(line).args(["-o", "json"]).run();
        let mut list: Value = serde_json::from_str(&list).unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    pub fn version(&self) -> String {
        let line = self.command("--version").run();
        line.trim().strip_prefix("smartnat ").unwrap().to_owned()
    }

    pub fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        self.tree.join(file)
    }

    #[track_caller]
    pub fn read(&self, file: impl AsRef<Path>) -> String {
        let path = self.path(file);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Every file under a folder, relative to the tree.
    #[track_caller]
    pub fn files(&self, folder: &str) -> Vec<String> {
        let mut find = Command::new("find");
        find.current_dir(&self.tree).args([folder, "-type", "f"]);
        let mut files: Vec<_> = find.run().lines().map(str::to_owned).collect();
        assert!(!files.is_empty(), "{folder} has no files");
        files.sort();
        files
    }

    /// The words in backticks in the first column of a page's tables.
    #[track_caller]
    pub fn documented(&self, page: &str) -> Vec<String> {
        let text = self.read(page);
        let cells = (text.lines()).filter_map(|row| row.strip_prefix("| ")?.split(" |").next());
        let words = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
        words.map(str::to_owned).collect()
    }
}
