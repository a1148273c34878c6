//! What reaches from one journal of a family into another: children's actions, and steering.

use std::sync::Arc;

use hexfleet_kernel::Input;
use hexfleet_kernel::family::{ChildAction, Report};
use hexfleet_kernel::run::Rejection;
use hexfleet_protocol::api::Command;
use hexfleet_protocol::journal::{Actor, Cause};
use hexfleet_protocol::record::Record;

use crate::decide::try_decide;
use crate::{Journal, create, decide};

/// Carries out one of the actions that the kernel gives for `parent`. It is safe to repeat.
pub async fn carry_out<J: Journal>(
    journal: &J,
    parent: &J::Key,
    action: ChildAction,
) -> Result<(), J::Error> {
    let mut spec = match action {
        ChildAction::Tell(run, input) => {
            return tell(journal, &journal.key_of(&run), input, Actor::Driver.into()).await;
        }
        ChildAction::Create(spec) => spec,
    };
    let child = spec.id;
    let made = async {
        journal.prepare_child(parent, &mut spec).await?;
        create(journal, *spec, Actor::Driver.into()).await
    };
    let report = match made.await {
        Ok(_) => return Ok(()),
        Err(error) if J::is_transient(&error) => return Err(error),
        Err(error) => Report::lost(format!("it could not be made: {error}")),
    };
    tell(journal, parent, Input::child_ended(child, report), Actor::Driver.into()).await
}

/// Journals a person's command. A steer also goes to the run's live descendants, and if it is
/// repeated with the same request id, it reaches only those that it had missed.
pub async fn command<J: Journal>(
    journal: &J,
    run: &J::Key,
    command: Command,
    cause: Cause,
) -> Result<Arc<Record>, J::Error> {
    let input = Input::from(command);
    let record = decide(journal, run, input.clone(), cause.clone()).await?;
    if matches!(input, Input::Steer(_) | Input::SteerNow(_)) {
        for descendant in record.run().family(journal).live_descendants() {
            tell(journal, &journal.key_of(&descendant), input.clone(), cause.clone()).await?;
        }
    }
    Ok(record)
}

/// Gives a relative an input, unless someone else has just ended, paused or resumed that run.
async fn tell<J: Journal>(
    journal: &J,
    run: &J::Key,
    input: Input,
    cause: Cause,
) -> Result<(), J::Error> {
    match try_decide(journal, run, input, cause).await? {
        Ok(_) | Err(Rejection::NotWaiting | Rejection::NotPaused | Rejection::Finished(_)) => {
            Ok(())
        }
        Err(rejection) => Err(rejection.into()),
    }
}
