//! Checking a request before anything is changed: who asks, for what terms, with which GPU files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ration_policy::{Percent, Reservation, Terms};
use ration_proto::v1;

use crate::config::{AskedTerms, Config};
use crate::host::gpu::Gpus;
use crate::host::users;
use crate::model::{
    ErrorKind, Format, GpuSource, Job, Member, OnFile, Result, User, Wishes, check_name,
    check_pod_name,
};
use crate::runtime::Handle;
use crate::sources::local::{Admitted, Caller};

/// Gemini 1.x has no lock around a reload, and NVML samples slowly, so it is steered at this pace.
const GEMINI_1_INTERVAL: Duration = Duration::from_secs(1);
/// The room for a name in Gemini 1.x's requests.
const LONGEST_GEMINI_CLIENT: usize = 47;
const MOST_LABELS: usize = 16;
/// Of a command, in characters.
const LONGEST_SHOWN: usize = 1000;

/// The terms that a request asks for, with the settings' defaults for what it leaves out.
pub fn resolve_terms(asked: &v1::Terms, config: &Config) -> Result<Terms> {
    resolve_terms_on(asked, None, config)
}

/// The same for a pod whose `account` has this income.
fn resolve_terms_on(
    asked: &v1::Terms,
    account: Option<Reservation>,
    config: &Config,
) -> Result<Terms> {
    let given = (asked.reservation != 0.0).then(|| asked.reservation.try_into()).transpose()?;
    let needed =
        "say how many tokens with --tokens N: no account or defaults.tokens gives a number";
    let reservation = given
        .or(account)
        .or(config.defaults.tokens)
        .ok_or_else(|| ErrorKind::Invalid.because(needed))?;
    let time = |what: &str, seconds: Option<f64>| {
        let invalid =
            |seconds| ErrorKind::Invalid.because(format!("the {what} cannot be {seconds} seconds"));
        seconds
            .map(|seconds| Duration::try_from_secs_f64(seconds).map_err(|_| invalid(seconds)))
            .transpose()
    };
    let asked = AskedTerms {
        policy: (!asked.policy.is_empty()).then(|| asked.policy.parse()).transpose()?,
        cpu: [asked.cpu_floor_percent, asked.cpu_ceiling_percent].map(|it| it.map(Percent)),
        gpu: [asked.gpu_floor_percent, asked.gpu_ceiling_percent].map(|it| it.map(Percent)),
        bank: time("bank", asked.bank_seconds)?,
        interval: time("interval", asked.interval_seconds)?,
        static_cpu_share: asked.static_cpu_share_percent,
        static_v: asked.static_v,
        borrow: asked.borrow,
    };
    config.resolve(reservation, asked)
}

/// What every request for a new pod has.
pub(super) struct Request<'a> {
    pub(super) name: &'a str,
    pub(super) terms: Option<&'a v1::Terms>,
    pub(super) files: Option<&'a v1::GpuFiles>,
    pub(super) force: bool,
    pub(super) owner: User,
    pub(super) account: Option<String>,
    pub(super) labels: &'a BTreeMap<String, String>,
}

/// The account that `owner`'s pod draws on, if they have one. Root may name anyone's.
pub(super) fn choose_account(
    config: &Config,
    caller: Caller,
    owner: &User,
    named: &str,
) -> Result<Option<String>> {
    let own = config.accounts_of(owner, &users::groups(owner.uid, caller.pid));
    let is_meant = |name: &&String| {
        named.is_empty() || *name == named || name.split_once('/').is_some_and(|it| it.0 == named)
    };
    if let Some(name) = own.iter().find(is_meant) {
        return Ok(Some(name.clone()));
    }
    if named.is_empty() {
        return Ok(None);
    }
    if config.budget(named).is_none() || check_name("", named, 253, "._-@/").is_err() {
        return Err(
            ErrorKind::NotFound.because(format!("there is no account named \"{named:.64}\""))
        );
    }
    caller.must_be_operator(&format!("use the account {named}, which is not {}'s", owner.name))?;
    Ok(Some(named.to_owned()))
}

/// Returns the pod, and what the caller should know.
pub(super) fn admit(
    handle: &Handle,
    caller: Caller,
    request: Request,
) -> Result<(Admitted, Vec<String>)> {
    let Request { name, terms: asked, files, force, owner, account, labels } = request;
    let (config, mut warnings) = (handle.config(), Vec::new());
    check_pod_name(name)?;
    check_labels(labels)?;
    let asked = asked.ok_or_else(|| ErrorKind::Invalid.because("the request has no terms"))?;
    let budget = account.as_deref().and_then(|name| Some((name, config.budget(name)?)));
    let (mut terms, mut member) =
        (resolve_terms_on(asked, budget.map(|it| it.1.0), &config)?, None);
    if !caller.is_operator() {
        config.check_allowed(&terms, asked.full_queue)?;
        budget.map_or_else(|| config.check_tokens(terms.reservation), |_| Ok(()))?;
    }
    if let Some((account, (tokens, bank))) = budget {
        let named_tokens = terms.reservation < tokens;
        if terms.reservation > tokens {
            warnings.push(format!(
                "the account {account} has only {tokens} tokens, for all of its jobs"
            ));
        }
        if !named_tokens {
            (terms.reservation, terms.bank) = (tokens, bank);
        }
        if !named_tokens && (asked.full_queue || asked.bank_seconds.is_some()) {
            warnings.push(format!("the queue and the bank are those of the account {account}"));
        }
        member = Some(Member { account: account.to_owned(), named_tokens });
    }
    let gpu = files.map(|files| gpu_source(files, name, caller, handle.gpus())).transpose()?;
    if matches!(gpu, Some(GpuSource::Gemini { format: Format::Gemini1, .. })) {
        terms.interval = terms.decision_interval().or(Some(GEMINI_1_INTERVAL));
    }
    if force {
        caller.must_be_operator("book past the node's tokens")?;
    }
    let (name, full_queue, wishes) = (name.to_owned(), asked.full_queue, Wishes::default());
    let job = Job { owner, labels: labels.clone(), ..Job::default() };
    Ok((Admitted { name, terms, full_queue, gpu, force, job, member, wishes }, warnings))
}

fn check_labels(labels: &BTreeMap<String, String>) -> Result<()> {
    if labels.len() > MOST_LABELS {
        return Err(
            ErrorKind::Invalid.because(format!("a pod can have at most {MOST_LABELS} labels"))
        );
    }
    labels.iter().try_for_each(|(key, value)| {
        check_name("a label's key", key, 63, "._-/")?;
        if value.is_empty() { Ok(()) } else { check_name("a label's value", value, 63, "._-") }
    })
}

/// The words as a shell would take them, cut short if they are long.
pub(super) fn show_command(words: &[String]) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./=:,+@%".contains(c);
    let quote = |word: &String| match word.chars().all(is_plain) && !word.is_empty() {
        true => word.clone(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    let line = Vec::from_iter(words.iter().map(quote)).join(" ");
    let cut = line.char_indices().nth(LONGEST_SHOWN).map(|(at, _)| format!("{}…", &line[..at]));
    cut.unwrap_or(line)
}

pub(super) fn absolute(path: &str) -> Result<&Path> {
    let relative = || ErrorKind::Invalid.because(format!("the path {path:?} must be absolute"));
    Some(Path::new(path)).filter(|path| path.is_absolute()).ok_or_else(relative)
}

fn existing(path: &str) -> Result<Option<PathBuf>> {
    (!path.is_empty()).then(|| absolute(path)?.canonicalize().on("find", path.as_ref())).transpose()
}

fn gpu_source(files: &v1::GpuFiles, pod: &str, caller: Caller, gpus: &Gpus) -> Result<GpuSource> {
    let invalid = |why: &str| Err(ErrorKind::Invalid.because(why));
    if !files.gpu.is_empty() {
        check_name("a GPU's index or UUID", &files.gpu, 64, "-")?;
    }
    let gpu = gpus.identify(&files.gpu)?;
    // Each name adds a GPU's worth of tokens to the node.
    if gpu != "0" && gpus.devices().is_empty() {
        caller.must_be_operator("name a GPU that NVML does not list")?;
    }
    let (format, file) = match (existing(&files.gemini1_file)?, existing(&files.gemini2_file)?) {
        (Some(file), None) => (Format::Gemini1, file),
        (None, Some(file)) => (Format::Gemini2, file),
        (Some(_), Some(_)) => {
            return invalid("a pod can have a Gemini 1.x file or a Gemini 2 file, not both");
        }
        (None, None) => {
            let Some(dir) = existing(&files.directory)? else {
                return invalid("no GPU files are named");
            };
            if files.memory_cap_bytes.is_some() {
                return invalid("KuScale's GPU files cannot carry a memory cap");
            }
            return Ok(GpuSource::Files {
                gpu,
                dir,
                owner: (!caller.is_operator()).then_some(caller.uid),
            });
        }
    };
    caller.must_be_operator("have a Gemini file written")?;
    let client = if files.gemini_client.is_empty() { pod } else { &files.gemini_client };
    check_name("a Gemini client's name", client, LONGEST_GEMINI_CLIENT, "._-@/")?;
    let (client, memory_cap_bytes) = (client.to_owned(), files.memory_cap_bytes);
    Ok(GpuSource::Gemini {
        gpu,
        format,
        file,
        client,
        memory_cap_bytes,
        usage_dir: existing(&files.directory)?,
    })
}
