//! Finds modules of one crate that import each other.
//!
//! The nodes of the graph are the files and folders inside one folder, and a folder imports whatever
//! its files do. A module may use the items that its parent defines.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::imports;
use super::source::SourceFile;

type Module = Vec<String>;
/// From a module to the siblings that it imports, each with one file that does.
type Graph<'a> = BTreeMap<Module, BTreeMap<Module, &'a str>>;

/// Deeper than any chain of re-exports, and an end to one that is circular.
const MAX_REEXPORTS: usize = 8;

struct Crate {
    modules: BTreeSet<Module>,
    /// From a name that a `use` has bound, under its module's path, to what it stands for.
    aliases: BTreeMap<Vec<String>, Vec<String>>,
}

/// One message for each cycle.
pub fn cycles(files: &[SourceFile]) -> Vec<String> {
    let graph = graph(files);
    let mut reported = BTreeSet::new();
    let mut problems = Vec::new();
    for start in graph.keys() {
        let Some(cycle) = shortest_cycle(&graph, start).filter(|_| !reported.contains(start))
        else {
            continue;
        };
        let steps: Vec<_> = (cycle.windows(2))
            .map(|it| format!("{} imports {}", graph[it[0]][it[1]], it[1].join("::")))
            .collect();
        problems.push(format!(
            "{}; move what they share to a module of its own",
            steps.join(", and ")
        ));
        reported.extend(cycle);
    }
    problems
}

fn graph(files: &[SourceFile]) -> Graph<'_> {
    let mut this = Crate {
        modules: files.iter().map(|it| it.module.clone()).collect(),
        aliases: BTreeMap::new(),
    };
    let mut uses = Vec::new();
    for file in files
        .iter()
        .filter(|it| !it.module.iter().any(|part| part == "tests"))
    {
        for import in imports::find(file.tokens.clone()) {
            let path = absolute(&file.module, &import.path);
            if let Some(name) = import.name {
                (this.aliases).insert([&file.module[..], &[name]].concat(), path.clone());
            }
            uses.push((file, path));
        }
    }
    let mut graph = Graph::new();
    for (file, path) in uses {
        let (from, to) = (&file.module, this.module_of(path));
        let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        if let Some((from, to)) = from.get(..=shared).zip(to.get(..=shared)) {
            let edges = graph.entry(from.to_vec()).or_default();
            edges.entry(to.to_vec()).or_insert(&file.path);
        }
    }
    graph
}

impl Crate {
    /// The module that defines an item, through any re-exports.
    fn module_of(&self, mut path: Vec<String>) -> Module {
        let depth = |path: &[String]| {
            (1..=path.len())
                .take_while(|end| self.modules.contains(&path[..*end]))
                .count()
        };
        for _ in 0..MAX_REEXPORTS {
            let Some((item, rest)) = path.split_at_checked(depth(&path) + 1) else {
                break;
            };
            let Some(target) = self.aliases.get(item) else {
                break;
            };
            path = [target, rest].concat();
        }
        path[..depth(&path)].to_vec()
    }
}

/// A path into another crate becomes an item of `module` itself, which makes no edge.
fn absolute(module: &[String], path: &[String]) -> Vec<String> {
    let mut absolute = module.to_vec();
    for part in path {
        match part.as_str() {
            "crate" => absolute.clear(),
            "super" => drop(absolute.pop()),
            "self" => {}
            _ => absolute.push(part.clone()),
        }
    }
    absolute
}

/// Breadth-first. The result starts and ends with `start`.
fn shortest_cycle<'a>(graph: &'a Graph, start: &'a Module) -> Option<Vec<&'a Module>> {
    let mut seen = BTreeSet::new();
    let mut paths = VecDeque::from([vec![start]]);
    while let Some(path) = paths.pop_front() {
        for next in graph
            .get(*path.last()?)
            .into_iter()
            .flat_map(BTreeMap::keys)
        {
            let longer = [&path[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                paths.push_back(longer);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(files: &[(&str, &str)]) -> usize {
        let parse = |(path, text): &(&str, &str)| {
            SourceFile::parse("src".as_ref(), path.as_ref(), text).unwrap()
        };
        cycles(&files.iter().map(parse).collect::<Vec<_>>()).len()
    }

    #[test]
    fn a_cycle_is_found_however_the_import_is_written() {
        let root = (
            "lib.rs",
            "pub use self::a::{Thing as Renamed}; use b::Other;",
        );
        let back = ("a/inner.rs", "use crate::b::Other;");
        for import in [
            "use crate::a::Thing;",
            "use crate::{a::{self, inner}, c};",
            "use super::Renamed;",
            "use crate::a::*;",
            "fn f() { println!(\"{}\", super::a::inner::g::<u8>()); }",
            "#[cfg(test)] mod tests; use crate::a;",
        ] {
            let files = [root, ("a/mod.rs", ""), back, ("b.rs", import)];
            assert_eq!(count(&files), 1, "{import}");
        }
        let ring = [
            ("a.rs", "use crate::b;"),
            ("b.rs", "use crate::c;"),
            ("c.rs", "use crate::a;"),
        ];
        assert_eq!(count(&ring), 1);
    }

    #[test]
    fn parents_tests_and_other_crates_make_no_cycle() {
        for import in [
            "use super::Defined;",
            "use other::a::Thing;",
            "use a::Thing;",
            "/// See [`crate::a`].\nfn f() {}",
            "#[cfg(test)] mod tests { use crate::a::Thing; }",
        ] {
            let files = [
                ("lib.rs", "struct Defined;"),
                ("a.rs", "use crate::b;"),
                ("b.rs", import),
            ];
            assert_eq!(count(&files), 0, "{import}");
        }
    }
}
