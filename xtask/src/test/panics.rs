//! Picks the start of each failed test's panics from the harness's output.

/// How much of one panic is kept.
const LINES: usize = 8;
const WIDTH: usize = 400;

/// What can follow a panic's message: the backtrace or its hint, or a server's log.
const ENDS: [&str; 3] = ["stack backtrace:", "note: run with", "---- "];

#[derive(Default)]
pub struct Panics {
    /// The failed tests' names, each with the lines kept so far.
    failed: Vec<(String, Vec<String>)>,
    /// The index of the failed test whose output is being read.
    current: Option<usize>,
    lines_left: usize,
}

impl Panics {
    pub fn note_failure(&mut self, test: &str) {
        self.failed.push((test.to_owned(), Vec::new()));
    }

    pub fn read(&mut self, line: &str) {
        let heading = line.strip_prefix("---- ");
        if let Some(test) = heading.and_then(|it| it.strip_suffix(" stdout ----")) {
            self.current = self.failed.iter().position(|(name, _)| name == test);
        }
        if line.starts_with("thread '") && line.contains(" panicked at ") {
            self.lines_left = LINES;
        } else if line.is_empty() || ENDS.iter().any(|end| line.starts_with(end)) {
            self.lines_left = 0;
        }
        if let Some(test) = self.current.filter(|_| self.lines_left > 0) {
            self.lines_left -= 1;
            self.failed[test].1.push(format!("\n    {line:.WIDTH$}"));
        }
    }

    /// For each failed test, its name and then its panics on indented lines.
    pub fn by_test(self) -> impl Iterator<Item = String> {
        (self.failed.into_iter()).map(|(name, lines)| name + &lines.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picked(output: &str) -> Vec<String> {
        let mut panics = Panics::default();
        panics.note_failure("a");
        panics.note_failure("b");
        output.lines().for_each(|line| panics.read(line.trim()));
        panics.by_test().collect()
    }

    #[test]
    fn each_panic_stands_under_its_failed_test() {
        let output = "---- b stdout ----
            thread '<unnamed>' (7) panicked at b.rs:1:1:
            why b
            ---- agent.log ----
            INFO starting
            ---- passed stdout ----
            thread 'passed' (8) panicked at c.rs:1:1:
            on purpose
            ---- a stdout ----
            thread 'a' (9) panicked at a.rs:1:1:
            why a
            note: run with `RUST_BACKTRACE=1`";
        let expected = [
            "a\n    thread 'a' (9) panicked at a.rs:1:1:\n    why a",
            "b\n    thread '<unnamed>' (7) panicked at b.rs:1:1:\n    why b",
        ];
        assert_eq!(picked(output), expected);
    }

    #[test]
    fn a_long_message_is_cut() {
        let start = "thread 'a' (9) panicked at a.rs:1:1:";
        let message = format!("{}\n", "é".repeat(500)).repeat(100);
        let kept = format!("\n    {}", "é".repeat(400)).repeat(7);
        assert_eq!(
            picked(&format!("---- a stdout ----\n{start}\n{message}")),
            [&format!("a\n    {start}{kept}"), "b"]
        );
    }
}
