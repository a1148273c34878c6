//! The least that a step can cost: two appends, an offer and a report, with no hexfleet code.

use std::time::{Duration, Instant};

use async_nats::Client;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, stream};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;

const MESSAGE: Bytes = Bytes::from_static(&[b'x'; 256]);

/// How long `runs` take to go through `steps` cycles each, all at once.
pub(super) async fn cycles(nats: &str, runs: usize, steps: usize) -> Duration {
    let (coordinator, runner) = (party(nats, "report").await, party(nats, "offer").await);
    let store = jetstream::new(coordinator.clone());
    let subjects = vec!["floor.*".to_owned()];
    let config = stream::Config { name: "FLOOR".to_owned(), subjects, ..Default::default() };
    store.create_stream(config).await.unwrap();

    let append = async |run: usize, after: u64| {
        let message =
            PublishMessage::build().payload(MESSAGE).expected_last_subject_sequence(after);
        store.send_publish(format!("floor.{run}"), message).await.unwrap().await.unwrap().sequence
    };
    let cycle = async |run| {
        let mut position = 0;
        for _ in 0..steps {
            position = append(run, position).await;
            coordinator.request("offer", MESSAGE).await.unwrap();
            runner.request("report", MESSAGE).await.unwrap();
            position = append(run, position).await;
        }
    };
    let start = Instant::now();
    join_all((0..runs).map(cycle)).await;
    let took = start.elapsed();

    store.delete_stream("FLOOR").await.unwrap();
    for party in [coordinator, runner] {
        party.drain().await.unwrap();
    }
    took
}

/// A connection that answers each request on `subject` at once.
async fn party(nats: &str, subject: &'static str) -> Client {
    let client = async_nats::connect(nats).await.unwrap();
    let (mut requests, answers) = (client.subscribe(subject).await.unwrap(), client.clone());
    client.flush().await.unwrap();
    tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            answers.publish(request.reply.unwrap(), Bytes::new()).await.unwrap();
        }
    });
    client
}
