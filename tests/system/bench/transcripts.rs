//! A page of a long transcript, and the runner's memory while it takes that down.

use super::Target::AtMost;
use super::{Figure, flushing_fleet, medians_of, print_row, timed};
use crate::rig::*;

/// Plays a claude that makes `$calls` tool calls, each with a kilobyte of output.
const AGENT: &str = r#"awk -v calls="$(cat calls)" 'BEGIN {
  for (n = 0; n < 100; n++) output = output "line " n "....\\n"
  for (n = 0; n < calls; n++) {
    printf "{\"type\":\"assistant\",\"message\":{\"id\":\"m%d\",\"model\":\"m\",\"usage\":{\"input_tokens\":100},\"content\":[{\"type\":\"tool_use\",\"id\":\"t%d\",\"name\":\"Bash\",\"input\":{\"command\":\"make %d\"}}]}}\n", n, n, n
    printf "{\"type\":\"user\",\"message\":{\"content\":[{\"type\":\"tool_result\",\"tool_use_id\":\"t%d\",\"content\":\"%s\"}]}}\n", n, output
  }
}'; tail -n 1 claude/success.jsonl"#;

#[test]
#[ignore = "a benchmark"]
fn a_page_of_a_long_transcript() {
    let _machine = whole_machine();
    let fleet = flushing_fleet();
    let (runner, project) = (fleet.runner("docker", &[]), fleet.project());
    project.stand_in("claude", AGENT).one_agent("claude", "");
    let (runtime, http) = (tokio::runtime::Runtime::new().unwrap(), reqwest::Client::new());
    let server = project.sh("printf %s $HEXFLEET_SERVER");
    let page = |run: &str, query: &str| -> serde_json::Value {
        let request = http
            .get(format!("{server}/v1/runs/{run}/attempts/att_1/transcript?{query}"))
            .bearer_auth(TOKEN);
        runtime.block_on(async { request.send().await.unwrap().json().await.unwrap() })
    };

    // The run, and the query of each of its pages.
    let [short, long] = [100, 10_000].map(|calls| {
        project.write("calls", calls.to_string());
        let run = text(&project.run("", 0)["run_id"]).to_owned();
        let (mut queries, mut found) = (vec![String::new()], 0);
        loop {
            let page = page(&run, queries.last().unwrap());
            found += page["steps"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|step| step["type"] == "tool_result")
                .count();
            let Some(next) = page["next"].as_str() else { break };
            queries.push(format!("after={next}"));
        }
        assert_eq!(found, calls);
        // The last page is not a full one.
        queries.pop();
        (run, queries)
    });
    let mean_page = |(run, queries): &(String, Vec<String>)| {
        timed(|| queries.iter().cycle().take(300).for_each(|query| drop(page(run, query)))) / 300
    };
    let (ours, baseline) = medians_of(5, || mean_page(&long), || mean_page(&short));
    print_row(
        "A page of a transcript of 10,000 tool calls, beside one of 100",
        ours,
        baseline,
        AtMost(2.0),
    );
    print_row(
        "The runner's memory meanwhile",
        Figure::Bytes(runner.peak_memory()),
        Figure::Bytes(200_000_000),
        AtMost(1.0),
    );
}
