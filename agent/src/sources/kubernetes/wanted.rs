//! How a pod should be steered, given its manifest and what kubelet has given it.

use std::collections::BTreeSet;

use ration_policy::{Percent, Prices, Reservation, Terms};

use super::allocations::Holding;
use super::claims::Claimed;
use super::manifest::Manifest;
use super::{annotations, inject, slots};
use crate::config::Config;
use crate::model::{Cgroup, Device, GpuSource, KubernetesPod, Result, ShimSource, Snapshot};

const V1_LIMIT: &str = "Ration leaves this pod's CPU alone, and bills what it uses: on cgroup v1, a pod quota below a \
    container's limits.cpu keeps that container from restarting. Remove limits.cpu to have CPU steered.";
const EXCLUSIVE: &str =
    "Ration leaves this pod's CPU alone, and bills what it uses: it has cores to itself.";

/// A pod's terms, and what its owner should be told, as a reason and a message each.
pub(super) struct Wanted {
    pub(super) terms: Terms,
    pub(super) full_queue: bool,
    pub(super) until_ready: bool,
    pub(super) pod: KubernetesPod,
    pub(super) warnings: Vec<(&'static str, String)>,
}

/// For an observed pod with no tokens: the price of what it has now, or of one core.
fn present_worth(manifest: &Manifest, prices: Prices) -> f64 {
    let cores = manifest.cpu_limit.unwrap_or(if manifest.cpu_request > 0.0 {
        manifest.cpu_request
    } else {
        1.0
    });
    let worth = prices.cost(Percent::WHOLE * cores, Percent::WHOLE * manifest.nvidia_gpus);
    worth.0.round().clamp(1.0, 1e6)
}

/// `gpus` are those that Ration sells on this node.
pub(super) fn terms(
    manifest: &Manifest,
    cgroup: &Cgroup,
    exclusive_cpus: bool,
    gpus: &[Device],
    config: &Config,
) -> Result<Wanted> {
    let tokens = if manifest.tokens > 0.0 {
        manifest.tokens
    } else {
        present_worth(manifest, config.prices())
    };
    let mut asked =
        annotations::read(&manifest.annotations, Reservation::try_from(tokens)?, config);
    let mut warnings: Vec<_> =
        asked.complaints.into_iter().map(|complaint| ("InvalidAnnotation", complaint)).collect();

    let left_alone =
        [(exclusive_cpus, EXCLUSIVE), (manifest.any_cpu_limit && !cgroup.is_v2(), V1_LIMIT)];
    let left_alone = left_alone.into_iter().find(|(applies, _)| *applies && !config.observe);
    warnings.extend(left_alone.map(|(_, why)| ("CpuLeftAlone", why.to_owned())));
    if let Some(limit) = manifest.cpu_limit.map(|cores| Percent((100.0 * cores).min(1e6))) {
        let cpu = &mut asked.terms.cpu;
        (cpu.floor, cpu.ceiling) =
            (cpu.floor.min(limit), Some(cpu.ceiling.map_or(limit, |ceiling| ceiling.min(limit))));
    }
    let pod = KubernetesPod {
        uid: manifest.uid.clone(),
        labels: manifest.labels.clone(),
        cpu_limit_cores: manifest.cpu_limit,
        cpu_left_alone: left_alone.is_some(),
        exclusive_cpus,
        paused: asked.pause,
        gpus_sold_elsewhere: gpus.is_empty() && !config.observe,
    };
    Ok(Wanted {
        terms: asked.terms,
        full_queue: asked.full_queue,
        until_ready: asked.until_ready,
        pod,
        warnings,
    })
}

/// The shim for a pod that holds GPUs. All of its containers share one budget and one memory cap.
pub(super) fn shim(
    manifest: &Manifest,
    holding: &Holding,
    claimed: Claimed,
    node: &Snapshot,
    config: &Config,
) -> Result<Option<GpuSource>> {
    let containers = || holding.containers.values();
    let mut grants = match config.kubernetes.kuscale_manifests {
        true => inject::first_gpu(&node.offered),
        false => slots::grants(
            containers().map(|granted| &granted.slots),
            config.node.gpu_slots,
            &node.gpus,
        ),
    };
    grants.extend(claimed.grants(&node.gpus)?);
    let aliases: BTreeSet<_> = containers()
        .filter_map(|granted| inject::container_dir(config, granted))
        .chain(claimed.dirs)
        .collect();
    let source = ShimSource::at(
        config.shim_dir().join("pods").join(&manifest.uid),
        config.shim.block_on_sync,
    );
    Ok((!grants.is_empty()).then(|| {
        GpuSource::Shim(ShimSource {
            aliases: aliases.into_iter().collect(),
            grants: Some(grants),
            ..source
        })
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether CPU is left alone, and the CPU ceiling.
    fn cpu_terms(v2: bool, cpu_limit: Option<f64>, exclusive: bool) -> (bool, Option<f64>) {
        let cgroup = if v2 {
            Cgroup::V2 { dir: "/p".into() }
        } else {
            Cgroup::V1 { cpu: "/p".into(), cpuacct: "/p".into() }
        };
        let annotations = [("cpu-ceiling".to_owned(), "300".to_owned())].into();
        let manifest = Manifest {
            tokens: 50.0,
            cpu_limit,
            any_cpu_limit: cpu_limit.is_some(),
            annotations,
            ..Manifest::default()
        };
        let Wanted { terms, pod, warnings, .. } =
            terms(&manifest, &cgroup, exclusive, &[], &Config::default()).unwrap();
        let left_alone = pod.cpu_left_alone;
        assert_eq!(warnings.iter().any(|(reason, _)| *reason == "CpuLeftAlone"), left_alone);
        (left_alone, terms.cpu.ceiling.map(|ceiling| ceiling.0))
    }

    #[test]
    fn a_pods_own_cpu_limit_is_a_ceiling_on_v2_and_is_left_alone_on_v1() {
        assert_eq!(cpu_terms(true, Some(1.5), false), (false, Some(150.0)));
        assert_eq!(cpu_terms(true, Some(4.0), false), (false, Some(300.0)));
        assert!(cpu_terms(false, Some(1.5), false).0 && !cpu_terms(false, None, false).0);
    }

    #[test]
    fn exclusive_cpus_are_left_alone() {
        assert!(cpu_terms(true, Some(2.0), true).0);
    }
}
