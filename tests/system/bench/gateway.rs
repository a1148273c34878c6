//! What the gateway adds to a reply, through a real container's tunnel.
//!
//! The attempt is on the host's network and only waits, so this process can be its client.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::runtime::Runtime;

use super::Target::AtMost;
use super::{Figure, flushing_fleet, medians_of, print_row};
use crate::rig::*;

const STREAMS: usize = 100;
const DELTAS: usize = 200;
const DELTA_EVERY: Duration = Duration::from_millis(20);

/// A reply to a request with the header `anthropic-beta: long` takes four seconds.
async fn reply(
    headers: axum::http::HeaderMap,
    _request: Bytes,
) -> impl axum::response::IntoResponse {
    let event = |data: serde_json::Value| format!("data: {data}\n\n");
    let usage = json!({ "input_tokens": 100, "output_tokens": 10 });
    let start = event(json!({ "type": "message_start", "message": { "usage": usage } }));
    let delta =
        event(json!({ "type": "content_block_delta", "delta": { "text": "word ".repeat(8) } }));
    let count = if headers["anthropic-beta"] == "long" { DELTAS } else { 0 };
    let deltas = stream::repeat(delta).take(count).then(|delta| async {
        tokio::time::sleep(DELTA_EVERY).await;
        delta
    });
    let events = stream::iter([start])
        .chain(deltas)
        .chain(stream::iter([event(json!({ "type": "message_stop" }))]));
    ([("content-type", "text/event-stream")], Body::from_stream(events.map(Ok::<_, Infallible>)))
}

/// A conversation of about 100 kB.
fn request() -> Bytes {
    let turn = json!({ "role": "user", "content": [{ "type": "text", "text": "let x = \"y\";\n".repeat(60) }] });
    json!({ "model": "claude-sonnet-5", "max_tokens": 1000, "stream": true, "messages": vec![turn; 100] }).to_string().into()
}

fn peak_memory_of_shim(status: &serde_json::Value) -> u64 {
    let pid = docker(&["inspect", "--format", "{{.State.Pid}}", &containers_of(status)]);
    peak_memory(&pid)
}

#[test]
#[ignore = "a benchmark"]
fn the_first_byte_and_many_streams() {
    let _machine = whole_machine();
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let provider = format!("http://{}", listener.local_addr().unwrap());
    let listener =
        axum::serve::ListenerExt::tap_io(listener, |socket| socket.set_nodelay(true).unwrap());
    let routes =
        axum::Router::new().route("/v1/messages", post(reply)).layer(DefaultBodyLimit::disable());
    runtime.spawn(axum::serve(listener, routes).into_future());

    let fleet = flushing_fleet();
    let mut runner = fleet.runner_command("only");
    let runner = Fleet::ready(
        runner.args(["--provider", &format!("anthropic={provider}")]).envs(Model::KEYS),
    );
    let project = fleet.project();
    let run = project
        .one_script()
        .detach("echo \"mine: $ANTHROPIC_API_KEY $ANTHROPIC_BASE_URL .\"; sleep 600");
    let printed = eventually("its token", || {
        let logs = project.hexfleet(&["logs", &run]).exits(0).stdout();
        Some(logs.split_once("mine: ")?.1.split_once(" .")?.0.to_owned())
    });
    let ((token, gateway), http, request) = (printed.split_once(' ').unwrap(), http(), request());
    let first_byte = async |url: &str, length: &str| {
        let start = Instant::now();
        let asking = http
            .post(format!("{url}/v1/messages"))
            .header("x-api-key", token)
            .header("anthropic-beta", length);
        let mut response = asking.body(request.clone()).send().await.unwrap();
        response.chunk().await.unwrap().unwrap();
        let took = start.elapsed();
        assert_eq!(response.status(), 200);
        response.bytes().await.unwrap();
        took
    };

    let status = project.status(&run);
    let memory = || runner.peak_memory() + peak_memory_of_shim(&status);
    let before = memory();
    runtime.block_on(join_all((0..STREAMS).map(|_| first_byte(gateway, "long"))));
    let grown = Figure::Bytes(memory() - before);
    print_row(
        "The memory of 100 streams through the gateway",
        grown,
        Figure::Bytes(50_000_000),
        AtMost(1.0),
    );

    const TRIALS: usize = 201;
    project.json(&["pool", "set", "--daily-budget", "usd=100"]);
    let (through, direct) = medians_of(
        TRIALS,
        || runtime.block_on(first_byte(gateway, "short")),
        || runtime.block_on(first_byte(&provider, "short")),
    );
    let added = through.saturating_sub(direct);
    print_row(
        "What the gateway adds to a reply's first byte",
        added,
        Duration::from_millis(5),
        AtMost(1.0),
    );

    project.hexfleet(&["cancel", &run]).exits(0);
    assert_eq!(project.wait(&run, 5)["usage"]["total"]["tokens"], (STREAMS + TRIALS) * 110);
}
