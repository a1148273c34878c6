//! Reads an attempt's transcript back from its stored output.
//!
//! A runner stores each step as a chunk, and the first of those comes before anything that the agent
//! prints. Earlier releases stored only what it printed, from which the steps are then made here.

use hexfleet_kernel::config::WorkerKind;
use hexfleet_kernel::spend::{Prices, Usage};
use hexfleet_kernel::text::{MESSAGE_LIMIT, head_and_tail};
use hexfleet_protocol::output::{Chunk, Cursor, Origin, Page, Stream};
use hexfleet_protocol::transcript::{Bookmark, Step, StepKind, TranscriptPage, TranscriptQuery};
use serde_json::Value;

use crate::edits::PATH_KEYS;
use crate::{Event, Given, Session};

const OUTPUT_BYTES: usize = 8 * 1024;
const NAME_BYTES: usize = 200;
const DEFAULT_STEPS: usize = 100;
const MAX_STEPS: usize = 1000;

/// `event` as it is stored. `mask` comes before any cut, which could tear a secret.
pub fn shortened(event: Event, mask: &impl Fn(&str) -> String) -> Event {
    let cut = |text: String, limit| head_and_tail(&mask(&text), limit);
    let (name, words) = (|text| cut(text, NAME_BYTES), |text| cut(text, MESSAGE_LIMIT));
    let kind = match event.kind {
        StepKind::Message { text } => StepKind::Message { text: words(text) },
        StepKind::Reasoning { text } => StepKind::Reasoning { text: words(text) },
        StepKind::Steer { text } => StepKind::Steer { text: words(text) },
        StepKind::Notice { text } => StepKind::Notice { text: cut(text, 1024) },
        StepKind::ToolCall { id, tool, input } => {
            let mut input = with_texts(input, &|text| cut(text, OUTPUT_BYTES));
            if input.to_string().len() > MESSAGE_LIMIT {
                input = with_texts(input, &|text| head_and_tail(&text, 1024));
            }
            let json = input.to_string();
            let input = if json.len() > MESSAGE_LIMIT {
                head_and_tail(&json, OUTPUT_BYTES).into()
            } else {
                input
            };
            StepKind::ToolCall { id: name(id), tool: name(tool), input }
        }
        StepKind::ToolResult { id, failed, output, duration_ms } => StepKind::ToolResult {
            id: name(id),
            failed,
            output: cut(output, OUTPUT_BYTES),
            duration_ms,
        },
        StepKind::Edit { id, path, diff } => {
            StepKind::Edit { id: name(id), path: cut(path, 1024), diff: words(diff) }
        }
        StepKind::Subagent { id, task } => {
            StepKind::Subagent { id: name(id), task: cut(task, OUTPUT_BYTES) }
        }
        StepKind::Denial { tool, reason } => {
            StepKind::Denial { tool: name(tool), reason: cut(reason, 1024) }
        }
        StepKind::Usage { usage } => {
            let usage = usage.into_iter().map(|used| Usage { model: name(used.model), ..used });
            StepKind::Usage { usage: usage.collect() }
        }
        plain @ (StepKind::Start | StepKind::Unknown) => plain,
    };
    Event { subagent: event.subagent.map(name), kind }
}

fn with_texts(value: Value, change: &impl Fn(String) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Array(all) => all.into_iter().map(|one| with_texts(one, change)).collect(),
        Value::Object(all) => {
            all.into_iter().map(|(key, one)| (change(key), with_texts(one, change))).collect()
        }
        other => other,
    }
}

/// Tells of a call by the tool's name, with the one argument that says most.
pub fn describe_call(tool: &str, input: &Value) -> String {
    let keys =
        ["command", "pattern"].into_iter().chain(PATH_KEYS).chain(["query", "url", "description"]);
    match keys.into_iter().find_map(|key| Some((key, input[key].as_str()?))) {
        Some(("command", command)) => format!("$ {command}"),
        Some((_, argument)) => format!("{tool} {argument}"),
        None => tool.to_owned(),
    }
}

/// Gives the steps in each chunk.
struct Reader {
    kind: WorkerKind,
    /// Absent once a stored step has shown that the raw output is not needed.
    raw: Option<Session>,
    /// How many steps have been made from raw output, and the usage in the last.
    made: u64,
    usage: Vec<Usage>,
}

impl Reader {
    fn new(kind: WorkerKind) -> Self {
        let raw = kind.is_agent().then(|| Session::reading(Given::of(kind)));
        Self { kind, raw, made: 0, usage: Vec::new() }
    }

    fn read(&mut self, chunk: Chunk) -> Vec<Step> {
        if let Some(step) = chunk.step {
            self.raw = None;
            return vec![Step { n: chunk.n, ..*step }];
        }
        if (&chunk.from, chunk.stream) != (&Origin::Agent, Stream::Stdout) {
            return Vec::new();
        } else if !self.kind.is_agent() {
            // All that is known of a command's work is what it prints.
            return vec![Step {
                n: chunk.n,
                at_ms: None,
                subagent: None,
                kind: StepKind::Message { text: chunk.text },
            }];
        }
        let Some(raw) = &mut self.raw else { return Vec::new() };
        raw.handle_output(chunk.text.as_bytes());
        let mut events = raw.poll_events();
        let mut usage = raw.summary().spent();
        Prices::estimate(None, &mut usage);
        if usage != self.usage {
            self.usage.clone_from(&usage);
            events.push(Event { subagent: None, kind: StepKind::Usage { usage } });
        }
        let numbered = |event| {
            let Event { subagent, kind } = shortened(event, &str::to_owned);
            self.made += 1;
            Step { n: self.made, at_ms: None, subagent, kind }
        };
        events.into_iter().map(numbered).collect()
    }
}

/// Turns an attempt's output into what a person would want to watch: an agent's actions and words.
/// All else passes unchanged.
pub struct Narrator(Option<Reader>);

impl Narrator {
    /// `kind` is absent for a command node, or to leave an agent's stream as it is.
    pub fn new(kind: Option<WorkerKind>) -> Self {
        Self(kind.filter(|kind| kind.is_agent()).map(Reader::new))
    }

    /// For a stretch from the middle of the output, whose first chunks may be raw.
    pub fn within(kind: Option<WorkerKind>, stretch: &[Chunk]) -> Self {
        let mut narrator = Self::new(kind);
        if let Some(reader) =
            narrator.0.as_mut().filter(|_| stretch.iter().any(|chunk| chunk.step.is_some()))
        {
            reader.raw = None;
        }
        narrator
    }

    /// Whether it changes anything for `kind`.
    pub fn narrates(kind: Option<WorkerKind>) -> bool {
        kind.is_some_and(WorkerKind::is_agent)
    }

    pub fn tell(&mut self, chunk: Chunk) -> String {
        let (Some(reader), Origin::Agent, Stream::Stdout) =
            (&mut self.0, &chunk.from, chunk.stream)
        else {
            return chunk.text;
        };
        let line = |step: Step| {
            Some(match step.kind {
                StepKind::Message { text } | StepKind::Notice { text } => text,
                StepKind::ToolCall { tool, input, .. } => describe_call(&tool, &input),
                StepKind::Denial { tool, reason } => format!("{tool} was denied: {reason}"),
                StepKind::Steer { text } => format!("steered: {text}"),
                _ => return None,
            })
        };
        reader.read(chunk).into_iter().filter_map(line).map(|line| line + "\n").collect()
    }
}

/// Makes one page of a transcript. Give it the output after each cursor that it [wants](Self::wants).
pub struct Pager {
    reader: Reader,
    limit: usize,
    steps: Vec<Step>,
    /// Where the page ends so far.
    next: Bookmark,
    /// The output to read next. Absent once the page is full, or the output has ended.
    wanted: Option<Cursor>,
    is_full: bool,
}

impl Pager {
    pub fn new(kind: WorkerKind, query: TranscriptQuery) -> Self {
        let (mut reader, next) = (Reader::new(kind), query.after.unwrap_or_default());
        if next.cursor != Cursor::default() {
            reader.raw = None;
        }
        let limit = query.limit.map_or(DEFAULT_STEPS, |limit| limit.get() as usize).min(MAX_STEPS);
        Self { reader, limit, steps: Vec::new(), next, wanted: Some(next.cursor), is_full: false }
    }

    pub fn wants(&self) -> Option<Cursor> {
        self.wanted
    }

    pub fn take(&mut self, page: Page) {
        let Some(from) = self.wanted.take().filter(|_| !page.chunks.is_empty()) else { return };
        for chunk in page.chunks {
            let after = Cursor { chunk: chunk.n + 1, ..from };
            for step in self.reader.read(chunk) {
                let is_made = self.reader.raw.is_some();
                if is_made && step.n <= self.next.skip {
                    continue;
                } else if self.steps.len() == self.limit {
                    self.is_full = true;
                    return;
                }
                self.next = if is_made {
                    Bookmark { cursor: Cursor::default(), skip: step.n }
                } else {
                    Bookmark { cursor: after, skip: 0 }
                };
                self.steps.push(step);
            }
        }
        if self.reader.raw.is_none() {
            self.next.cursor = page.next;
        }
        self.wanted = Some(page.next);
    }

    /// `has_ended` must have been known before the output was read.
    pub fn finish(self, has_ended: bool) -> TranscriptPage {
        TranscriptPage {
            steps: self.steps,
            next: Some(self.next).filter(|_| self.is_full || !has_ended),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::recording;

    fn raw(n: usize, text: &str) -> Chunk {
        Chunk {
            n: n as u64,
            from: Origin::Agent,
            stream: Stream::Stdout,
            text: text.to_owned(),
            step: None,
        }
    }

    /// Every page of `limit` steps, from a store that gives three chunks at a time.
    fn paged(kind: WorkerKind, chunks: &[Chunk], limit: u32) -> Vec<Step> {
        let (mut steps, mut query) =
            (Vec::new(), TranscriptQuery { after: None, limit: limit.try_into().ok() });
        loop {
            let mut pager = Pager::new(kind, query);
            while let Some(from) = pager.wants() {
                let mut page = Page::starting_at(from);
                while page.chunks.is_empty() && (page.next.position as usize) < chunks.len() {
                    chunks
                        .iter()
                        .skip(page.next.position as usize)
                        .take(3)
                        .for_each(|chunk| page.push(chunk.clone()));
                    page.next.position += 3;
                }
                pager.take(page);
            }
            let page = pager.finish(true);
            assert!(page.steps.len() <= limit as usize);
            steps.extend(page.steps);
            query.after = page.next.map(|next| next.to_string().try_into().unwrap());
            if query.after.is_none() {
                return steps;
            }
        }
    }

    fn stored_raw(kind: WorkerKind, case: &str) -> Vec<Chunk> {
        recording(kind, case)
            .split_inclusive('\n')
            .enumerate()
            .map(|(n, line)| raw(n, line))
            .collect()
    }

    #[test]
    fn raw_output_becomes_calls_results_and_words() {
        for &kind in WorkerKind::AGENT_CLIS {
            let chunks = stored_raw(kind, "success");
            let mut narrator = Narrator::new(Some(kind));
            let told: String = chunks.iter().map(|chunk| narrator.tell(chunk.clone())).collect();
            let (command, words) = told.split_once('\n').unwrap();
            assert!(
                command.starts_with("$ ") && command.contains("echo hello >> notes.txt"),
                "{kind}: {told}"
            );
            assert_eq!(words, "I added a line to notes.txt.\nVERDICT: pass\n", "{kind}");

            let steps = paged(kind, &chunks, 1000);
            assert_eq!(steps, paged(kind, &chunks, 1), "{kind}");
            let of_type = |name: &str| {
                steps.iter().map(|step| json!(step)).find(|step| step["type"] == name).unwrap()
            };
            assert_eq!(of_type("tool_call")["id"], of_type("tool_result")["id"], "{kind}");
            assert!(of_type("tool_result")["output"].as_str().unwrap().contains("hello"), "{kind}");
        }
    }

    #[test]
    fn a_denial_in_raw_output_is_one_step() {
        let steps = paged(WorkerKind::Claude, &stored_raw(WorkerKind::Claude, "tool-denied"), 100);
        let denials = steps
            .into_iter()
            .map(|step| step.kind)
            .filter(|kind| matches!(kind, StepKind::Denial { .. }));
        let expected =
            StepKind::Denial { tool: "Bash".to_owned(), reason: "not allowed here".to_owned() };
        assert_eq!(Vec::from_iter(denials), [expected]);
    }

    #[test]
    fn stored_steps_come_once_in_pages_of_any_size_and_the_raw_output_beside_them_is_left_out() {
        let mut chunks = Vec::new();
        for line in recording(WorkerKind::Claude, "success").repeat(3).split_inclusive('\n') {
            let kind = StepKind::Message { text: chunks.len().to_string() };
            let step = Some(Box::new(Step { n: 0, at_ms: None, subagent: None, kind }));
            chunks.extend([Chunk { step, ..raw(chunks.len(), "") }, raw(chunks.len() + 1, line)]);
        }
        let expected = Vec::from_iter((0..chunks.len() as u64).step_by(2));
        for limit in [1, 2, 7, 1000] {
            let numbers = paged(WorkerKind::Claude, &chunks, limit).into_iter().map(|step| step.n);
            assert_eq!(Vec::from_iter(numbers), expected, "{limit}");
        }
    }

    #[test]
    fn a_step_is_masked_before_it_is_cut_and_is_never_large() {
        let long = "SECRET".repeat(100_000);
        let swarm = Value::from_iter((0..5000).map(|n| (format!("SECRET{n}"), "x")));
        for input in [json!({ "command": long }), json!(vec![&long; 10]), swarm] {
            let call = StepKind::ToolCall { id: long.clone(), tool: "t".to_owned(), input };
            let event = shortened(Event { subagent: None, kind: call }, &|text| {
                text.replace("SECRET", "[...]")
            });
            let stored = json!(event.kind).to_string();
            assert!(
                stored.len() < 2 * MESSAGE_LIMIT && !stored.contains(['S', 'T']),
                "{stored:.200}"
            );
        }
    }
}
