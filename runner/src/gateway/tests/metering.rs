//! Every reply is charged, however it ends.

use std::io::Write;

use super::*;

fn tokens(input: u64, output: u64, read: u64, written: u64) -> Tokens {
    Tokens {
        input_tokens: input,
        output_tokens: output,
        cache_read_tokens: read,
        cache_write_tokens: written,
        reasoning_tokens: 0,
    }
}

/// Its start, some text, and its count.
fn message() -> [Value; 3] {
    let usage = json!({ "input_tokens": 100, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 20, "output_tokens": 1 });
    [
        json!({ "type": "message_start", "message": { "model": "claude-sonnet-5", "usage": usage } }),
        json!({ "type": "content_block_delta", "delta": { "text": r#""usage":{"output_tokens":0}"# } }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": { "output_tokens": 10 } }),
    ]
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_stream_is_passed_on_as_it_comes_and_is_charged_at_list_prices() {
    let (mut scene, [start, text, end]) = (Scene::new().await, message());
    let (asked, response) = scene.ask(MESSAGES, &request()).await;
    let streaming = asked.stream(std::slice::from_ref(&start));
    let mut response = response.await;
    assert_eq!(response.chunk().await.unwrap().unwrap(), format!("data: {start}\n\n"));
    streaming.send(&[
        text,
        json!({ "type": "message_delta", "usage": { "output_tokens": 4 } }),
        end,
    ]);
    let totals = scene.totals().await;
    assert_eq!((totals.by_kind, totals.cost_micro_usd), (tokens(100, 10, 40, 20), 358));
    assert_eq!(scene.pass.meter.notes(), [""; 0]);
}

#[tokio::test]
async fn each_api_is_read_in_its_own_convention() {
    let responses = json!({ "input_tokens": 140, "input_tokens_details": { "cached_tokens": 40 }, "output_tokens": 10 });
    let chat = json!({ "prompt_tokens": 140, "prompt_tokens_details": { "cached_tokens": 40 }, "completion_tokens": 10 });
    let parts = [
        json!({ "input_tokens": 70, "output_tokens": 6 }),
        json!({ "input_tokens": 30, "output_tokens": 4 }),
    ];
    let compacted = json!({ "input_tokens": 30, "output_tokens": 4, "cache_read_input_tokens": 40, "iterations": parts });
    for (path, usage) in [
        (RESPONSES, &responses),
        ("openai/v1/responses/compact", &responses),
        (CHAT, &chat),
        (MESSAGES, &compacted),
    ] {
        let mut scene = Scene::new().await;
        let (asked, _) = scene.ask(path, &json!({ "model": "m" })).await;
        asked.answer(200, &[], json!({ "usage": usage }).to_string());
        assert_eq!(scene.totals().await.by_kind, tokens(100, 10, 40, 0), "{path}");
    }
}

#[tokio::test]
async fn a_chat_is_metered_though_its_client_has_not_asked_for_that() {
    let text = json!({ "choices": [{ "delta": { "content": "hi" } }], "usage": null });
    let count = json!({ "choices": [], "usage": { "prompt_tokens": 7, "completion_tokens": 3 } });
    for (options, sees_count) in [
        (json!(null), false),
        (json!({ "include_usage": false }), false),
        (json!({ "include_usage": true }), true),
    ] {
        let mut scene = Scene::new().await;
        let (asked, response) = scene
            .ask(CHAT, &json!({ "model": "m", "stream": true, "stream_options": options }))
            .await;
        assert_eq!(asked.body["stream_options"]["include_usage"], true);
        asked.stream(&[text.clone(), count.clone()]);
        let got = response.await.text().await.unwrap();
        assert_eq!((got.contains("hi"), got.contains("prompt_tokens")), (true, sees_count));
        assert_eq!(scene.totals().await.tokens, 10);
    }
}

#[tokio::test]
async fn compression_hides_neither_a_request_nor_a_reply() {
    let plain = request().to_string();
    let zstd = ruzstd::encoding::compress_to_vec(
        plain.as_bytes(),
        ruzstd::encoding::CompressionLevel::Fastest,
    );
    for (encoding, body) in [("gzip", gzipped(&plain)), ("zstd", zstd)] {
        let mut scene = Scene::new().await;
        let (asked, response) =
            scene.send(scene.post(MESSAGES).header("content-encoding", encoding).body(body)).await;
        assert_eq!(asked.body, request());
        let events: String = message().iter().map(|event| format!("data: {event}\n\n")).collect();
        asked.answer(
            200,
            &[("content-type", "text/event-stream"), ("content-encoding", "gzip")],
            gzipped(&events),
        );
        assert_eq!(
            (response.await.text().await.unwrap(), scene.totals().await.tokens),
            (events, 170)
        );
    }
}

#[tokio::test]
async fn a_reply_is_read_to_its_end_after_its_client_has_hung_up() {
    let (mut scene, [start, text, end]) = (Scene::new().await, message());
    let (asked, response) = scene.ask(MESSAGES, &request()).await;
    let streaming = asked.stream(&[start]);
    drop(response.await);
    streaming.send(&vec![text; 2000]);
    streaming.send(&[end]);
    assert_eq!((scene.totals().await.tokens, scene.pass.meter.notes()), (170, vec![]));
}

#[tokio::test]
async fn a_reply_that_cannot_be_metered_is_charged_at_its_cap_and_noted() {
    let (mut scene, [start, text, _]) = (Scene::new().await, message());
    let (asked, response) = scene.ask(MESSAGES, &request()).await;
    let (streaming, mut response) = (asked.stream(&[start, text]), response.await);
    response.chunk().await.unwrap();
    streaming.0.send(Err(io::ErrorKind::ConnectionReset.into())).unwrap();
    assert!(response.text().await.is_err());
    assert_eq!(scene.totals().await.by_kind, tokens(100, 1000, 40, 20));
    assert_eq!(
        scene.pass.meter.notes(),
        ["a reply could not be metered, and was charged at its cap of 1,160 tokens"]
    );

    let mut scene = Scene::new().await;
    scene.ask(RESPONSES, &json!({ "model": "m" })).await.0.answer(200, &[], "no count here");
    assert_eq!(scene.totals().await.by_kind, tokens(13, 128_000, 0, 0));
}

#[tokio::test]
async fn a_stream_in_flight_ends_with_its_attempt() {
    let mut scene = Scene::new().await;
    let (asked, response) = scene.ask(MESSAGES, &request()).await;
    let (streaming, mut response) = (asked.stream(&message()[..1]), response.await);
    response.chunk().await.unwrap();
    scene.server.close().await;
    assert_eq!(Totals::of(&scene.pass.meter.usage()).tokens, 1160);
    assert!(response.text().await.is_err() && scene.post(MESSAGES).send().await.is_err());
    streaming.0.closed().await;
}

#[tokio::test]
async fn a_model_with_no_price_is_charged_at_the_highest_only_under_a_budget_in_dollars() {
    let dollars = Allowance { micro_usd: Some(1_000_000), ..Allowance::default() };
    for (allowance, cost, notes) in [(Allowance::default(), 0, 0), (dollars, 1500, 1)] {
        let mut scene =
            Scene::of(&intent_of(AgentWork { allowance, ..AgentWork::default() }), secrets(&[]))
                .await;
        let usage = json!({ "usage": { "input_tokens": 100, "output_tokens": 10 } });
        scene.ask(RESPONSES, &json!({ "model": "new" })).await.0.answer(
            200,
            &[],
            usage.to_string(),
        );
        assert_eq!(
            (scene.totals().await.cost_micro_usd, scene.pass.meter.notes().len()),
            (cost, notes)
        );
    }
}

#[tokio::test]
async fn requests_side_by_side_pass_an_allowance_by_one_reply_and_then_stop_the_attempt() {
    let (mut scene, limit) =
        (Scene::new().await, Allowance { tokens: Some(400), ..Allowance::default() });
    scene.grant(0, limit.map(|_, _| 0));
    let sent: JoinSet<_> = (0..10).map(|_| scene.post(MESSAGES).json(&request()).send()).collect();
    scene.until(|meter| meter.draw().is_some()).await;
    scene.grant(1, limit);
    for _ in 0..3 {
        scene.asked.recv().await.unwrap().stream(&message());
    }
    scene
        .until(|meter| meter.draw().is_some_and(|draw| Totals::of(&draw.usage).tokens == 510))
        .await;
    assert!(!scene.pass.meter.poll_stop());

    scene.pass.meter.handle_terms(Terms { is_spent: true, ..Terms::default() });
    let refused = sent
        .join_all()
        .await
        .into_iter()
        .filter(|response| response.as_ref().unwrap().status() == 402);
    assert_eq!((refused.count(), scene.asked.len(), scene.pass.meter.poll_stop()), (7, 0, true));
}

/// What a stream of `text` is charged, and what its client gets.
async fn streamed(path: &str, text: String) -> (u64, String) {
    let mut scene = Scene::new().await;
    let (asked, response) = scene.ask(path, &json!({ "model": "m", "stream": true })).await;
    asked.answer(200, &[("content-type", "text/event-stream")], text);
    let got = response.await.text().await.unwrap();
    (scene.totals().await.tokens, got)
}

fn events(all: &[Value]) -> String {
    all.iter().map(|event| format!("data: {event}\n\n")).collect()
}

#[tokio::test]
async fn a_failure_before_any_output_costs_nothing() {
    let opening =
        ["response.created", "keepalive", "response.output_item.added", "response.failed"];
    let opening = events(&opening.map(|kind| json!({ "type": kind })));
    assert_eq!(streamed(RESPONSES, opening).await.0, 0);
    let empty = json!({ "choices": [{ "delta": { "role": "assistant", "content": "" } }] });
    let error = json!({ "error": { "code": 429 } });
    assert_eq!(streamed(CHAT, events(&[empty, error.clone()])).await.0, 0);

    let mut scene = Scene::new().await;
    scene.ask(CHAT, &json!({ "model": "m" })).await.0.answer(200, &[], error.to_string());
    assert_eq!(scene.totals().await.tokens, 0);

    let (asked, response) = scene.ask(MESSAGES, &request()).await;
    drop(asked);
    assert_eq!((response.await.status().as_u16(), scene.totals().await.tokens), (502, 0));
}

#[tokio::test]
async fn a_stream_that_has_surely_stopped_is_charged_only_what_it_had_time_for() {
    let [start, text, _] = message();
    let failed = events(&[start.clone(), text.clone(), json!({ "type": "error", "error": {} })]);
    assert!((1160..30_000).contains(&streamed(MESSAGES, failed).await.0));
    assert_eq!(streamed(MESSAGES, events(&[start.clone(), text])).await.0, 128_160);

    let mut scene = Scene::new().await;
    let (asked, response) = scene.ask(MESSAGES, &json!({ "model": "m", "stream": true })).await;
    let (_streaming, mut response) = (asked.stream(&[start]), response.await);
    response.chunk().await.unwrap();
    scene.server.close().await;
    assert!((1160..30_000).contains(&Totals::of(&scene.pass.meter.usage()).tokens));
}

#[tokio::test]
async fn an_untidy_stream_is_read_like_a_tidy_one() {
    let usage = json!({ "input_tokens": 100, "output_tokens": 20 });
    let completed = json!({ "type": "response.completed", "response": { "usage": usage } });
    let got = streamed(RESPONSES, ": ping\n\n".to_owned()).await.1;
    assert_eq!(got, ":\n\n");
    assert_eq!(
        streamed(RESPONSES, format!("data: {completed}\n")).await,
        (120, events(&[completed]))
    );

    let last = json!({ "choices": [{ "finish_reason": "stop" }], "usage": { "prompt_tokens": 100, "completion_tokens": 20 } });
    assert_eq!(streamed(CHAT, events(&[last])).await.0, 120);

    let delta = |usage| json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": usage });
    let zeros = json!({ "input_tokens": 0, "output_tokens": 0 });
    assert_eq!(streamed(MESSAGES, events(&[delta(zeros), delta(usage)])).await.0, 120);
}

#[tokio::test]
async fn a_reply_of_several_passes_is_charged_as_the_dearest_model_that_may_have_run() {
    let mut costs = Vec::new();
    let half = json!({ "input_tokens": 50, "output_tokens": 5 });
    for iterations in [json!([]), json!([half, half])] {
        let mut scene = Scene::new().await;
        let request = json!({ "model": "claude-sonnet-5", "fallbacks": [{ "model": "unknown" }] });
        let usage = json!({ "input_tokens": 100, "output_tokens": 10, "iterations": iterations });
        let reply = json!({ "usage": usage }).to_string();
        scene.ask(MESSAGES, &request).await.0.answer(200, &[], reply);
        costs.push(scene.totals().await.cost_micro_usd);
    }
    assert_eq!(costs, [300, 1500]);
}
