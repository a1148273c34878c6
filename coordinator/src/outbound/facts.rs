//! The `type` and the `data` that a program is told of a run or a batch, by the webhook and by channels alike.

use hexfleet_kernel::Event;
use hexfleet_kernel::run::Passage;
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::record::Record;
use hexfleet_protocol::trace::trace_id;
use hexfleet_protocol::view::remedy;
use serde_json::{Value, json};

use crate::batches::Batch;

/// Whether [`of_run`] may have something to say of `entry`.
pub(super) fn is_news(entry: &Entry) -> bool {
    matches!(
        entry.events.last(),
        Some(Event::RunFinished { .. } | Event::QuestionAsked { .. } | Event::Paused)
    )
}

pub(super) fn of_batch(batch: &Batch) -> Value {
    json!({ "batch_id": batch.alias, "uuid": batch.id, "owner": batch.owner })
}

pub(super) fn of_held_batch(batch: &Batch, why: &str) -> (&'static str, Value) {
    let mut data = of_batch(batch);
    data["why"] = json!(why);
    ("batch.needs_person", data)
}

pub(super) fn of_run(entry: &Entry, record: &Record) -> Option<(&'static str, Value)> {
    let (run, spec) = (record.run(), record.run().spec());
    let mut data = json!({
        "run_id": spec.alias,
        "uuid": spec.id,
        "owner": spec.metadata.owner(),
        "graph": spec.plan.graph.name,
        "repository": spec.metadata.repository,
        "batch": spec.metadata.batch.map(|position| position.id),
        "parent": spec.lineage.as_ref().map(|lineage| &lineage.parent.alias),
        "trace_id": trace_id(spec.root()),
    });
    match entry.events.last()? {
        Event::RunFinished { disposition, why } => {
            data["disposition"] = json!(disposition);
            data["why"] = json!(why);
            data["explanation"] = json!(run.explanation());
            data["next"] = json!(remedy::ways_on(run));
            data["usage"] = json!(run.spend().total);
            Some(("run.finished", data))
        }
        Event::Paused => {
            data["why"] = json!(remedy::withheld(run)?);
            data["node"] = json!(run.current());
            Some(("run.needs_person", data))
        }
        // One that has been answered meanwhile needs nobody.
        _ => {
            data["question"] = json!(Passage::for_people(&run.question()?));
            data["next"] = json!(remedy::ways_to_answer(spec.alias.as_str(), &run.outcomes()));
            data["node"] = json!(run.current());
            Some(("run.needs_person", data))
        }
    }
}
