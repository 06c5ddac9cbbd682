//! One pod's open files. Opening and releasing them may wait for a disk, and nothing else does.

use std::path::Path;
use std::time::Duration;

use ration_policy::Percent;

use super::cgroup::{self, CpuControl, Note};
use super::gpu::{self, GpuBackend, Gpus, Watch};
use super::load;
use crate::model::{
    ErrorKind, Found, GpuReading, GpuSource, Limits, Op, Opening, Outcome, Part, ReadBack, Record,
    Result,
};

pub(crate) struct PodFiles {
    cpu: CpuControl,
    pub(crate) gpu: Option<Box<dyn GpuBackend>>,
    /// Keeps the processes of a pod that NVML does not meter from being taken for outside work.
    _watch: Option<Watch>,
    /// Until it has been written.
    note: Option<Box<Note>>,
}

/// Opens pods' files.
pub(crate) struct Opener<'a> {
    pub(crate) gpus: &'a Gpus,
    /// Whether the files are to be written, and so claimed.
    pub(crate) enforces: bool,
    /// Where the pods are stored, if they are.
    pub(crate) state_dir: Option<&'a Path>,
}

impl Opener<'_> {
    pub(crate) fn open(&self, opening: &Opening) -> Result<(PodFiles, Found)> {
        let cgroup = &opening.spec.cgroup;
        let cpu = self.open_cpu(opening)?;
        let noted = Note::read(cgroup.dir()).filter(|note| note.applies(cpu.held()));
        let mut found = Found {
            identity: cpu.identity()?,
            limit: noted.map_or(cpu.held(), |note| note.own),
            weight: cgroup::weight(cgroup).ok(),
            can_idle: cgroup::can_idle(cgroup),
            cpu: cpu.totals()?,
            highest: cpu.highest(),
            limited_descendant: opening.is_new.then(|| cpu.limited_descendant()).flatten(),
            host_cpu: load::cores(),
            gpu: Ok(GpuReading::default()),
        };
        let mut gpu = self.open_gpu(opening).map_err(|error| found.gpu = Err(error)).ok().flatten();
        if let Some(gpu) = gpu.as_mut().filter(|_| opening.is_new && opening.spec.gpu.is_some()) {
            found.gpu = gpu.read(Duration::ZERO);
        }
        let is_unseen = opening.spec.gpu.as_ref().is_some_and(GpuSource::counts_by_itself);
        let (own, pod) = (found.limit, opening.spec.name.clone());
        let note = self.state_dir.map(|dir| Note { own, pod, state_dir: dir.to_owned() }.into());
        Ok((PodFiles { cpu, gpu, note, _watch: is_unseen.then(|| self.gpus.watch(cgroup)) }, found))
    }

    fn open_cpu(&self, opening: &Opening) -> Result<CpuControl> {
        let Opening { spec, identity, is_new, .. } = opening;
        let anew = || ErrorKind::NotFound.because("the cgroup has been made anew");
        if identity.is_none() && !is_new && !spec.is_unit() {
            return Err(anew());
        }
        if self.enforces
            && !is_new
            && (spec.is_unit() || cgroup::identity(&spec.cgroup) == *identity)
        {
            cgroup::enable_cpu(&spec.cgroup);
        }
        let mut cpu = CpuControl::open(&spec.cgroup, self.enforces)?;
        let found = cpu.identity()?;
        if !opening.accepts(found, || cgroup::is_empty(&spec.cgroup)) {
            return Err(anew());
        }
        if !is_new && Some(found) != *identity {
            cpu.refresh()?;
        }
        Ok(cpu)
    }

    pub(crate) fn open_gpu(&self, opening: &Opening) -> Result<Option<Box<dyn GpuBackend>>> {
        let spec = &opening.spec;
        if spec.gpu.is_none() && spec.kubernetes().is_some_and(|pod| pod.gpus_sold_elsewhere) {
            return Ok(None);
        }
        // Shims from an earlier run rest for as long as nobody serves them.
        let source = spec.gpu.as_ref().filter(|_| spec.shim().is_none() || self.enforces);
        self.gpus.open(source, &spec.cgroup, opening.resting_gpu).map(Some)
    }

    /// The files of the very cgroup that `record` holds, unless that is gone.
    pub(crate) fn reopen(
        &self,
        record: &mut Record,
        earned_weight: u64,
    ) -> Result<Option<PodFiles>> {
        let Some(identity) = record.hold.map(|hold| hold.identity) else { return Ok(None) };
        let (spec, resting_gpu) = (record.spec.clone(), Percent::WHOLE);
        match self.open(&Opening { spec, identity: Some(identity), is_new: false, resting_gpu }) {
            Ok((files, found)) => {
                record.resume_weight(found.weight, earned_weight);
                if let Some(hold) = record.hold.as_mut().filter(|_| record.spec.flaw.is_some()) {
                    hold.original =
                        Note::read(record.spec.cgroup.dir()).map(|note| note.own).or(hold.original);
                }
                Ok((found.identity == identity).then_some(files))
            }
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl PodFiles {
    /// Ticks are `interval` apart.
    pub(crate) fn carry_out(&mut self, op: Op, interval: Duration) -> Option<Outcome> {
        let wrote_cpu =
            |outcome: Result<()>| Outcome::Wrote(Part::CpuWrite, outcome.map(|()| true));
        Some(match op {
            Op::ReadCpu => Outcome::Cpu(self.cpu.totals()),
            Op::ReadGpus => Outcome::Gpus(self.gpu.as_mut()?.read(interval)),
            Op::ReadBack(what) => Outcome::Limits(self.read_back(what)),
            Op::SetCpu(limit) => wrote_cpu(self.cpu.set(limit)),
            Op::RestoreCpu(limit) => wrote_cpu(self.cpu.restore(limit)),
            Op::SwapWeight(weights) => {
                Outcome::Weight(weights[1], cgroup::swap_weight(self.cpu.cgroup(), weights))
            }
            Op::SetGpu(id, limit) => {
                Outcome::Wrote(Part::GpuWrite, self.gpu.as_mut()?.set_limit(&id, limit))
            }
            Op::NoteOwn(own) => {
                Note { own, ..*self.note.take()? }.write(self.cpu.cgroup());
                return None;
            }
            Op::SetRooms(rooms) => {
                self.gpu.as_mut()?.set_rooms(rooms);
                return None;
            }
            Op::SetOpeningGpu(limit) => {
                self.gpu.as_mut()?.set_opening_limit(limit);
                return None;
            }
        })
    }

    fn read_back(&mut self, what: ReadBack) -> Limits {
        let cpu = &mut self.cpu;
        let limit = what.quota.then(|| match !what.rest && cpu.holds_same_quota() {
            true => Ok(cpu.held()),
            false => cpu
                .refresh()
                .or_else(|error| if error.is_not_found() { cpu.regain() } else { Err(error) }),
        });
        let limit = limit.and_then(Result::ok);
        Limits {
            cpu: limit,
            weight: what.rest.then(|| cgroup::weight(cpu.cgroup()).ok()).flatten(),
            highest: (what.ancestors && limit.is_some()).then(|| cpu.highest()),
            gpu_was_changed: self.gpu.as_mut().is_some_and(|gpu| gpu.was_changed() == Ok(true)),
        }
    }

    fn undo(mut self, record: &Record) -> Result<Vec<String>> {
        let Some(hold) = record.hold else { return Ok(Vec::new()) };
        let mut outcomes = Vec::new();
        match record.owed_limit().map(|own| self.cpu.restore(own)) {
            Some(Err(error)) if matches!(error.kind(), ErrorKind::Failed | ErrorKind::Denied) => {
                return Err(error);
            }
            outcome => outcomes.extend(outcome),
        }
        // These go by the path, which may lead to a later cgroup.
        if hold.original.is_some() && cgroup::identity(self.cpu.cgroup()) == Some(hold.identity) {
            Note::remove(self.cpu.cgroup());
            let swap = |weights| cgroup::swap_weight(self.cpu.cgroup(), weights).map(drop);
            outcomes.extend(record.owed_weight().map(swap));
        }
        if let Some(source) = record.spec.gpu.as_ref().filter(|_| hold.original.is_some()) {
            let unopened = || gpu::write_once(source, Percent::WHOLE);
            outcomes.push(self.gpu.take().map_or_else(unopened, |gpu| gpu.release()));
        }
        let mut warnings = Vec::new();
        match record.spec.created().map(cgroup::remove_created) {
            Some(Ok(left @ 1..)) => {
                warnings.push(format!("{left} process(es) still run, now with no budget"))
            }
            Some(Err(error)) => outcomes.push(Err(error)),
            _ => {}
        }
        let failures =
            outcomes.into_iter().filter_map(Result::err).filter(|error| !error.is_not_found());
        Ok(warnings.into_iter().chain(failures.map(|error| error.to_string())).collect())
    }
}

/// Undoes all that Ration did to a pod, whose cgroup is gone if it has no `files`. Returns what the user
/// should know about that, or fails if the pod still has Ration's limit and must not be forgotten.
pub(crate) fn release(files: Option<PodFiles>, record: &Record) -> Result<Vec<String>> {
    let warnings = files.map(|files| files.undo(record)).transpose()?;
    record.spec.created().into_iter().for_each(|it| cgroup::sweep::remains(&it.cgroup));
    record.spec.shim().into_iter().for_each(gpu::clear_shim);
    Ok(warnings.unwrap_or_default())
}
