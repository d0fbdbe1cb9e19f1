//! The `--help` of one command, as clap prints it.

use std::cell::RefCell;
use std::collections::HashMap;

use regex::Regex;

use super::{Facts, lost};

#[derive(Default)]
pub struct Help {
    /// With their aliases.
    pub subcommands: Vec<String>,
    pub arguments: Vec<Argument>,
    /// The flags that must be given.
    required: Vec<String>,
}

pub struct Argument {
    /// A long flag, or a position such as `#1`.
    pub name: String,
    pub variable: Option<String>,
    pub takes_value: bool,
    pub possible_values: Vec<String>,
    /// Its other spellings, its default, and how often it and its value may be given.
    traits: Vec<String>,
}

impl Help {
    pub fn parse(text: &str) -> Self {
        let mut help = Self::default();
        for (heading, entry) in entries(text) {
            let (head, rest) = entry.split_once("  ").unwrap_or((&entry, ""));
            let rest = rest.split_whitespace().collect::<Vec<_>>().join(" ");
            if heading == "Commands:" {
                help.subcommands.push(head.to_owned());
                help.subcommands.extend(list(&rest, "alias(?:es)?"));
            } else if head.starts_with(['-', '<', '[']) {
                let argument = Argument::parse(head, &rest, help.arguments.len() + 1);
                (help.required).extend(head.starts_with('<').then(|| argument.name.clone()));
                help.arguments.push(argument);
            }
        }
        let usage = captures(r"Usage:(.*(?:\n +\S.*)*)", text).concat();
        help.required.extend(captures(r"\s(--[\w-]+)", &usage));
        help
    }

    /// What a command line that the release accepts may now run into.
    #[track_caller]
    pub fn breaks(&self, current: &Self) -> Vec<String> {
        let added = (current.required.iter()).filter(|name| !self.required.contains(name));
        let added = added.map(|name| format!("{name} is now required"));
        let lost = lost(&self.facts(), &current.facts());
        lost.into_iter().chain(added).collect()
    }

    pub fn facts(&self) -> Facts {
        let mut facts = Facts::new();
        for argument in &self.arguments {
            let variable = argument.variable.iter().map(|it| format!("reads {it}"));
            let values = (argument.possible_values.iter()).map(|it| format!("may be {it}"));
            let traits = variable.chain(values).chain(argument.traits.clone());
            facts.extend(traits.map(|it| format!("{} {it}", argument.name)));
        }
        facts
    }
}

impl Argument {
    /// `head` is like `-o, --output <FORMAT>`.
    fn parse(head: &str, text: &str, position: usize) -> Self {
        let mut spellings = captures(r"(?:^| )(--?[\w-]+)", head);
        let name = spellings.pop().unwrap_or_else(|| format!("#{position}"));
        spellings.extend(list(text, "(?:short )?alias(?:es)?"));
        let takes_value = head.contains(['<', '[']);

        let mut traits: Vec<_> = spellings.iter().map(|it| format!("is also {it}")).collect();
        let facts = [
            (takes_value, "takes a value"),
            (!takes_value || head.contains("[<"), "needs no value"),
            (head.ends_with("..."), "repeats"),
        ];
        traits.extend(facts.iter().filter(|it| it.0).map(|it| it.1.to_owned()));
        // A default before the variable is prose, such as "the host name".
        let notes = text.split_once("[env: ").map_or(text, |(_, notes)| notes);
        let default = captures(r"\[default: (.*?)\](?: \[|$)", notes);
        traits.extend(default.iter().map(|it| format!("defaults to {it}")));

        let mut possible_values = list(text, "possible values");
        if let Some((_, described)) = text.split_once("Possible values:") {
            possible_values.extend(captures(r" - ([\w-]+)", described));
        }
        Self {
            name,
            variable: captures(r"\[env: (\w+)=", text).pop(),
            takes_value,
            possible_values,
            traits,
        }
    }
}

/// Each entry with its section's heading. Two spaces follow the entry's name.
fn entries(text: &str) -> Vec<(&str, String)> {
    let (mut heading, mut entries) = ("", Vec::<(_, String)>::new());
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let words = line.trim();
        match line.len() - line.trim_start().len() {
            0 => heading = line,
            _ if !heading.ends_with(':') => {}
            2 | 6 => entries.push((heading, words.to_owned())),
            _ => entries.last_mut().unwrap().1 += &format!("  {words}"),
        }
    }
    entries
}

/// The items of a note such as `[possible values: text, json]`.
fn list(text: &str, label: &str) -> Vec<String> {
    let notes = captures(&format!(r"\[{label}: (.*?)\]"), text);
    let items = notes.iter().flat_map(|note| note.split(", "));
    items.map(str::to_owned).collect()
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    // Compiling a pattern takes milliseconds in a debug build, and there are thousands of calls.
    thread_local! {
        static COMPILED: RefCell<HashMap<String, Regex>> = RefCell::default();
    }
    COMPILED.with_borrow_mut(|compiled| {
        let regex = compiled.entry(pattern.to_owned());
        let regex = regex.or_insert_with(|| Regex::new(pattern).unwrap());
        let found = regex.captures_iter(text);
        found.map(|groups| groups[1].to_owned()).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELP: &str = "Does things

Usage: tool run [OPTIONS] --from <IP> <PATH>...

Commands:
  list  Lists [aliases: ls]

Arguments:
  <PATH>...  Files

Options:
      --from <IP>        The source [default: the host] [env: FROM=]
  -o, --output <FORMAT>  The format [env: OUTPUT=] [default: text] [aliases: --format] [possible
                         values: text, json]
      --egress [<BOOL>]
          Leaves

      --mode <MODE>
          The hook

          Possible values:
          - xdp: Fast
          - tc:  Complete

          [env: MODE=]
          [default: xdp]
";

    fn breaks(from: &str, to: &str) -> Vec<String> {
        assert!(HELP.contains(from));
        Help::parse(HELP).breaks(&Help::parse(&HELP.replace(from, to)))
    }

    #[test]
    fn whatever_a_script_relies_on_is_compared() {
        assert_eq!(Help::parse(HELP).subcommands, ["list", "ls"]);
        for (from, to, expected) in [
            ("--egress", "--leave", "no longer: --egress needs no value"),
            ("[<BOOL>]", "<BOOL>", "no longer: --egress needs no value"),
            ("-o,", "   ", "no longer: --output is also -o"),
            ("--format", "--as", "no longer: --output is also --format"),
            ("MODE=", "HOOK=", "no longer: --mode reads MODE"),
            ("t: xdp", "t: tc", "no longer: --mode defaults to xdp"),
            ("t: text", "t: json", "no longer: --output defaults to text"),
            ("- tc:", "- tcx:", "no longer: --mode may be tc"),
            (", json", "", "no longer: --output may be json"),
            ("<PATH>...", "<PATH>", "no longer: #1 repeats"),
            ("[OPTIONS]", "--mode <MODE>", "--mode is now required"),
        ] {
            assert_eq!(breaks(from, to)[0], expected);
        }
    }

    #[test]
    fn prose_and_additions_are_not() {
        assert_eq!(breaks("the host", "this host"), [""; 0]);
        assert_eq!(breaks("Options:", "Options:\n      --new  New"), [""; 0]);
        assert_eq!(breaks("--from <IP> <PATH>", "<PATH>"), [""; 0]);
    }
}
