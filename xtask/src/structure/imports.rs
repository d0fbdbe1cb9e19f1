//! Finds the paths that a file names. It works on tokens, so it sees inside macro calls too.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

pub struct Import {
    /// As written, such as `["super", "plan", "Plan"]`.
    pub path: Vec<String>,
    /// The name that a `use` gives it. `None` for a path in an expression or a type.
    pub name: Option<String>,
}

/// Leaves out the items under `#[cfg(test)]`.
pub fn find(tokens: TokenStream) -> Vec<Import> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let mut rest = &tokens[..];
    let mut imports = Vec::new();
    while let Some((token, after)) = rest.split_first() {
        rest = match token {
            TokenTree::Group(group) if group.to_string().replace(' ', "") == "[cfg(test)]" => {
                let end = after.iter().position(ends_item);
                end.map_or(&[], |end| &after[end + 1..])
            }
            TokenTree::Group(group) => {
                imports.extend(find(group.stream()));
                after
            }
            TokenTree::Ident(word) if word == "use" => read_tree(after, &[], true, &mut imports),
            TokenTree::Ident(_) if after_colons(after).is_some() => {
                read_tree(rest, &[], false, &mut imports)
            }
            _ => after,
        };
    }
    imports
}

/// Reads `a::b`, `a::b as c` or `a::{b, c}`, and returns the tokens after it.
fn read_tree<'a>(
    tokens: &'a [TokenTree],
    prefix: &[String],
    is_use: bool,
    imports: &mut Vec<Import>,
) -> &'a [TokenTree] {
    let mut path = prefix.to_vec();
    let mut rest = tokens;
    match tokens {
        [TokenTree::Group(group), after @ ..] if is_use => {
            let inner: Vec<_> = group.stream().into_iter().collect();
            for branch in inner
                .split(|it| is_punct(it, ','))
                .filter(|it| !it.is_empty())
            {
                read_tree(branch, prefix, is_use, imports);
            }
            return after;
        }
        [TokenTree::Ident(word), after @ ..] => {
            if word != "self" || path.is_empty() {
                path.push(word.to_string());
            }
            match after_colons(after) {
                Some(after) => return read_tree(after, &path, is_use, imports),
                None => rest = after,
            }
        }
        _ => {}
    }
    let name = match rest {
        [TokenTree::Ident(word), alias, ..] if word == "as" => Some(alias.to_string()),
        _ => path.last().cloned(),
    };
    let name = name.filter(|_| is_use);
    imports.push(Import { path, name });
    rest
}

fn after_colons(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    let ([first, second], rest) = tokens.split_first_chunk()?;
    (is_punct(first, ':') && is_punct(second, ':')).then_some(rest)
}

fn ends_item(token: &TokenTree) -> bool {
    is_punct(token, ';')
        || matches!(token, TokenTree::Group(it) if it.delimiter() == Delimiter::Brace)
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(it) if it.as_char() == wanted)
}
