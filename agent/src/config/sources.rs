//! Reading settings from a file and the environment, and finding every mistake in them.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use toml::de::{DeTable, ValueDeserializer};
use toml::{Table, Value};

use super::{Config, EXAMPLE_CONFIG};

const LARGEST_FILE_BYTES: u64 = 64 << 10;

/// How the keys of every account start, and those of the example's.
const ACCOUNTS: &str = "accounts.";
const ANY_ACCOUNT: &str = "accounts.NAME.";

/// Where a setting was given.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Line(usize),
    Variable(String),
    Nowhere,
}

/// Settings by dotted key, and the mistakes among them.
#[derive(Default)]
struct Given {
    values: BTreeMap<String, (Value, Place)>,
    mistakes: Vec<(Place, String)>,
}

/// The example with its optional settings switched on, which makes it the list of all settings.
fn full_example() -> String {
    let is_setting = |line: &&str| line.split(' ').nth(1) == Some("=") || line.starts_with('[');
    let lines = EXAMPLE_CONFIG
        .lines()
        .map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line));
    lines.collect::<Vec<_>>().join("\n")
}

fn build<'a>(values: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Result<Config, String> {
    let mut root = Table::new();
    for (key, value) in values {
        let Some((section, name)) = key.split_once('.') else {
            root.insert(key.clone(), value.clone());
            continue;
        };
        let Value::Table(section) = root.entry(section).or_insert(Table::new().into()) else {
            continue;
        };
        match name.rsplit_once('.').filter(|_| key.starts_with(ACCOUNTS) && !value.is_table()) {
            Some((account, name)) => {
                let account = section.entry(account).or_insert(Table::new().into());
                account
                    .as_table_mut()
                    .map(|account| account.insert(name.to_owned(), value.clone()));
            }
            None => _ = section.entry(name).or_insert(value.clone()),
        }
    }
    root.try_into().map_err(|error: toml::de::Error| error.message().trim().replace('\n', "; "))
}

/// The known key that `key` was most likely meant to be: misspelt, or in the wrong section.
fn likely<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let name = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let (key, alike) = (key.to_lowercase(), strsim::normalized_damerau_levenshtein);
    let score = |known: &str| (alike(&key, known), alike(&name(&key), &name(known)));
    let close =
        known.map(|known| (score(known), known)).filter(|((all, own), _)| all.max(*own) >= 0.6);
    close.max_by(|(a, _), (b, _)| (a.0 + a.1).total_cmp(&(b.0 + b.1))).map(|(_, known)| known)
}

impl Given {
    fn of(text: &str, variable: impl Fn(&str) -> Option<String>) -> Self {
        let (known, mut given) = (Self::of_text(&full_example()), Self::of_text(text));
        given.sift(&known);
        given.add_variables(&known, variable);
        given.sift(&known);
        given
    }

    fn build(&self) -> Result<Config, String> {
        build(self.values.iter().map(|(key, (value, _))| (key, value)))
    }

    fn of_text(text: &str) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let breaks: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        let place = |at: usize| Place::Line(1 + breaks.partition_point(|end| *end < at));
        let (root, errors) = DeTable::parse_recoverable(text);
        let mut given = Self::default();
        for error in errors {
            let place = error.span().map_or(Place::Nowhere, |span| place(span.start));
            if given.mistakes.last().is_none_or(|(last, _)| *last != place) {
                let quoted =
                    if let Place::Line(line) = place { text.lines().nth(line - 1) } else { None };
                let quoted = quoted.unwrap_or_default().trim();
                given.mistakes.push((place, format!("{}: {quoted:.60}", error.message().trim())));
            }
        }
        let mut entries: Vec<_> = root
            .get_ref()
            .iter()
            .map(|(key, value)| (key.to_string(), key.span(), value, 0))
            .collect();
        while let Some((key, span, value, depth)) = entries.pop() {
            let (place, is_account) = (place(span.start), depth == 1 && key.starts_with(ACCOUNTS));
            if let Some(section) = value.get_ref().as_table().filter(|_| depth == 0 || is_account) {
                let inner = section.iter();
                entries.extend(
                    inner.map(|(it, value)| (format!("{key}.{it}"), it.span(), value, depth + 1)),
                );
                given.values.extend(is_account.then(|| (key, (Table::new().into(), place))));
            } else if given.mistakes.iter().all(|(wrong, _)| *wrong != place) {
                match Value::deserialize(ValueDeserializer::from(value.clone())) {
                    Ok(value) => _ = given.values.insert(key, (value, place)),
                    Err(error) => {
                        given.mistakes.push((place, format!("{key}: {}", error.message())))
                    }
                }
            }
        }
        given
    }

    /// Sets aside each setting that is unknown or of the wrong type.
    fn sift(&mut self, known: &Self) {
        self.values.retain(|key, (value, place)| {
            // All accounts have the settings of the example's.
            let within = key.strip_prefix(ACCOUNTS).map(|rest| rest.rsplit_once('.'));
            let general =
                within.flatten().map_or(key.clone(), |(_, it)| format!("{ANY_ACCOUNT}{it}"));
            let mistake =
                if within.is_some() && value.is_table() || known.values.contains_key(&general) {
                    build([(key, &*value)]).err().map(|why| format!("{key}: {why}"))
                } else {
                    let key = format!("{key:.60}");
                    let likely =
                        likely(&format!("{general:.60}"), known.values.keys().map(String::as_str));
                    let hint =
                        likely.map(|known| format!("; did you mean {known}?")).unwrap_or_default();
                    Some(format!("there is no setting {key}{hint}"))
                };
            mistake.map(|mistake| self.mistakes.push((place.clone(), mistake))).is_none()
        });
    }

    /// `node.cores` is `RATION_NODE_CORES`. Text needs no quotes, and a list is separated by commas.
    fn add_variables(&mut self, known: &Self, variable: impl Fn(&str) -> Option<String>) {
        for (key, (example, _)) in known.values.iter().filter(|it| !it.0.starts_with(ACCOUNTS)) {
            let name = format!("RATION_{}", key.replace('.', "_").to_uppercase());
            let Some(text) = variable(&name).filter(|text| !text.is_empty()) else { continue };
            let value = match example {
                Value::String(_) => text.into(),
                Value::Array(_) => text.split(',').map(str::trim).collect::<Vec<_>>().into(),
                _ => text.parse().unwrap_or(Value::String(text)),
            };
            self.values.insert(key.clone(), (value, Place::Variable(name)));
        }
    }
}

/// The settings, or a line for each mistake. Variables win over the text, and `flags` over both.
pub(super) fn combine(
    file: &str,
    text: &str,
    variable: impl Fn(&str) -> Option<String>,
    flags: impl FnOnce(&mut Config),
) -> Result<Config, Vec<String>> {
    let mut given = Given::of(text, variable);
    let mut config = given.build().map_err(|why| vec![why])?;
    flags(&mut config);
    for (key, mistake) in config.mistakes() {
        // An account would seem to lack what has been set aside.
        let is_within = |(_, earlier): &(_, String)| earlier.contains(&format!("{key}."));
        if mistake.starts_with("needs ") && given.mistakes.iter().any(is_within) {
            continue;
        }
        let place = given.values.get(&key).map_or(Place::Nowhere, |(_, place)| place.clone());
        given.mistakes.push((place, format!("{key}: {mistake}")));
    }
    given.mistakes.sort();
    let describe = |(place, mistake): (Place, String)| match place {
        Place::Line(line) => format!("{file}: line {line}: {mistake}"),
        Place::Variable(name) => format!("{name}: {mistake}"),
        Place::Nowhere => mistake,
    };
    let mistakes: Vec<String> = given.mistakes.into_iter().map(describe).collect();
    if mistakes.is_empty() { Ok(config) } else { Err(mistakes) }
}

/// The same with the defaults in place of what cannot be read, and nothing checked.
pub(super) fn salvage(text: &str, variable: impl Fn(&str) -> Option<String>) -> Config {
    Given::of(text, variable).build().unwrap_or_default()
}

pub(super) fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if bytes.len() as u64 > LARGEST_FILE_BYTES {
        return Err(format!("{} is larger than 64 KiB", path.display()));
    }
    String::from_utf8(bytes).map_err(|_| format!("{} is not UTF-8 text", path.display()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn parse(text: &str) -> Result<Config, Vec<String>> {
        combine("f", text, |_| None, |_| ())
    }

    #[test]
    fn the_example_states_the_defaults_however_it_is_saved() {
        let windows = format!("\u{feff}{}", EXAMPLE_CONFIG.replace('\n', "\r\n"));
        for text in [EXAMPLE_CONFIG, &windows, ""] {
            assert_eq!(parse(text), Ok(Config::default()));
        }
        let full = ["\"ration\"", "\"ann\"", "\"bob\"", "\"lab\""]
            .iter()
            .fold(full_example(), |text, name| text.replace(name, "\"root\""));
        assert_eq!(parse(&full).unwrap().allow.bank, Some(Duration::from_secs(600)));
    }

    #[test]
    fn every_mistake_is_reported_with_its_line_and_the_likely_key() {
        let text = "intervall = '1s'\nobserve = 'yes'\novercommit = 2\n[prices]\ngpu = nan\ncpu = 1 2\n\
                    [node]\nreserved_cores = 1e9\n[defaults]\ncpu_floor = -1\npolicy = 'best'\n[alow]\npause = true\nzzz = 1";
        let expected = [
            "line 1: there is no setting intervall; did you mean interval?",
            "line 2: observe: invalid type",
            "line 3: there is no setting overcommit; did you mean node.overcommit?",
            "line 5: prices.gpu: ",
            "line 6: ",
            "line 8: node.reserved_cores: must be",
            "line 10: defaults.cpu_floor: ",
            "line 11: defaults.policy: ",
            "line 13: there is no setting alow.pause; did you mean allow.pause?",
            "line 14: there is no setting alow.zzz",
        ];
        let mistakes = parse(text).unwrap_err();
        assert_eq!(mistakes.len(), expected.len(), "{mistakes:#?}");
        for (mistake, expected) in mistakes.iter().zip(expected) {
            assert!(mistake.starts_with(&format!("f: {expected}")), "{mistake}");
        }
    }

    #[test]
    fn accounts_read_alike_however_they_are_laid_out_and_their_mistakes_have_lines() {
        let plain =
            parse("[accounts.'a.b']\ntokens = 62\nusers = ['root']\ngpu_memory = '4GiB'").unwrap();
        let inline =
            "[accounts]\n'a.b' = { tokens = 62.0, users = ['root'], gpu_memory = '4096 MiB' }";
        assert_eq!(parse(inline), Ok(plain.clone()));
        assert_eq!(plain.budget("a.b"), Some(("62".parse().unwrap(), Duration::from_secs(60))));
        assert_eq!(plain.gpu_memory(Some("a.b")), [Some(4 << 30), None]);

        let numbered =
            parse("[accounts.a]\ntokens = 5\nusers = [7, 'no-such-user']\ngroup = 8").unwrap();
        let user = crate::model::User { uid: 7, name: "seven".into() };
        assert_eq!(
            [numbered.accounts_of(&user, &[]), numbered.accounts_of(&Default::default(), &[8])],
            [["a"], ["a"]]
        );
        assert_eq!(numbered.strangers(), ["accounts.a: there is no user named \"no-such-user\""]);

        let text = "[accounts.a]\ntoken = 5\nusers = ['no-such-user']\n[accounts.b]\n\
                    [accounts.'c d']\ntokens = 0\ngroup = 'root'\ngpu_memory = '4'\n[accounts]\ne = 5";
        let expected = [
            "line 2: there is no setting accounts.a.token; did you mean accounts.NAME.tokens?",
            "line 4: accounts.b: needs tokens",
            "line 4: accounts.b: needs users or a group",
            "line 5: accounts.c d: an account's name must be",
            "line 6: accounts.c d.tokens: a reservation must be",
            "line 8: accounts.c d.gpu_memory: expected a size",
            "line 10: there is no setting accounts.e",
        ];
        let mistakes = parse(text).unwrap_err();
        assert_eq!(mistakes.len(), expected.len(), "{mistakes:#?}");
        for (mistake, expected) in mistakes.iter().zip(expected) {
            assert!(mistake.starts_with(&format!("f: {expected}")), "{mistake}");
        }
    }

    #[test]
    fn flags_beat_variables_which_beat_the_file() {
        let variables = BTreeMap::from([
            ("RATION_SOCKET", "/variable"),
            ("RATION_STATE_DIR", "/variable"),
            ("RATION_NODE_OVERCOMMIT", "1.5"),
            ("RATION_COLLECTOR_URLS", "http://a, http://b"),
        ]);
        let text = "socket = '/file'\nstate_dir = '/file'\nobserve = true";
        let variable = |name: &str| variables.get(name).map(|text| (*text).to_owned());
        let config = combine("f", text, variable, |config| config.socket = "/flag".into()).unwrap();
        assert_eq!([config.socket, config.state_dir], ["/flag", "/variable"].map(Path::new));
        assert_eq!((config.observe, config.node.overcommit), (true, 1.5));
        assert_eq!(config.collector.urls, ["http://a", "http://b"]);

        let wrong = |name: &str| (name == "RATION_NODE_CORES").then(|| "many".to_owned());
        assert!(combine("f", "", wrong, |_| ()).unwrap_err()[0].starts_with("RATION_NODE_CORES: "));
    }

    #[test]
    fn fuzz_settings() {
        ration_fuzz::text(&[&full_example(), "node = {cores = 2}\ninterval = '1s 5ms'"], |text| {
            let mistakes = combine("f", text, |_| None, |_| ()).err();
            assert!(mistakes.is_none_or(|mistakes| !mistakes.is_empty()));
        });
    }

    #[test]
    fn released_variables_are_read() {
        for line in include_str!("../../../tests/golden/d371d57/settings.txt").lines() {
            let (key, value) = line.split_once(" = ").unwrap();
            let name = format!("RATION_{}", key.replace('.', "_").to_uppercase());
            let was_read = std::cell::Cell::new(false);
            let variable = |asked: &str| {
                was_read.set(was_read.get() || asked == name);
                (asked == name).then(|| value.replace(['"', '[', ']'], ""))
            };
            assert_eq!(combine("f", "", variable, |_| ()).ok(), parse(line).ok(), "{name}");
            assert!(was_read.get(), "{name} is gone");
        }
    }
}
