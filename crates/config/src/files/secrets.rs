//! Secrets in files. The edge reads them and nothing else, and the agent keeps nothing of them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::content::{Content, Secret};
use super::finding::{Finding, Place};
use super::reader;
use crate::yaml::{self, Growth, Node, Scalars};
use smartnat_api::field::Field;
use smartnat_api::meta::Key;
use smartnat_api::secret::{self, SecretData, SecretName};

/// The most values that aliases may repeat inside one Secret.
const MAX_REPEATS: usize = 50_000;

/// Fails only if the text is not YAML. What is wrong with other objects is the agent's to report.
pub fn parse(path: &Path, text: &str) -> Result<Content, Finding> {
    let file: Arc<str> = path.display().to_string().into();
    let mut content = Content::default();
    yaml::documents(text, Growth::Transient, |document| {
        reader::for_each_secret(document, &mut |it| content.secrets.extend(read(&file, it)));
        Ok(())
    })
    .map_err(|error| Finding::from_yaml(file, error))?;
    Ok(content)
}

/// An exact copy is allowed: it exists while a Secret is moved between files.
pub fn merge<'a>(
    secrets: impl Iterator<Item = &'a Secret>,
) -> HashMap<SecretName, Result<Arc<SecretData>, String>> {
    let mut merged = HashMap::new();
    for Secret { name, place, data } in secrets {
        let (first, result) = merged.entry(name).or_insert((place, data.clone()));
        if result.is_ok() && result != data {
            *result = Err(format!(
                "{place}: already defined differently at {first}; remove or rename one"
            ));
        }
    }
    (merged.into_iter())
        .map(|(name, (_, data))| (name.clone(), data))
        .collect()
}

/// The text with empty lines in place of its Secrets. `None` if they have no lines of their own.
pub fn blank<'a>(text: &'a str, content: &Content) -> Option<Cow<'a, str>> {
    if content.has_listed_secret {
        return None;
    }
    if content.secret_lines.is_empty() {
        return Some(text.into());
    }
    // YAML also ends a line at a lone carriage return.
    if text.lines().any(|line| line.contains('\r')) {
        return None;
    }
    let mut ranges = content.secret_lines.iter().peekable();
    let lines = text.split_inclusive('\n').zip(1..).map(|(line, number)| {
        while ranges.next_if(|it| it.end <= number).is_some() {}
        match ranges.peek().is_some_and(|it| it.contains(&number)) {
            true if line.starts_with("---") => "---\n",
            true => "\n",
            false => line,
        }
    });
    Some(lines.collect::<String>().into())
}

/// `None` for a Secret without a valid name, which nothing can refer to.
fn read(file: &Arc<str>, node: &Node) -> Option<Secret> {
    if node.repeats_more_than(MAX_REPEATS) {
        return None;
    }
    let mut repeated = Vec::new();
    let written = node.to_json(Scalars::Text, &mut repeated);
    let root = Field::from_file(&written, None, None);
    let key = Key::read(&root).filter(|_| root.take_errors().is_empty())?;
    let place = |line| Place {
        file: file.clone(),
        line,
    };
    let data = match repeated.first() {
        Some(error) => Err(format!(
            "{}: this field is given twice; keep one of them",
            place(node.line_of(&error.path))
        )),
        None => secret::read(&written).map_err(|error| format!("{}: {error}", place(node.line))),
    };
    Some(Secret {
        name: SecretName {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
        },
        place: place(node.line),
        data: data.map(Arc::new),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATH: &str = "a.yaml";
    const NAMESPACE: &str = "apiVersion: v1\nkind: Namespace\nmetadata: {name: shop}\n";

    fn secret(rest: &str) -> String {
        format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: login}}\n{rest}\n")
    }

    fn outcome(text: &str) -> Option<Result<Arc<SecretData>, String>> {
        let content = parse(PATH.as_ref(), text).ok()?;
        merge(content.secrets.iter()).into_values().next()
    }

    #[test]
    fn every_way_to_write_a_secret_gives_the_same_bytes() {
        let item = "{metadata: {name: login}, stringData: {key: hunter2}}";
        for text in [
            secret("data: {key: aHVudGVyMg==}"),
            secret("data:\n  key: |\n    aHVu\n    dGVyMg==").replace('\n', "\r\n"),
            secret("data: {key: b2xk}\nstringData: {key: hunter2}"),
            vec![secret("stringData: {key: hunter2}"); 2].join("---\n"),
            format!("{{apiVersion: v1, kind: SecretList, items: [{item}]}}"),
        ] {
            let data = outcome(&text).unwrap().unwrap();
            assert_eq!(*data, [("key".into(), "hunter2".into())].into(), "{text}");
        }
    }

    #[test]
    fn an_error_names_the_cause_and_no_value() {
        let twice = ["hunter2", "hunter3"].map(|it| secret(&format!("stringData: {{key: {it}}}")));
        for (text, expected) in [
            (secret("data: {key: hunter2}"), "is not base64"),
            (secret("data: hunter2"), "is not a map"),
            (secret("stringData: {key: [hunter2]}"), "is not text"),
            (secret("hunter2:"), "unknown field"),
            (secret("data: {hunter2, hunter2}"), "given twice"),
            (
                twice.join("---\n"),
                "already defined differently at a.yaml:1",
            ),
        ] {
            let error = outcome(&text).unwrap().unwrap_err();
            assert!(
                error.contains(expected) && !error.contains("hunter"),
                "{error}"
            );
        }
    }

    #[test]
    fn a_copy_keeps_the_other_objects_on_their_lines_and_no_secret() {
        let flow = "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {k: hunter2}}";
        let pieces = [
            format!("---\n{NAMESPACE}"),
            "--- {apiVersion: v1, kind: Namespace, metadata: {name: b}}\n".into(),
            format!(
                "---\n# A note.\n{}",
                secret("stringData:\n  key: |\n    ---\n    hunter2")
            ),
            format!("--- {flow}\n"),
            "---\n".into(),
        ];
        let places = |content: &Content| -> Vec<_> {
            (content.documents.iter().map(|it| it.place.clone())).collect()
        };
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let text: String = (0..6)
                .map(|_| &*pieces[rng.usize(..pieces.len())])
                .collect();
            let text = text.replace('\n', ["\n", "\r\n"][rng.usize(..2)]);
            let content = reader::parse(PATH.as_ref(), &text).unwrap();
            let copy = blank(&text, &content).unwrap();
            assert!(
                !format!("{copy} {content:?}").contains("hunter"),
                "seed {seed}"
            );
            let again = reader::parse(PATH.as_ref(), &copy).unwrap();
            assert_eq!(places(&again), places(&content), "seed {seed}");

            let mut damaged = text.into_bytes();
            damaged.remove(rng.usize(..damaged.len()));
            if let Some(Err(error)) = outcome(&String::from_utf8_lossy(&damaged)) {
                assert!(!error.contains("hunter"), "seed {seed}: {error}");
            }
        }
        let listed = format!("{{apiVersion: v1, kind: List, items: [{flow}]}}");
        assert_eq!(
            blank(&listed, &reader::parse(PATH.as_ref(), &listed).unwrap()),
            None
        );
    }
}
