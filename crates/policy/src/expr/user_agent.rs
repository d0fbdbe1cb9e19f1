//! What a `User-Agent` header claims, by the tokens that common clients send.

/// Browsers also send the tokens of those they descend from, so the most specific comes first.
const BROWSERS: [(&str, &str); 11] = [
    ("Edg/", "Edge"),
    ("EdgA/", "Edge"),
    ("EdgiOS/", "Edge"),
    ("OPR/", "Opera"),
    ("SamsungBrowser/", "Samsung Browser"),
    ("Firefox/", "Firefox"),
    ("FxiOS/", "Firefox"),
    ("HeadlessChrome/", "Headless Chrome"),
    ("CriOS/", "Chrome"),
    ("Chrome/", "Chrome"),
    ("Version/", "Safari"),
];

/// The version follows the token.
const SYSTEMS: [(&str, &str); 7] = [
    ("Android", "Android"),
    ("iPhone OS", "iOS"),
    ("iPad; CPU OS", "iOS"),
    ("Windows NT", "Windows"),
    ("Mac OS X", "macOS"),
    ("CrOS", "ChromeOS"),
    ("Linux", "Linux"),
];

#[derive(Default)]
pub struct UserAgent {
    pub name: String,
    pub version: String,
    pub os: &'static str,
    pub os_version: String,
    pub device: &'static str,
    pub url: String,
    pub is_mobile: bool,
    pub is_tablet: bool,
    pub is_desktop: bool,
    pub is_bot: bool,
}

impl UserAgent {
    pub fn parse(header: &str) -> Self {
        let words = || {
            header
                .split([' ', ';', '(', ')', ','])
                .filter(|word| !word.is_empty())
        };
        let is_url = |word: &&str| word.contains("://");
        let url = words().find(is_url);
        let bot = words().filter(|word| !is_url(word)).find(|word| {
            let word = word.to_ascii_lowercase();
            ["bot", "crawler", "spider"]
                .iter()
                .any(|mark| word.contains(mark))
        });
        let browser = BROWSERS.iter().find_map(|(token, name)| {
            Some((*name, words().find_map(|word| word.strip_prefix(token))?))
        });
        fn product(word: &str) -> (&str, &str) {
            word.split_once('/').unwrap_or((word, ""))
        }
        let (name, version) = bot
            .map(product)
            .or(browser)
            .or(words().next().map(product))
            .unwrap_or_default();
        let system = SYSTEMS
            .iter()
            .find_map(|(token, os)| Some((*os, header.split_once(token)?.1)));
        let (os, rest) = system.unwrap_or_default();
        let is_version = |c: &char| c.is_ascii_digit() || matches!(c, '.' | '_');
        let os_version: String = rest.trim_start().chars().take_while(is_version).collect();
        let device = ["iPhone", "iPad"]
            .into_iter()
            .find(|device| header.contains(device));
        let is_tablet = device == Some("iPad") || os == "Android" && !header.contains("Mobile");
        let is_mobile = !is_tablet && matches!(os, "Android" | "iOS");
        Self {
            name: name.to_owned(),
            version: version.to_owned(),
            os,
            os_version: os_version.replace('_', "."),
            device: device.unwrap_or_default(),
            url: url.unwrap_or_default().trim_start_matches('+').to_owned(),
            is_mobile,
            is_tablet,
            is_desktop: !os.is_empty() && !is_mobile && !is_tablet,
            is_bot: bot.is_some() || url.is_some(),
        }
    }
}
