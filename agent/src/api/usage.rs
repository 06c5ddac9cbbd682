//! The usage ledger as the API shows it.

use ration_api::Selector;
use ration_proto::v1;

use crate::host::ledger::{Filter, JobRow, Payer, Reader, Total};
use crate::model::{Command, ErrorKind, Meter, Result};
use crate::runtime::Handle;
use crate::sources::local::Caller;

const USUAL_PAGE: u32 = 1000;
const LARGEST_PAGE: u32 = 5000;

fn filter(asked: Option<&v1::LedgerFilter>) -> Result<Filter> {
    let v1::LedgerFilter {
        since_unix_seconds: since,
        until_unix_seconds: until,
        namespace,
        owner,
        account,
    } = asked.cloned().unwrap_or_default();
    if let Some(time) = until.into_iter().chain([since]).find(|time| !time.is_finite()) {
        return Err(ErrorKind::Invalid.because(format!("{time} is not a time")));
    }
    Ok(Filter { since, until, payer: Payer { account, owner, namespace } })
}

/// The ledger, with the running pods brought up to date.
fn open(handle: &Handle) -> Result<Reader> {
    handle.ask(Command::Tally)?;
    Reader::open(&handle.config().state_dir)
}

pub(super) fn totals(
    handle: &Handle,
    request: &v1::GetUsageRequest,
    _: Caller,
) -> Result<v1::GetUsageResponse> {
    let shown = |Total { payer, span, jobs, sums }| {
        let [
            earned_tokens,
            paid_tokens,
            used_tokens,
            borrowed_tokens,
            cpu_seconds,
            gpu_seconds,
            held_back_seconds,
        ] = sums;
        let (Payer { account, owner, namespace }, [from_unix_seconds, to_unix_seconds]) =
            (payer, span);
        let jobs = jobs.into();
        v1::Usage {
            account,
            owner,
            namespace,
            jobs,
            earned_tokens,
            paid_tokens,
            used_tokens,
            borrowed_tokens,
            cpu_seconds,
            gpu_seconds,
            held_back_seconds,
            from_unix_seconds,
            to_unix_seconds,
        }
    };
    let totals = open(handle)?.totals(&filter(request.filter.as_ref())?)?;
    Ok(v1::GetUsageResponse { usage: totals.into_iter().map(shown).collect() })
}

pub(super) fn jobs(
    handle: &Handle,
    request: &v1::ListJobsRequest,
    caller: Caller,
) -> Result<v1::ListJobsResponse> {
    let invalid = |why: String| ErrorKind::Invalid.because(why);
    let selector = Selector::parse(&request.label_selector).map_err(invalid)?;
    let (mut filter, mut name) = (filter(request.filter.as_ref())?, request.name.as_str());
    if let Some((namespace, bare)) = name.split_once('/') {
        (filter.payer.namespace, name) = (namespace.to_owned(), bare);
    }
    let (ledger, below) = match request.page_token.as_str() {
        "" => (open(handle)?, Ok(i64::MAX)),
        token => (Reader::open(&handle.config().state_dir)?, token.parse()),
    };
    let below = below.map_err(|_| invalid("that page token did not come from this API".into()))?;
    let count =
        if request.page_size == 0 { USUAL_PAGE } else { request.page_size.min(LARGEST_PAGE) };
    let rows = ledger.jobs(&filter, name, below, count)?;
    let last = rows.last().filter(|_| rows.len() == count as usize);
    let next_page_token = last.map(|job| job.id.to_string()).unwrap_or_default();
    let chosen = rows.into_iter().filter(|job| selector.matches(&job.labels));
    Ok(v1::ListJobsResponse {
        jobs: chosen.map(|job| show(job, handle.node_name(), caller)).collect(),
        next_page_token,
        dropped_until_unix_seconds: ledger.dropped_until()?,
    })
}

fn show(job: JobRow, node: &str, caller: Caller) -> v1::Pod {
    let [earned_tokens, paid_tokens, used_tokens, borrowed_tokens, cpu, gpu, held_back_seconds] =
        job.sums;
    let resource = |id: &str, used_seconds, borrowed_seconds| v1::Resource {
        id: id.to_owned(),
        used_seconds,
        borrowed_seconds,
        ..v1::Resource::default()
    };
    let mut pod = v1::Pod {
        name: job.name,
        namespace: job.payer.namespace,
        node: node.to_owned(),
        owner: job.payer.owner,
        account: job.payer.account,
        command: job.command,
        labels: job.labels,
        policy: job.policy,
        reservation: job.tokens,
        state: if job.has_ended { "ended" } else { "running" }.to_owned(),
        start_time_unix_seconds: job.started,
        end_time_unix_seconds: job.has_ended.then_some(job.updated),
        age_seconds: job.updated - job.started,
        exit_status: job.exit_status,
        earned_tokens,
        paid_tokens,
        used_tokens,
        borrowed_tokens,
        held_back_seconds,
        cpu: Some(resource(Meter::CPU, cpu, job.borrowed_seconds[0])),
        gpus: Vec::from_iter((gpu > 0.0).then(|| resource("gpu", gpu, job.borrowed_seconds[1]))),
        ..v1::Pod::default()
    };
    if !caller.is_operator() && caller.uid != job.uid {
        pod.hide_arguments();
    }
    pod
}
