use fastrand::Rng;

use super::*;
use crate::nginx::rules::Rules;

fn parse(text: &str) -> Result<Snippet, String> {
    let mut snippet = Snippet::default();
    snippet.extend(text).map(|()| snippet)
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

#[test]
fn boilerplate_changes_nothing() {
    let text = "proxy_http_version 1.1; # for WebSocket; deny all;\r\n\
                proxy_set_header Upgrade $http_upgrade;\r\n\
                proxy_set_header Connection \"Upgrade\";proxy_set_header Host $host;\n\
                proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for ;";
    assert_eq!(parse(text), Ok(Snippet::default()));
}

#[test]
fn what_is_not_translated_is_refused_with_its_cause() {
    for (text, cause) in [
        (
            "add_header A b; deny all;",
            "\"deny all\" is not a plain header line",
        ),
        ("if ($host = 'a') { return 403; }", "has a block"),
        ("add_header A b", "semicolon"),
        ("add_header A \"b;", "not closed"),
        ("add_header A \"b\"c;", "after a closing quote"),
        ("add_header A b sometimes;", "not a plain header line"),
        ("add_header A $upstream_addr;", "\"$upstream_addr\""),
        (
            "add_header A \"${secrets.get('a', 'b')}\";",
            "not a variable",
        ),
        ("add_header A \"${http_a') + ('}\";", "not a variable"),
        ("more_set_headers -s 404 'A: b';", "has an option"),
        ("more_clear_headers 'X-Hidden-*';", "one header"),
        ("proxy_set_header Content-Length 0;", "the edge sets itself"),
        ("proxy_set_header Host $http_x_host;", "plain host"),
        ("return 101;", "from 200 to 599"),
        ("return 301 'https://a\\r\\nSet-Cookie: b';", "not a URL"),
        (&"add_header A b;".repeat(101), "300 words"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn words_survive_any_quoting_and_layout() {
    let mut rng = Rng::with_seed(1);
    let pieces = [
        "a", "é", " ", ";", "#", "{", "}", "\"", "'", "\\", "\n", "$",
    ];
    let gaps = [" ", "\t", "\r\n", "  # a \"comment; {\n"];
    for _ in 0..2000 {
        let (mut text, mut expected) = (String::new(), Vec::new());
        for _ in 0..rng.usize(..4) {
            let mut words = Vec::new();
            for _ in 0..rng.usize(1..4) {
                let word: String = (0..rng.usize(..6))
                    .map(|_| pick(&mut rng, &pieces))
                    .collect();
                let quote = pick(&mut rng, &["\"", "'"]);
                let escaped = word
                    .replace('\\', "\\\\")
                    .replace(quote, &format!("\\{quote}"));
                match word.chars().all(char::is_alphabetic) && !word.is_empty() {
                    true => text += &word,
                    false => text += &format!("{quote}{escaped}{quote}"),
                }
                text += pick(&mut rng, &gaps);
                words.push(word);
            }
            text.push(';');
            expected.push(words);
        }
        assert_eq!(lexer::directives(&text), Ok(expected), "{text:?}");
    }
}

#[test]
fn any_text_is_refused_or_gives_a_valid_policy_and_hides_no_later_line() {
    let mut rng = Rng::with_seed(2);
    let starts = [
        "add_header A ",
        "more_set_headers 'A: ",
        "add_header A \"",
        "return 302 /",
        "",
    ];
    let pieces = [
        "b", "é", " ", ";", "#", "{", "}", "\"", "'", "\\", "\\n", "\r\n", "\0", "$", "$host",
        "${uri}",
    ];
    let mut accepted = 0;
    for _ in 0..3000 {
        let mut text = pick(&mut rng, &starts).to_owned();
        text.extend((0..rng.usize(..5)).map(|_| pick(&mut rng, &pieces)));
        text += pick(&mut rng, &[";", "';", "\";"]);
        let Ok(snippet) = parse(&text) else {
            continue;
        };
        accepted += 1;
        let mut rules = Rules::default();
        snippet.headers.translate_response(&mut rules);
        rules.on_request([], snippet.reply.map(|it| it.action(&snippet.headers)));
        assert_eq!(rules.check("a snippet", "shop").err(), None, "{text:?}");
        assert!(parse(&format!("{text}\ndeny all;")).is_err(), "{text:?}");
    }
    assert!(accepted > 150, "{accepted}");
}
