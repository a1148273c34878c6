//! Whether a NATS server can be trusted with a journal.

use std::time::Duration;

use async_nats::Client;
use futures_util::StreamExt;
use serde_json::Value;

/// Only the system account may ask for a server's settings. `deploy/nats.conf` lends it this subject.
const SETTINGS: &str = "hexfleet.nats.settings";
const ANSWER_BOUND: Duration = Duration::from_millis(500);

/// Earlier servers have lost acknowledged writes in a crash, or let several racing writers win.
pub(crate) fn is_safe(version: &str) -> bool {
    let numbers = version.split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
    numbers.ge([2, 10, 27])
}

pub(crate) async fn warn_unless_flushing(nats: Client) {
    let (inbox, remedy) = (nats.new_inbox(), "`jetstream { sync_interval: always }`");
    let Ok(answers) = nats.subscribe(inbox.clone()).await else { return };
    let _ = nats.publish_with_reply(SETTINGS, inbox, "".into()).await;
    let answers: Vec<_> = answers.take_until(tokio::time::sleep(ANSWER_BOUND)).collect().await;

    let nodes: Vec<Value> =
        answers.iter().filter_map(|answer| serde_json::from_slice(&answer.payload).ok()).collect();
    if nodes.is_empty() {
        tracing::warn!(
            "NATS does not say whether it flushes every write. Unless it has {remedy}, a power cut can lose \
             acknowledged ones; hexfleet's deploy/nats.conf sets that, and lets a coordinator check it"
        );
    }
    for node in &nodes {
        let config = &node["data"]["jetstream"]["config"];
        if config.is_object() && config["sync_always"] != true {
            let name = &node["server"]["name"];
            tracing::warn!(
                "the NATS node {name} does not flush every write, so a power cut can lose acknowledged ones; give it {remedy}"
            );
        }
    }
}

/// At an account's limit, writes are refused. At a node's own, streams have no leader, and nothing
/// can be removed either.
pub(crate) async fn warn_unless_limited(nats: Client) {
    if nats.server_info().cluster.is_some()
        && let Ok(account) = async_nats::jetstream::new(nats).query_account().await
        && account.limits.max_storage.is_none()
        && account.tiers.is_empty()
    {
        tracing::warn!(
            "the NATS account has no limit on storage, and a cluster stops altogether once a node is full; \
             give the account `jetstream {{ max_file: SIZE }}`, as hexfleet's deploy/nats.conf does",
        );
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_are_compared_as_numbers() {
        assert_eq!(
            ["2.9.30", "2.10.9", "2.10.27", "2.11.0-RC.1", "3.0.0"].map(super::is_safe),
            [false, false, true, true, true]
        );
    }
}
