//! Reads `cases.txt`, whose first lines describe its format.

const CASES: &str = include_str!("cases.txt");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Valid,
    Invalid,
    Warned,
    Controller,
}

pub struct Case {
    /// Its line in `cases.txt`.
    pub line: usize,
    pub kind: &'static str,
    pub verdict: Verdict,
    /// The field that the reader names. Empty for a valid case.
    pub path: &'static str,
    /// The whole object.
    pub yaml: String,
    /// The line of `yaml` that holds the case's field.
    pub field_line: usize,
}

/// In the order of the file.
pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    let (mut kind, mut name, mut base) = ("", "", Vec::new());
    for (text, line) in CASES.lines().zip(1..) {
        let Some((word, rest)) = text.split_once(' ').filter(|_| !text.starts_with('#')) else {
            continue;
        };
        let (field, comment) = rest.split_once(" # ").unwrap_or((rest, ""));
        let (path, reason) = comment.split_once(": ").unwrap_or((comment, ""));
        let verdict = match word {
            "kind" => {
                (kind, name) = rest.split_once(' ').unwrap();
                base.clear();
                continue;
            }
            "base" => {
                base.push(field.trim());
                continue;
            }
            "valid" => Verdict::Valid,
            "invalid" => Verdict::Invalid,
            "warned" => Verdict::Warned,
            "controller" => Verdict::Controller,
            _ => panic!("cases.txt:{line}: {word} is not a verdict"),
        };
        assert_eq!(
            path.is_empty(),
            verdict == Verdict::Valid,
            "cases.txt:{line}: the path"
        );
        assert_eq!(
            reason.is_empty(),
            verdict != Verdict::Controller,
            "cases.txt:{line}: the reason"
        );
        let yaml = object(kind, name, &base, field.trim());
        let field_line = yaml
            .lines()
            .position(|it| it.trim() == field.trim())
            .unwrap()
            + 1;
        cases.push(Case {
            line,
            kind,
            verdict,
            path,
            yaml,
            field_line,
        });
    }
    cases
}

fn object(kind: &str, name: &str, base: &[&str], field: &str) -> String {
    let key = |field: &str| field.split(':').next().unwrap().to_owned();
    let mut spec: Vec<_> = base.iter().filter(|it| key(it) != key(field)).collect();
    let metadata = if key(field) == "metadata" {
        field.to_owned()
    } else {
        spec.push(&field);
        format!("metadata: {{name: {name}}}")
    };
    let spec: String = spec.iter().map(|field| format!("  {field}\n")).collect();
    format!(
        "apiVersion: smartnat.aureacentral.com/v1alpha1\nkind: {kind}\n{metadata}\nspec:\n{spec}"
    )
}
