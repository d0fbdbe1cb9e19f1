//! Finds the name of a map or a program in a string outside the registry.

use proc_macro2::{TokenStream, TokenTree};

use super::source::SourceFile;

const REGISTRY: &str = "smartnat-common/src/maps";
const PREFIX: &str = "sn_";

pub fn find(file: &SourceFile) -> Vec<String> {
    if file.path.starts_with(REGISTRY) {
        return Vec::new();
    }
    let message = |name| format!("{} spells {name}; take the name from {REGISTRY}", file.path);
    names(file.tokens.clone())
        .into_iter()
        .map(message)
        .collect()
}

fn names(tokens: TokenStream) -> Vec<String> {
    let in_token = |token| match token {
        // A doc comment is an attribute with a string.
        TokenTree::Group(group) if !group.stream().to_string().starts_with("doc =") => {
            names(group.stream())
        }
        TokenTree::Literal(literal) => (literal.to_string())
            .split(|it: char| !it.is_alphanumeric() && it != '_')
            .filter(|word| word.strip_prefix(PREFIX).is_some_and(|it| !it.is_empty()))
            .map(String::from)
            .collect(),
        _ => Vec::new(),
    };
    tokens.into_iter().flat_map(in_token).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_in_a_string_and_not_in_a_comment() {
        let name = format!("{PREFIX}flows4");
        let found = |text: String| names(text.parse().unwrap());
        assert_eq!(
            found(format!("fn f() {{ open(\"maps/{name}\"); }}")),
            [&*name]
        );
        assert_eq!(
            found(format!("/// {name}\nfn f() {{}} // \"{name}\"")),
            [""; 0]
        );
    }
}
