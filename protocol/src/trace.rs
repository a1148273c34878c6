//! The ids in a run's trace. They follow from the run, so every process knows them untold.

use hexfleet_kernel::RunId;

use crate::blobs::Hasher;

/// A UUID's own bits are not all random, which a sampler relies on.
pub fn trace_id(run: RunId) -> String {
    format!("{:.32}", Hasher::of(run.0.as_bytes()))
}

/// `name` tells the span from the run's others.
pub fn span_id(run: RunId, name: &str) -> String {
    format!("{:.16}", Hasher::of(format!("{run} {name}").as_bytes()))
}
