//! Kubernetes's label selectors: `a=b`, `a!=b`, `a in (b,c)`, `a notin (b)`, `a` and `!a`.

use std::collections::BTreeMap;

#[derive(Debug, PartialEq, Eq)]
struct Requirement {
    key: String,
    /// None asks only that the label be there.
    values: Option<Vec<String>>,
    negated: bool,
}

/// A label selector, as for `kubectl -l`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<Requirement>);

fn is_plain(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
}

fn requirement(text: &str) -> Option<Requirement> {
    let (key, values, negated) =
        if let Some((head, list)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
            let (key, operator) = head.trim().rsplit_once(' ')?;
            let negated =
                [("in", false), ("notin", true)].into_iter().find(|(name, _)| *name == operator)?.1;
            (key, Some(list.split(',').collect()), negated)
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, Some(vec![value]), true)
        } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
            (key, Some(vec![value]), false)
        } else {
            (text.strip_prefix('!').unwrap_or(text), None, text.starts_with('!'))
        };
    let key = key.trim().to_owned();
    let values: Option<Vec<String>> = values
        .map(|values: Vec<&str>| values.iter().map(|value| value.trim().to_owned()).collect());
    let valid =
        !key.is_empty() && is_plain(&key) && values.iter().flatten().all(|value| is_plain(value));
    valid.then_some(Requirement { key, values, negated })
}

impl Selector {
    /// Reads a selector, or says what is wrong with it.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_list = false;
        let parts = text.split(move |c| {
            in_list = (in_list || c == '(') && c != ')';
            c == ',' && !in_list
        });
        let parse = |part: &str| {
            requirement(part.trim())
                .ok_or_else(|| format!("cannot make sense of \"{part:.80}\" in the label selector"))
        };
        parts.map(parse).collect::<Result<_, _>>().map(Self)
    }

    /// Whether it picks what has these labels.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|Requirement { key, values, negated }| {
            let found = labels
                .get(key)
                .is_some_and(|value| values.as_ref().is_none_or(|values| values.contains(value)));
            found != *negated
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_selects_as_in_kubernetes() {
        let labels = [("app", "web"), ("x.io/tier", "1")]
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into();
        let matches = |text| Selector::parse(text).unwrap().matches(&labels);
        for text in [
            "",
            "app=web",
            "app == web, x.io/tier",
            "env!=prod",
            "app in (db, web),!env",
            "env notin (a)",
        ] {
            assert!(matches(text), "{text}");
        }
        for text in
            ["app=db", "app!=web", "app=web,env", "!app", "app notin (db,web)", "env in (a)"]
        {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["=web", "a=b,,c", "a in b", "a on (b)", "a in (b", "a=b=c", "a>1"] {
            assert!(Selector::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn fuzz_selectors() {
        let labels = BTreeMap::from([("app".to_owned(), "web".to_owned())]);
        ration_fuzz::text(
            &["app=web,tier!=db,!old", "app in (web, db),env notin (a),x==y"],
            |text| {
                let Ok(selector) = Selector::parse(text) else { return };
                if let Ok(narrower) = Selector::parse(&format!("{text},app")) {
                    assert_eq!(selector.matches(&labels), narrower.matches(&labels));
                }
            },
        );
    }
}
