//! Taking on a new pod: a cgroup that exists, or a command that needs one.

use ration_policy::Reservation;
use ration_proto::v1::{self, add_pod_request::Target, start_pod_request::Gpu};

use super::Agent;
use crate::admission::{Admitted, Caller, absolute, admit};
use crate::cgroup::{Cgroup, CpuControl, Created, Mounts};
use crate::error::{ErrorKind, Result};
use crate::gpu::{GpuBackend, GpuSource, ShimSource, install_library};
use crate::managed::{CPU_ID, Handles};
use crate::record::{Account, Record, ResourceAccount, now_ns};

impl Agent {
    pub(crate) fn add(
        &self,
        request: &v1::AddPodRequest,
        caller: Caller,
    ) -> Result<v1::AddPodResponse> {
        caller.must_be_operator("adopt a running workload; start it with `ration run` instead")?;
        let v1::AddPodRequest { name, terms, gpu_files, .. } = request;
        let mut admitted =
            admit(name, terms.as_ref(), gpu_files.as_ref(), caller, &self.config(), &self.gpus)?;
        let mounts = Mounts::read()?;
        let cgroup = match &request.target {
            Some(Target::Cgroup(dir)) => mounts.by_dir(absolute(dir)?)?,
            Some(Target::Unit(unit)) => {
                admitted.unit = Some(unit.clone());
                mounts.by_unit(unit, !self.config().observe)?
            }
            Some(Target::Pid(pid)) => mounts.by_pid(*pid)?,
            None => return Err(ErrorKind::Invalid.because("name a cgroup, a unit or a process")),
        };
        let pids = cgroup.pids();
        if pids.contains(&std::process::id()) {
            return Err(ErrorKind::Invalid.because(format!(
                "the agent itself runs in {}, and cannot steer its own limit",
                cgroup.dir().display()
            )));
        }
        let mut warnings = Vec::new();
        if admitted.gpu.is_none() {
            warnings.push("no GPU limit can be enforced on a process that started without the shim; only CPU is limited, and any GPU use is paid for from the same tokens".to_owned());
        }
        if matches!(request.target, Some(Target::Pid(_))) && pids.len() > 1 {
            warnings.push(format!(
                "the budget covers all {} processes in that process's cgroup",
                pids.len()
            ));
        }
        let pod = self.enrol(admitted, cgroup, None, request.force)?;
        tracing::info!(
            pod = pod.name,
            uid = caller.uid,
            tokens = pod.reservation,
            cgroup = pod.cgroup,
            "added"
        );
        Ok(v1::AddPodResponse { pod: Some(pod), warnings })
    }

    /// Moves the caller's child into a new cgroup, and steers that.
    pub fn start_pod(
        &self,
        request: &v1::StartPodRequest,
        caller: Caller,
    ) -> Result<v1::StartPodResponse> {
        let files = if let Some(Gpu::GpuFiles(files)) = &request.gpu { Some(files) } else { None };
        let mut admitted = admit(
            &request.name,
            request.terms.as_ref(),
            files,
            caller,
            &self.config(),
            &self.gpus,
        )?;
        if request.force {
            caller.must_be_operator("book past the node's tokens")?;
        }
        caller.must_be_parent_of(request.pid)?;
        let mut response = v1::StartPodResponse::default();
        if let Some(Gpu::Shim(shim)) = request.gpu.as_ref().filter(|_| !self.config().observe) {
            let root = self.config().shim_dir();
            let dir = root.join(format!("run-{}", request.pid));
            response.shim_library = install_library(&root)?.display().to_string();
            response.shim_directory = dir.display().to_string();
            let source =
                ShimSource::at(dir, shim.block_on_sync.unwrap_or(self.config().shim.block_on_sync));
            admitted.gpu = Some(GpuSource::Shim(ShimSource {
                memory_cap_bytes: shim.memory_cap_bytes,
                ..source
            }));
        }
        let created = Created::around(request.pid, caller.pid, !caller.is_operator())?;
        let pod = self
            .enrol(admitted, created.cgroup.clone(), Some(created.clone()), request.force)
            .inspect_err(|_| drop(created.remove()))?;
        tracing::info!(
            pod = pod.name,
            uid = caller.uid,
            tokens = pod.reservation,
            cgroup = pod.cgroup,
            "started"
        );
        Ok(v1::StartPodResponse { pod: Some(pod), ..response })
    }

    /// The original limit is on disk before the first write, so no crash can lose it.
    pub(super) fn enrol(
        &self,
        admitted: Admitted,
        cgroup: Cgroup,
        created: Option<Created>,
        force: bool,
    ) -> Result<v1::Pod> {
        let (mut disk, mut records) = self.begin()?;
        records.iter().try_for_each(|other| check_apart(&admitted, &cgroup, other))?;
        let Admitted { name, terms, full_queue, gpu, kubernetes, unit } = admitted;

        let enforce = !self.config().observe;
        let cpu = CpuControl::open(&cgroup, enforce)?;
        if let Some(below) = cpu.limited_descendant().filter(|_| enforce && kubernetes.is_none()) {
            return Err(ErrorKind::Invalid.because(format!(
                "{} has a CPU limit of its own, and cgroup v1 lets no parent go below that: lift it first",
                below.display()
            )));
        }
        let queue = if full_queue { terms.bank_tokens().0 } else { 0.0 };
        let resources = vec![ResourceAccount::opened(CPU_ID, cpu.totals()?.used)];
        let mut record = Record {
            name: name.clone(),
            reservation: terms.reservation,
            reserved: kubernetes
                .as_ref()
                .and_then(|pod| disk.marks.reserved.get(&pod.uid).copied()),
            terms: (&terms).into(),
            paused: false,
            original_weight: cgroup.weight().ok().filter(|_| enforce),
            cgroup,
            identity: cpu.identity()?,
            original: enforce.then(|| cpu.held()),
            created,
            unit,
            gpu,
            kubernetes,
            leaving: false,
            account: Account { at_ns: now_ns(), queue, resources, ..Account::default() },
        };
        let mut backend = self.open_gpu(&record)?;
        let mut stored = || {
            if let Some(backend) = backend.as_deref_mut().filter(|_| record.gpu.is_some()) {
                record
                    .account
                    .resources
                    .extend(self.first_gpu_readings(backend, terms.reservation)?);
            }
            records.push(record.clone());
            if !force && enforce {
                self.check_room(&records, terms.reservation)?;
            }
            disk.save(records.clone())
        };
        if let Err(error) = stored() {
            drop(backend);
            record.gpu.iter().filter_map(GpuSource::shim).for_each(ShimSource::clear);
            return Err(error);
        }
        let handles = Handles { cpu_range: cpu.range(), cpu, gpu: Ok(backend) };
        if let Err(error) = self.steering.call(move |engine| engine.insert(record, handles))? {
            records.pop();
            let _ = disk.save(records);
            return Err(error);
        }
        self.guard.update();
        self.pod(&name)
    }

    /// Refuses a GPU that cannot be read, or whose lowest limit the pod cannot afford.
    fn first_gpu_readings(
        &self,
        backend: &mut dyn GpuBackend,
        income: Reservation,
    ) -> Result<Vec<ResourceAccount>> {
        let readings = backend.read()?;
        let lowest: f64 = readings.iter().map(|gpu| backend.terms(&gpu.id).lowest_percent).sum();
        self.check_affordable(lowest, income)?;
        Ok(readings.iter().map(|gpu| ResourceAccount::opened(&gpu.id, gpu.used)).collect())
    }

    /// Refuses an income that a GPU's `lowest` limit would take all of.
    pub(super) fn check_affordable(&self, lowest: f64, income: Reservation) -> Result<()> {
        let least = lowest * self.prices().gpu().0;
        if income.get() <= least {
            return Err(ErrorKind::Invalid.because(format!(
                "this GPU's limit cannot go below {lowest}%, so the pod needs more than {least} tokens"
            )));
        }
        Ok(())
    }
}

/// Refuses a new pod that would share its name, cgroup or GPU limit with `other`.
fn check_apart(new: &Admitted, cgroup: &Cgroup, other: &Record) -> Result<()> {
    let (dir, other_dir, name) = (cgroup.dir(), other.cgroup.dir(), &other.name);
    let clash = if new.name == *name {
        format!("there is already a pod named {name:?}")
    } else if dir == other_dir {
        format!("{} is already managed, as pod {name:?}", dir.display())
    } else if dir.starts_with(other_dir) {
        format!(
            "{} is nested in the cgroup of pod {name:?}, which is already managed",
            dir.display()
        )
    } else if other_dir.starts_with(dir) {
        format!("{} contains the cgroup of pod {name:?}, which is already managed", dir.display())
    } else if new
        .gpu
        .as_ref()
        .zip(other.gpu.as_ref())
        .is_some_and(|(new, other)| new.collides_with(other))
    {
        format!("those GPU files are already managed, for pod {name:?}")
    } else {
        return Ok(());
    };
    Err(ErrorKind::Conflict.because(clash))
}
