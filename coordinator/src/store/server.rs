//! Whether a NATS server can be trusted with a journal.

use std::time::Duration;

use async_nats::Client;
use futures_util::stream::{self, BoxStream, StreamExt};
use serde_json::Value;

/// Only the system account may ask for a server's settings. `deploy/nats.conf` lends it this subject.
const SETTINGS: &str = "hexfleet.nats.settings";

/// Nothing waits for the warnings, so a busy node has ample time to answer.
const WARNING_BOUND: Duration = Duration::from_secs(5);

/// The next try to make the streams waits for the advice, which a late answer only makes less exact.
const ADVICE_BOUND: Duration = Duration::from_millis(500);

/// Earlier servers have lost acknowledged writes in a crash, or let several racing writers win.
pub(crate) fn is_safe(version: &str) -> bool {
    is_at_least(version, [2, 10, 27])
}

fn is_at_least(version: &str, least: [u32; 3]) -> bool {
    version.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).ge(least)
}

/// What each node says of itself within `bound`. None answers unless the account imports [`SETTINGS`].
async fn ask_nodes(nats: &Client, bound: Duration) -> BoxStream<'static, Value> {
    let inbox = nats.new_inbox();
    let Ok(answers) = nats.subscribe(inbox.clone()).await else { return stream::empty().boxed() };
    let _ = nats.publish_with_reply(SETTINGS, inbox, "".into()).await;
    let answers = answers.take_until(tokio::time::sleep(bound));
    answers.filter_map(async |answer| serde_json::from_slice(&answer.payload).ok()).boxed()
}

pub(crate) async fn warn_of_settings(nats: Client) {
    let remedy = "`jetstream { sync_interval: always }`";
    let (mut nodes, mut has_answer) = (ask_nodes(&nats, WARNING_BOUND).await, false);
    while let Some(node) = nodes.next().await {
        has_answer = true;
        let (name, config) = (&node["server"]["name"], &node["data"]["jetstream"]["config"]);
        if config.is_object() && config["sync_always"] != true {
            tracing::warn!(
                "the NATS node {name} does not flush every write, so a power cut can lose acknowledged ones; give it {remedy}"
            );
        }
        if may_start_mute(&node["data"]) {
            tracing::warn!(
                "the NATS node {name} is version 2.10 on several threads, so after any start it may take no part in \
                 its cluster; upgrade it to 2.11 or later, or start it with GOMAXPROCS=1"
            );
        }
    }
    if !has_answer {
        tracing::warn!(
            "NATS does not say whether it flushes every write. Unless it has {remedy}, a power cut can lose \
             acknowledged ones; hexfleet's deploy/nats.conf sets that, and lets a coordinator check it"
        );
    }
}

/// As NATS 2.10 starts, the goroutine that sends its Raft messages reads the system account while
/// another is about to set it (`internalLoop` in its sendq.go, and `setSystemAccount`). If the reader
/// is first, the node drops every vote and acknowledgement of its own until it is restarted. On one
/// thread, the reader is first only if the setter is preempted within those few instructions.
fn may_start_mute(settings: &Value) -> bool {
    settings["jetstream"]["meta"].is_object()
        && settings["gomaxprocs"].as_u64() > Some(1)
        && settings["version"].as_str().is_some_and(|version| !is_at_least(version, [2, 11, 0]))
}

/// The names of the nodes that run JetStream, but that its leader has never heard from.
pub(super) async fn not_joined(nats: &Client) -> Vec<String> {
    unknown_to_leader(&ask_nodes(nats, ADVICE_BOUND).await.collect::<Vec<_>>().await)
}

fn unknown_to_leader(nodes: &[Value]) -> Vec<String> {
    let groups =
        || nodes.iter().map(|node| (&node["server"]["name"], &node["data"]["jetstream"]["meta"]));
    // Only the leader lists the members.
    let Some((leader, group)) = groups().find(|(name, group)| group["leader"] == **name) else {
        return Vec::new();
    };
    let followers = group["replicas"].as_array().into_iter().flatten();
    let members: Vec<_> = followers.map(|follower| &follower["name"]).chain([leader]).collect();
    let mut names: Vec<_> = groups()
        .filter(|(name, group)| group.is_object() && !members.contains(name))
        .map(|(name, _)| name.to_string())
        .collect();
    names.sort();
    names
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
    use serde_json::{Value, json};

    fn node(name: &str, group: &Value) -> Value {
        json!({ "server": { "name": name }, "data": { "jetstream": { "meta": group } } })
    }

    #[test]
    fn only_the_leaders_word_makes_a_node_an_outsider() {
        let following = json!({ "leader": "n2" });
        let nodes = [
            node("n3", &following),
            node("n1", &following),
            node("without-jetstream", &Value::Null),
            node("n2", &json!({ "leader": "n2", "replicas": [{ "name": "n1" }] })),
        ];
        assert_eq!(super::unknown_to_leader(&nodes), [r#""n3""#]);
        assert_eq!(super::unknown_to_leader(&nodes[..3]), [""; 0]);
    }

    #[test]
    fn only_a_clustered_2_10_on_several_threads_may_start_mute() {
        let may = |(version, threads, group): (&str, u8, Value)| {
            super::may_start_mute(
                &json!({ "version": version, "gomaxprocs": threads, "jetstream": { "meta": group } }),
            )
        };
        let cases = [
            ("2.10.29", 2, json!({})),
            ("2.10.29", 1, json!({})),
            ("2.11.0", 2, json!({})),
            ("2.10.29", 2, Value::Null),
        ];
        assert_eq!(cases.map(may), [true, false, false, false]);
    }

    #[test]
    fn versions_are_compared_as_numbers() {
        assert_eq!(
            ["2.9.30", "2.10.9", "2.10.27", "2.11.0-RC.1", "3.0.0"].map(super::is_safe),
            [false, false, true, true, true]
        );
    }
}
