//! Opening what is stored: whose it is, which boot it is from, and what is said of damage.

use std::fs;
use std::sync::Arc;

use super::format1::FORMAT;
use super::salvage::{Salvage, salvage, take_in};
use super::text::Reading;
use super::{COPY, FILE, Store};
use crate::host::cgroup::Note;
use crate::host::{job_id, unix_time, users};
use crate::model::{ErrorKind, Monotonic, OnFile, Record, Result, State};

/// Two boots' ids are random, so one that is only this many characters off has been damaged.
const SAME_BOOT: usize = 8;

/// For a pod that was stored with no owner. A command's is whoever runs its `ration run`, and any other's root.
fn give_job(record: &mut Record, now: Monotonic) {
    let runner = record.hold.and(record.spec.created()).and_then(|it| users::status(it.runner));
    let job = &mut Arc::make_mut(&mut record.spec).job;
    job.id = job_id(record.account.age.saturating_add(now - record.account.at));
    job.owner = users::user(runner.map_or(0, |runner| runner.euid));
}

/// Whether the file's format is one bit off ours, which its check and its copy both deny.
fn has_flipped_format(file: &Reading, copy: Option<&Reading>) -> bool {
    let is_near = |format: u64| (format ^ u64::from(FORMAT)).is_power_of_two();
    file.head["format"].as_u64().is_some_and(is_near)
        && !file.vouches_for(&file.head)
        && copy.is_some_and(|copy| copy.head["format"] == FORMAT)
}

impl Store {
    /// The file and its copy, if either is there. A newer agent's is refused, and so is another program's.
    fn read(&self) -> Result<Option<[Reading; 2]>> {
        let path = self.path.join(FILE);
        let copy = fs::read(self.path.join(COPY)).ok().map(|bytes| Reading::of(&bytes));
        let file = match (fs::read(&path).on("read", &path), &copy) {
            (Ok(bytes), _) => Reading::of(&bytes),
            (Err(error), None) => return if error.is_not_found() { Ok(None) } else { Err(error) },
            (Err(_), Some(_)) => Reading::default(),
        };
        let format = |it: &Reading| it.head["format"].as_u64();
        let why = match format(&file).or(copy.as_ref().and_then(format)) {
            None if copy.is_none()
                && file.head.is_object()
                && file.pods.is_empty()
                && file.head.get("boot_id").is_none() =>
            {
                "is not Ration's: name another state directory".to_owned()
            }
            Some(format) if format > FORMAT.into() && !has_flipped_format(&file, copy.as_ref()) => {
                format!(
                    "is in format {format}, and this agent reads up to {FORMAT}: upgrade Ration"
                )
            }
            _ => return Ok(Some([file, copy.unwrap_or_default()])),
        };
        Err(ErrorKind::Failed.because(format!("{} {why}", path.display())))
    }

    /// Reads the state, as far as the file and its copy still have it.
    fn salvage(&self, now: Monotonic) -> Result<State> {
        let Some([file, copy]) = self.read()? else { return Ok(State::default()) };
        let path = self.path.join(FILE);
        let Salvage { mut state, boot_id, is_damaged, remarks } = salvage(&file, &copy)?;
        if is_damaged {
            let aside = format!("damaged-{}", unix_time().as_millis());
            for file in [FILE, COPY] {
                let _ =
                    fs::hard_link(self.path.join(file), self.path.join(format!("{file}.{aside}")));
            }
            let sound = state.pods.iter().filter(|pod| pod.spec.flaw.is_none()).count();
            tracing::error!(
                "{} is damaged or missing; recovered {sound} pod(s), and kept what was there as *.{aside}",
                path.display()
            );
        }
        remarks.iter().for_each(|remark| tracing::warn!("{}: {remark}", path.display()));
        if !boot_id.is_empty() && strsim::levenshtein(&boot_id, &self.boot_id) > SAME_BOOT {
            state.reboot(now);
        }
        Ok(state)
    }

    /// Reads the state, and with `with_strays` adds the cgroups that it should have had.
    pub(crate) fn load(&self, now: Monotonic, with_strays: bool) -> Result<State> {
        let mut state = self.salvage(now)?;
        if with_strays {
            let known = state.pods.iter().chain(&state.leaving).map(|pod| pod.spec.cgroup.dir());
            let strays = Note::strays(&self.path, &Vec::from_iter(known));
            strays.into_iter().try_for_each(|stray| take_in(&mut state, stray))?;
        }
        for record in state.pods.iter_mut().chain(&mut state.leaving) {
            if let Some(flaw) = &record.spec.flaw {
                tracing::error!(pod = record.spec.name, "{}", flaw.why);
                record.account.at = now;
            }
            if record.spec.job.id == 0 {
                give_job(record, now);
            }
        }
        Ok(state)
    }
}
