//! The safeguards that the simulation switches off, one at a time, to show that it would notice.
//!
//! Only the `simulation` feature has the switch. In any other build, each is always on.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Safeguard {
    CompareAndSet,
    RecognisingOwnEntries,
    IgnoringRepeatedRequests,
    FamilyBudget,
    RefusingClosedAttempts,
    ForgivingOutages,
    TurnsToMerge,
    ResendingAssignments,
    IgnoringRepeatedAssignments,
    ResendingReports,
}

#[cfg(feature = "simulation")]
thread_local!(static OFF: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) });

impl Safeguard {
    #[inline]
    pub fn is_on(self) -> bool {
        #[cfg(feature = "simulation")]
        if OFF.get() == Some(self) {
            return false;
        }
        true
    }

    /// Switches `safeguard` off for this thread, and all others on.
    #[cfg(feature = "simulation")]
    pub fn switch_off(safeguard: Option<Self>) {
        OFF.set(safeguard);
    }
}
