//! A tenant's say in its pod's terms. A bad or forbidden value is reported, and the default stands.

use std::collections::BTreeMap;

use ration_kube::ANNOTATION_PREFIX;
use ration_policy::{Percent, PolicyKind, Reservation, Terms, parse_time};

use crate::config::{AskedTerms, Config};

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Asked {
    pub(super) terms: Terms,
    pub(super) full_queue: bool,
    pub(super) pause: bool,
    /// Whether it is to borrow while it starts.
    pub(super) until_ready: bool,
    pub(super) complaints: Vec<String>,
}

fn flag(value: &str) -> Result<bool, String> {
    value.parse().map_err(|_| "expected \"true\" or \"false\"".to_owned())
}

fn percent(value: &str) -> Result<Option<Percent>, String> {
    let number = value.strip_suffix('%').unwrap_or(value).trim().parse();
    number
        .map(|number| Some(Percent(number)))
        .map_err(|_| "expected a percentage, such as \"50\" for half a core or GPU".to_owned())
}

#[derive(Clone, Copy, Default)]
struct Wishes {
    terms: AskedTerms,
    full_queue: bool,
    pause: bool,
    until_ready: bool,
}

impl Wishes {
    /// These with one more annotation, if that is well formed.
    fn with(mut self, key: &str, value: &str) -> Result<Self, String> {
        match key {
            "policy" if value.is_empty() => {}
            "policy" => {
                self.terms.policy =
                    Some(value.parse::<PolicyKind>().map_err(|why| why.to_string())?)
            }
            "cpu-floor" => self.terms.cpu[0] = percent(value)?,
            "cpu-ceiling" => self.terms.cpu[1] = percent(value)?,
            "gpu-floor" => self.terms.gpu[0] = percent(value)?,
            "gpu-ceiling" => self.terms.gpu[1] = percent(value)?,
            "static-cpu-share" => {
                self.terms.static_cpu_share = percent(value)?.map(|share| share.0)
            }
            "bank" => self.terms.bank = Some(parse_time(value)?),
            "borrow" if value == "until-ready" => {
                (self.terms.borrow, self.until_ready) = (Some(false), true)
            }
            "borrow" => {
                self.terms.borrow = Some(flag(value).map_err(|why| why + ", or \"until-ready\"")?)
            }
            "full-queue" => self.full_queue = flag(value)?,
            "pause" => self.pause = flag(value)?,
            _ => return Err("there is no such annotation".to_owned()),
        }
        Ok(self)
    }
}

pub(super) fn read(
    annotations: &BTreeMap<String, String>,
    reservation: Reservation,
    config: &Config,
) -> Asked {
    let (mut accepted, mut terms) = (Wishes::default(), config.defaults.terms(reservation));
    let mut complaints = Vec::new();
    // What a policy cannot do is ignored, and not the policy.
    let (policy, rest): (Vec<_>, Vec<_>) =
        annotations.iter().partition(|(key, _)| *key == "policy");
    for (key, value) in policy.into_iter().chain(rest) {
        let checked = accepted.with(key, value.trim()).and_then(|wishes| {
            if wishes.pause && !config.allow.pause {
                return Err("the agent's allow.pause does not allow it".to_owned());
            }
            let terms = config.resolve(reservation, wishes.terms).map_err(|why| why.to_string())?;
            config.check_allowed(&terms, wishes.full_queue).map_err(|why| why.to_string())?;
            if wishes.until_ready && config.allow.until_ready.is_zero() {
                return Err("the agent's allow.until_ready is 0".to_owned());
            }
            Terms { borrow: wishes.until_ready, ..terms.clone() }
                .check()
                .map_err(|why| why.to_string())?;
            Ok((wishes, terms))
        });
        match checked {
            Ok(checked) => (accepted, terms) = checked,
            Err(why) => complaints
                .push(format!("{ANNOTATION_PREFIX}{key}: \"{value:.40}\" is ignored: {why:.200}")),
        }
    }
    let Wishes { full_queue, pause, until_ready, .. } = accepted;
    Asked { terms, full_queue, pause, until_ready, complaints }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ration_policy::Bounds;

    use super::*;

    fn ask(annotations: &[(&str, &str)], config: &Config) -> Asked {
        let annotations =
            annotations.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
        read(&annotations, "100".parse().unwrap(), config)
    }

    #[test]
    fn good_values_are_taken_and_a_bad_one_spoils_no_other() {
        let annotations = [
            ("policy", "static"),
            ("cpu-ceiling", "80%"),
            ("cpu-floor", "90"),
            ("bank", " 10s"),
            ("pause", "true"),
        ];
        let Asked { terms, pause, complaints, .. } = ask(&annotations, &Config::default());
        assert_eq!(
            (terms.policy, terms.bank, pause),
            (PolicyKind::Static, Duration::from_secs(10), true)
        );
        assert_eq!(terms.cpu, Bounds { floor: Percent(1.0), ceiling: Some(Percent(80.0)) });
        assert!(
            matches!(&complaints[..], [one] if one.starts_with("ration.dev/cpu-floor: \"90\" is ignored"))
        );
    }

    #[test]
    fn bad_values_and_whatever_mints_tokens_give_the_default() {
        let default = ask(&[], &Config::default());
        for annotation in [
            ("policy", "kuscale"),
            ("full-queue", "true"),
            ("borrow", "true"),
            ("bank", "61s"),
            ("bank", "-1"),
            ("bank", "18446744073709551615s 1000000000ns"),
            ("policy", "fast"),
            ("pause", "yes"),
            ("cpu-floor", "500m"),
            ("gpu-floor", "NaN"),
            ("gpu-ceiling", "101"),
            ("flor", "1"),
        ] {
            let asked = ask(&[annotation], &Config::default());
            assert_eq!(asked.complaints.len(), 1, "{annotation:?}");
            assert_eq!(Asked { complaints: Vec::new(), ..asked }, default);
        }
    }

    #[test]
    fn the_operator_decides_what_is_allowed() {
        let config: Config = toml::from_str(
            "allow = { kuscale = true, full_queue = true, bank = '5m', pause = false }",
        )
        .unwrap();
        let asked = ask(
            &[("policy", "kuscale"), ("full-queue", "true"), ("bank", "5m"), ("pause", "true")],
            &config,
        );
        assert_eq!((asked.terms.policy, asked.terms.bank.as_secs()), (PolicyKind::Kuscale, 300));
        assert_eq!((asked.full_queue, asked.pause, asked.complaints.len()), (true, false, 1));
    }

    #[test]
    fn a_pod_borrows_where_it_is_allowed_and_may_decline_the_default() {
        for (settings, annotations, borrows) in [
            ("allow.borrow = true", &[][..], false),
            ("allow.borrow = true", &[("borrow", "true")], true),
            ("defaults.borrow = true", &[], true),
            ("defaults.borrow = true", &[("borrow", "false")], false),
            ("defaults.borrow = true", &[("policy", "static")], false),
        ] {
            let asked = ask(annotations, &toml::from_str(settings).unwrap());
            assert_eq!((asked.terms.borrow, asked.complaints), (borrows, Vec::new()), "{settings}");
        }
    }

    #[test]
    fn a_start_may_be_borrowed_for_unless_the_operator_or_the_policy_rules_it_out() {
        let start = ("borrow", "until-ready");
        for (settings, policy, may) in [
            ("", "", true),
            ("defaults.borrow = true", "", true),
            ("allow.until_ready = '0s'", "", false),
            ("", "static", false),
        ] {
            let asked = ask(&[start, ("policy", policy)], &toml::from_str(settings).unwrap());
            assert_eq!(
                (asked.until_ready, asked.complaints.is_empty(), asked.terms.borrow),
                (may, may, false)
            );
        }
    }

    #[test]
    fn fuzz_annotations() {
        let examples = [
            "policy=static,bank=10s 5ms,pause=true",
            "cpu-floor=2%,cpu-ceiling=80,gpu-floor=3,gpu-ceiling=9,static-cpu-share=30,full-queue=false",
        ];
        ration_fuzz::text(&examples, |text| {
            let pairs: Vec<_> = text.split(',').filter_map(|pair| pair.split_once('=')).collect();
            let Asked { terms, full_queue, .. } = ask(&pairs, &Config::default());
            assert!(terms.check().is_ok() && terms.bank <= Terms::BANK);
            assert!(terms.policy != PolicyKind::Kuscale && !full_queue);
        });
    }

    #[test]
    fn released_annotations_are_read() {
        let config: Config =
            toml::from_str("allow = { kuscale = true, full_queue = true }").unwrap();
        let default = ask(&[], &config);
        for line in include_str!("../../../../tests/golden/d371d57/annotations-pod.txt").lines() {
            let annotation =
                line.strip_prefix(ANNOTATION_PREFIX).and_then(|rest| rest.split_once(" = "));
            let asked = ask(&[annotation.expect(line)], &config);
            assert!(asked.complaints.is_empty(), "{:?}", asked.complaints);
            assert!(asked != default || line.ends_with("adaptive"), "{line} does nothing");
        }
    }
}
