//! What the node sells, and whether a pod fits.

use std::collections::BTreeSet;

use ration_policy::{Percent, TokenRate};

use super::Engine;
use super::cards;
use super::shortage::{Shortage, Want, largest};
use crate::model::{Device, ErrorKind, NewPod, NodeFacts, Outsider, Result, Spec};

pub(super) struct Machine {
    /// The cores that the agent may run on.
    pub(super) cores: f64,
    pub(super) gpus: Vec<Device>,
    pub(super) outsiders: Vec<Outsider>,
    /// NVIDIA's plugin sells the GPUs from the moment that it listens, before the Node object says so.
    pub(super) nvidia_listens: bool,
}

impl Engine {
    fn facts(&self) -> NodeFacts {
        self.marks.node.filter(|_| self.config.kubernetes.enabled).unwrap_or_default()
    }

    pub(super) fn cpu(&self) -> Percent {
        self.config.cpu(self.facts().allocatable_cores.unwrap_or(self.machine.cores))
    }

    /// Sizes the node by the settings and by what is known of it, and steers by that at once.
    pub(super) fn fit_node(&mut self) {
        let (cpu, node) = (self.cpu(), &mut self.node);
        let before = (node.cpu(), node.prices(), node.interval());
        node.set_cpu(cpu);
        node.set_prices(self.config.prices());
        node.set_interval(self.config.interval);
        if before != (node.cpu(), node.prices(), node.interval()) {
            self.pods.running().for_each(|it| it.pod.follow(&self.node));
            self.reshare();
        }
    }

    pub(super) fn offered_gpus(&self) -> impl Iterator<Item = &Device> {
        let are_ours = !self.facts().gpus_sold_elsewhere && !self.machine.nvidia_listens;
        let most = if self.config.kubernetes.sells_first_gpu_only() { 1 } else { usize::MAX };
        self.machine.gpus.iter().filter(move |gpu| are_ours && !gpu.mig).take(most)
    }

    /// The GPUs that the node sells with these pods on it. Those that a shim opens add none.
    pub(super) fn sold_gpus<'a>(
        &'a self,
        pods: impl Iterator<Item = &'a Spec>,
    ) -> BTreeSet<&'a str> {
        let healthy = self.offered_gpus().filter(|gpu| gpu.healthy).map(|gpu| gpu.uuid.as_str());
        healthy.chain(pods.filter_map(|pod| pod.gpu.as_ref()?.gpu())).collect()
    }

    pub(super) fn tokens<'a>(&'a self, pods: impl Iterator<Item = &'a Spec>) -> TokenRate {
        let gpus = Percent::WHOLE * self.sold_gpus(pods).len() as f64;
        self.node.prices().cost(self.cpu(), gpus) * self.config.node.overcommit
    }

    /// What each account holds, and each pod that has none and another name than `except`.
    pub(super) fn bookings(&self, except: &str) -> impl Iterator<Item = (String, TokenRate)> {
        let accounts = self.accounts().into_iter();
        let pods = self.pods.specs().filter(move |pod| pod.name != except && pod.member.is_none());
        let accounts = accounts.map(|it| (format!("the account {}", it.name), it.purse.income));
        accounts.chain(pods.map(|pod| (pod.title(), pod.booked())))
    }

    /// Why `pod` does not fit beside all that have another name, if it does not. An account's always do.
    pub(super) fn lack_of_tokens(&self, pod: &Spec) -> Option<Shortage> {
        let others = self.pods.specs().filter(|other| other.name != pod.name);
        let tokens = self.tokens(others.chain([pod]));
        let free = tokens - self.bookings(&pod.name).map(|(_, held)| held).sum();
        if pod.member.is_some() || pod.booked() <= free + TokenRate(1e-9) {
            return None;
        }
        let (asked, free) = (pod.income(), free.max(TokenRate::ZERO));
        let mut why =
            format!("{asked} tokens do not fit: {free:.0} of this node's {tokens:.0} are free");
        let holders = largest(self.bookings(&pod.name), |held| held);
        why.extend((!holders.is_empty()).then(|| format!("; {holders}")));
        Some(Shortage { want: Want::Tokens, why: why + " (root can book past them with --force)" })
    }

    /// Refuses a pod that would wait for ever, since accounts keep their tokens.
    fn check_could_fit(&self, pod: &Spec) -> Result<()> {
        let accounts: TokenRate = self.accounts().iter().map(|account| account.purse.income).sum();
        let most = (self.tokens(self.pods.specs().chain([pod])) - accounts).max(TokenRate::ZERO);
        if pod.booked() > most + TokenRate(1e-9) {
            let asked = pod.income();
            let why = format!("{asked} tokens will never fit: at most {most:.0} can be free here");
            return Err(ErrorKind::Invalid.because(why));
        }
        Ok(())
    }

    /// Finds a new pod its tokens and its GPUs, if it is its turn.
    pub(super) fn find_room(&mut self, new: &mut NewPod) -> Result<()> {
        let is_checked = !new.force && !self.config.observe;
        if is_checked && new.wishes.waits {
            self.check_could_fit(&new.spec)?;
        }
        let picked = self.pick(new, self.candidates(new)?);
        let for_memory = picked.map(|booking| cards::book(&mut new.spec, booking)).err();
        let for_tokens = is_checked.then(|| self.lack_of_tokens(&new.spec)).flatten();
        self.line.ask(self.turn.now, new, for_memory.or(for_tokens))
    }

    /// Refuses an income that the lowest limit of the pod's GPU would take all of.
    pub(super) fn check_affordable(&self, pod: &Spec) -> Result<()> {
        let Some(source) = pod.gpu.as_ref().filter(|source| source.gpu().is_some()) else {
            return Ok(());
        };
        let (lowest, least) = (source.lowest(), source.lowest() * self.node.prices().gpu());
        if pod.income().rate() > least {
            return Ok(());
        }
        Err(ErrorKind::Invalid.because(format!(
            "this GPU's limit cannot go below {lowest}%, so the pod needs more than {least} tokens"
        )))
    }
}
