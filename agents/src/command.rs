//! `kind: command`: any program that takes a prompt.

use hexfleet_kernel::config::Capture;
use serde_json::Value;

use super::{Descriptor, Events, Given, Invocation, Summary, Turn, claude, pi, text};

pub(super) static DESCRIPTOR: Descriptor = Descriptor {
    prints_json: |worker| !matches!(worker.result, None | Some(Capture::Text | Capture::File)),
    exits_after_result: false,
    ..Descriptor::new(invocation, read)
};

/// Linux takes no longer argument.
const MAX_ARGUMENT_BYTES: usize = 128 * 1024 - 1;

fn invocation(turn: &Turn<'_>) -> Result<Invocation, String> {
    let command = &turn.work.worker.command;
    // Split first, so that a `{result}` in the prompt stays text.
    let fill = |argument: &String| {
        let parts =
            argument.split("{prompt}").map(|part| part.replace("{result}", turn.result_file));
        parts.collect::<Vec<_>>().join(turn.prompt)
    };
    let argv: Vec<_> = command.iter().map(fill).collect();

    if !command.iter().any(|argument| argument.contains("{prompt}")) {
        return Ok(Invocation { argv, ..Invocation::reading(turn.prompt.to_owned()) });
    }
    if argv.iter().any(|argument| argument.len() > MAX_ARGUMENT_BYTES || argument.contains('\0')) {
        return Err(format!(
            "the prompt ({} bytes) does not fit in an argument, which holds up to 128 KiB and no NUL; \
             remove {{prompt}} from the worker's command, and it gets the prompt on stdin",
            turn.prompt.len()
        ));
    }
    Ok(Invocation { argv, ..Invocation::default() })
}

fn read(line: &Value, given: &Given, summary: &mut Summary, _events: &mut Events) {
    match (given.worker.result, line["type"].as_str()) {
        (Some(Capture::JsonlResult), Some("result")) => claude::stream::read_result(line, summary),
        (Some(Capture::JsonlLastText), Some("text")) => {
            summary.message = text(&line["part"]["text"])
        }
        (Some(Capture::PiJsonl), _) => read_pi_message(line, summary),
        _ => {}
    }
}

/// A whole message wins. The end of a streamed text serves only until there is one.
fn read_pi_message(line: &Value, summary: &mut Summary) {
    let (message, event) = (&line["message"], &line["assistantMessageEvent"]);
    if line["type"] == "message_end" && message["role"] == "assistant" {
        if let Some(joined) = pi::words(message) {
            summary.message = Some(joined);
            summary.ended = true;
        }
    } else if event["type"] == "text_end" && !summary.ended {
        summary.message = text(&event["content"]);
    }
}

#[cfg(test)]
mod tests {
    use hexfleet_kernel::config::Worker;

    use super::super::testing::{turn, work};
    use super::*;

    #[test]
    fn placeholders_in_the_prompt_stay_text() {
        let command = ["w", "{result}:{prompt}"].map(str::to_owned).into();
        let (work, env) = (work(Worker { command, ..Worker::default() }), Default::default());
        let call = invocation(&turn(&work, "{result} {prompt}", &env)).unwrap();
        assert_eq!((call.argv[1].as_str(), call.input.len()), ("/result:{result} {prompt}", 0));

        let error = invocation(&turn(&work, &"x".repeat(200_000), &env)).err().unwrap();
        assert!(error.contains("stdin"), "{error}");
    }
}
