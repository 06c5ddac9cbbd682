//! Who may change a pod.

use super::Engine;
use crate::model::{Asker, Change, Changes, ErrorKind, Result, Spec};

fn refuse(why: String) -> Result<()> {
    Err(ErrorKind::Denied.because(why))
}

impl Engine {
    /// Refuses a user a `change`, or with none the pod's removal, unless it is theirs to ask for.
    pub(super) fn check_right(
        &self,
        pod: &Spec,
        change: Option<&Change>,
        asker: &Asker,
    ) -> Result<()> {
        let Asker::User(user) = asker else { return Ok(()) };
        let (name, owner) = (&pod.name, &pod.job.owner);
        if owner.uid == 0 {
            return refuse(format!("{name} is root's, and only root may change it"));
        }
        if owner.uid != user.uid && !self.config.allow.others_pods {
            let owner = &owner.name;
            return refuse(format!(
                "{name} is {owner}'s, and only its owner or root may change it"
            ));
        }
        let Changes { reserved_by_root, paused_by_root, .. } = pod.changes;
        match change {
            Some(Change::Reserve { .. }) | None if reserved_by_root => refuse(format!(
                "root has set the reservation of {name}, and only root may undo that"
            )),
            Some(Change::Pause(_) | Change::Reserve { .. }) | None if paused_by_root => {
                refuse(format!("root has paused {name}, and only root may undo that"))
            }
            Some(Change::Reserve { reservation: Some(tokens), .. }) if pod.member.is_none() => {
                self.config.check_tokens(*tokens)
            }
            None if pod.member.is_some() || !self.config.allow.no_shim => refuse(format!(
                "{name} would run on with no limit and no bill, so only root may remove it: end its processes instead"
            )),
            _ => Ok(()),
        }
    }
}

/// Notes who has made a change that someone asked for.
pub(super) fn sign(changes: &mut Changes, change: &Change, asker: &Asker) {
    let by_root = matches!(asker, Asker::Operator(_));
    let what = match change {
        Change::Reserve { reservation, .. } => {
            changes.reserved_by_root = by_root && reservation.is_some();
            reservation
                .map_or("reset its reservation".to_owned(), |it| format!("gave it {it} tokens"))
        }
        Change::Plan { to, .. } => match &to.figure {
            Some(figure) => format!("gave it {} tokens", figure.tokens),
            None => "reset its reservation".to_owned(),
        },
        Change::Pause(paused) => {
            changes.paused_by_root = by_root && *paused;
            if *paused { "paused it" } else { "resumed it" }.to_owned()
        }
        Change::Revise(..) | Change::Exit(_) => return,
    };
    changes.last = format!("{:.200} {what}", asker.name());
}
