//! Finds every flag and feature gate that the components' new images reject, and not only the first.

use anyhow::Result;
use kubeturn_api::Outcome;
use kubeturn_core::upgrade::rejected::{self, MOST_ROUNDS, Rejected};

use super::{Participant, Rehearsal, for_sandbox, process, run};
use crate::transaction::FailedAttempt;

impl Rehearsal<'_> {
    pub(super) async fn name_rejections(&mut self) -> Result<(), FailedAttempt> {
        let (scenario, mut named) = (self.scenario, Vec::new());
        for participant in &scenario.participants {
            if participant.new_image.is_some() && !scenario.waives_failure_of(participant.component) {
                // The rehearsal proper meets any error again, and judges it.
                let found = self.rejections(participant).await.unwrap_or_default();
                named.extend(found.iter().map(|rejected| rejected.describe(participant.component)));
            }
        }
        if named.is_empty() {
            Ok(())
        } else {
            Err(FailedAttempt::new(Outcome::RehearsalFailed, rejected::message(&named)))
        }
    }

    async fn rejections(&mut self, participant: &Participant) -> Result<Vec<Rejected>> {
        let Some(changed) = &participant.changed else { return Ok(Vec::new()) };
        let changed = for_sandbox(self.scenario, participant, changed);
        let root = self.root(participant, &changed, &participant.files)?;
        let (mut words, mut found) = ([process::words(&changed), vec!["--version".into()]].concat(), Vec::new());
        for _ in 0..MOST_ROUNDS {
            let Err(error) = run(&root, &changed, &words).await? else { break };
            let Some(rejected) = Rejected::named_in(&error).filter(|next| !found.contains(next)) else { break };
            words = rejected.take_from(&words);
            found.push(rejected);
        }
        Ok(found)
    }
}
