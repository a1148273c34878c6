//! What a machine brings to an attempt whose files come from outside.

use hexfleet_forge::Keyring;
use hexfleet_kernel::attempt::End;

use super::Host;

impl Host {
    /// Takes every secret and login away, and leaves them masked. A coordinator sends such an
    /// attempt only to a runner that passes this, so the refusal is met by a run that was imported.
    pub(super) fn guard_against_outside(&mut self) -> Result<(), End> {
        if !self.executor.confines() || self.gateway.is_none() {
            let reason = "its commit comes from outside, so it runs only on a fleet, on a runner that has containers and a --provider";
            return Err(End::CouldNotStart { reason: reason.to_owned() });
        }
        self.secrets.withhold_all();
        self.keyring = Keyring::default();
        Ok(())
    }
}
