//! Keeps the API server's clients served while it restarts: by a stand-in, a floating address that moves, or a bypass.

use kubeturn_api::Outcome;

use super::ControlPlaneVerifier;
use crate::host::bypass::{self, Bypass};
use crate::host::stand_in;
use crate::transaction::FailedAttempt;

impl ControlPlaneVerifier {
    pub async fn raise_stand_in(&mut self) -> Result<(), FailedAttempt> {
        if let Err(error) = stand_in::raise(&self.node, &self.order, self.needs_spare_cpu).await {
            if let Err(error) = stand_in::lower(&self.node).await {
                tracing::warn!("{error:#}");
            }
            let why = self.redactor.redact(&format!("{error:#}"));
            let message = format!("the stand-in for rollout.controlPlane.standIn does not serve: {why}");
            return Err(FailedAttempt::new(Outcome::HostUnfit, message));
        }
        self.node.has_stand_in = true;
        Ok(())
    }

    pub async fn lower_stand_in(&mut self) -> anyhow::Result<()> {
        self.node.has_stand_in = false;
        stand_in::lower(&self.node).await
    }

    /// For just before the API server stops.
    pub async fn divert_clients(&mut self) {
        if self.node.has_stand_in {
            return;
        }
        if let Some(address) = &self.floating_address
            && let Err(error) = address.hand_over(&self.node).await
        {
            tracing::warn!("{error:#}");
        }
        if self.wants_bypass && self.bypass.is_none() {
            let opened = Bypass::open(&self.node, &self.order.peers).await;
            self.bypass = opened.inspect_err(|error| tracing::warn!("there is no bypass: {error:#}")).ok();
            self.node.has_bypass = self.bypass.is_some();
        }
        if self.bypass.is_some()
            && let Err(error) = bypass::turn_away_new_clients(&self.node).await
        {
            tracing::warn!("{error:#}");
        }
    }

    /// Does nothing if there is none.
    pub(super) async fn close_bypass(&mut self) {
        self.node.has_bypass = false;
        if let Some(bypass) = self.bypass.take()
            && let Err(error) = bypass.close().await
        {
            tracing::warn!("{error:#}");
        }
    }
}
