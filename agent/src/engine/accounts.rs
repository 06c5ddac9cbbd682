//! The node's accounts. Each is a purse of the policy's, under a name.

use std::sync::Arc;

use ration_policy::{Membership, Purse, PurseId};
use tracing::Level;

use super::Engine;
use crate::model::{Account, PodId, Spec};

impl Engine {
    fn purse_id(&self, account: &str) -> Option<PurseId> {
        self.account_names.iter().position(|name| name == account).map(PurseId)
    }

    pub(super) fn purse(&self, pod: &Spec) -> Option<Purse> {
        self.node.purse(self.purse_id(pod.account()?)?)
    }

    pub(super) fn membership(&mut self, id: PodId) -> Option<Membership> {
        let pod = self.pods.get(id)?.record().spec.clone();
        let (has_own_income, is_login) = (pod.has_own_income(), pod.job.is_login);
        Some(Membership { purse: self.purse_id(pod.account()?)?, has_own_income, is_login })
    }

    pub(super) fn put_account(&mut self, Account { name, purse }: Account) {
        let id = self.purse_id(&name).unwrap_or(PurseId(self.account_names.len()));
        self.account_names.extend((id.0 == self.account_names.len()).then_some(name));
        self.node.set_purse(id, purse);
    }

    /// Opens an account, or gives it the budget that the settings now do. Its queue stays.
    pub(super) fn fit_account(&mut self, name: &str) {
        let Some((tokens, bank)) = self.config.budget(name) else { return };
        let known = self.purse_id(name).and_then(|id| self.node.purse(id));
        let income = tokens.rate();
        let purse = Purse { income, bank: income * bank, ..known.unwrap_or_default() };
        self.put_account(Account { name: name.to_owned(), purse });
    }

    /// The same for all, and for the pods whose terms follow theirs.
    pub(super) fn fit_accounts(&mut self) {
        let config = self.config.clone();
        let standing = config.standing_accounts().map(str::to_owned);
        let names = Vec::from_iter(self.account_names.iter().cloned().chain(standing));
        names.iter().for_each(|name| self.fit_account(name));

        let orphans = self.pods.specs().filter(|pod| {
            !config.is_stand_in && pod.account().is_some_and(|it| config.budget(it).is_none())
        });
        for pod in orphans {
            let text =
                "its account is no longer in the settings, and goes on paying it until it ends";
            self.turn.log(Level::WARN, Some(&pod.name), text);
        }

        let followers = self.pods.all().filter_map(|(id, pod)| {
            let member = pod.record().spec.member.as_ref().filter(|it| !it.named_tokens)?;
            Some((id, config.budget(&member.account)?))
        });
        let followers = Vec::from_iter(followers);
        for &(id, budget) in &followers {
            if let Some(pod) = self.pods.get(id) {
                let terms = &mut Arc::make_mut(&mut pod.record_mut().spec).terms;
                (terms.reservation, terms.bank) = budget;
            }
            self.follow_spec(id);
        }
        if self.pods.specs().any(|pod| pod.member.is_some()) {
            self.reshare();
        }
    }

    /// Those in the settings. One that has been taken out of them lasts until its last pod ends.
    pub(super) fn accounts(&self) -> Vec<Account> {
        let lasts = |name: &String| {
            self.config.is_stand_in
                || self.config.budget(name).is_some()
                || self.pods.specs().any(|it| it.account() == Some(name))
        };
        let all = self.account_names.iter().enumerate().filter(|(_, name)| lasts(name));
        let account = |(id, name): (usize, &String)| {
            Some(Account { name: name.clone(), purse: self.node.purse(PurseId(id))? })
        };
        all.filter_map(account).collect()
    }
}
