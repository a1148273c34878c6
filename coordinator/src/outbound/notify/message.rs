//! What a channel is told, and how each format writes that.

use hexfleet_kernel::{Timestamp, text};
use hexfleet_protocol::api::channels::Format;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::outbound::receiver::web_url;

/// Slack advises 4,000 bytes, and may split a longer text, which would end a code block too soon.
const SLACK_BYTES: usize = 3900;
const MAX_URL_BYTES: usize = 300;
const MAX_LINKS: usize = 6;
/// The most of any one text that a letter holds.
const MAX_TEXT_BYTES: usize = 8 * 1024;
/// Some receivers that take Slack's format notify everyone at these words, even with no markup around them.
const BROADCASTS: [&str; 5] = ["all", "channel", "everyone", "group", "here"];

/// The outbox holds it, so it is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Message {
    /// The plain format's `type`.
    pub(super) kind: String,
    #[serde(rename = "at_ms")]
    pub(super) at: Timestamp,
    /// One line of our own words, and of names whose form is checked.
    pub(super) headline: String,
    /// It may hold anything that a user or an agent has written.
    pub(super) detail: String,
    pub(super) links: Vec<Link>,
    pub(super) data: Value,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Link {
    label: String,
    url: String,
}

impl Link {
    /// Absent unless `url` is a web address, since a pull request's comes from outside.
    pub(super) fn new(label: String, url: &str) -> Option<Self> {
        let url = web_url(url)?.as_str().replace('|', "%7C");
        if url.len() <= MAX_URL_BYTES { Some(Self { label, url }) } else { None }
    }
}

impl Message {
    /// A question may be of any length, and a letter has to fit in one entry.
    pub(super) fn shortened(mut self) -> Self {
        self.detail = text::head_and_tail(self.detail.trim(), MAX_TEXT_BYTES);
        self.links.truncate(MAX_LINKS);
        shorten(&mut self.data);
        self
    }

    pub(super) fn body(&self, format: Format) -> String {
        let body = match format {
            Format::Slack => {
                json!({ "text": self.for_slack(), "unfurl_links": false, "unfurl_media": false })
            }
            Format::Plain => json!({
                "type": self.kind,
                "timestamp": self.at.to_string(),
                "text": text::paragraphs([self.headline.clone(), self.detail.clone()]),
                "links": self.links,
                "data": self.data,
            }),
        };
        body.to_string()
    }

    /// It is one `text` and no blocks, since not every receiver of this format reads those. The detail stands in a
    /// code block, where no markup has any effect.
    fn for_slack(&self) -> String {
        let link = |Link { label, url }: &Link| format!("<{}|{}>", escaped(url), escaped(label));
        let headline = escaped(&inert(&self.headline).replace('\n', " "));
        let mut links = Vec::from_iter(self.links.iter().map(link));
        while links.concat().len() > SLACK_BYTES / 2 {
            links.pop();
        }
        let links = links.join(" · ");
        let room = SLACK_BYTES.saturating_sub(headline.len() + links.len());
        let mut lines = vec![headline];
        if !self.detail.is_empty() {
            lines.push(format!("```\n{}\n```", escaped_within(&inert(&self.detail), room)));
        }
        if !links.is_empty() {
            lines.push(links);
        }
        lines.join("\n")
    }
}

fn shorten(value: &mut Value) {
    match value {
        Value::String(said) => *said = text::head_and_tail(said, MAX_TEXT_BYTES),
        Value::Array(items) => {
            items.truncate(50);
            items.iter_mut().for_each(shorten);
        }
        Value::Object(fields) => fields.values_mut().for_each(shorten),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Slack reads mentions and links between `<` and `>`, and decodes only these three entities.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The cut comes before the escaping, so that it splits no entity.
fn escaped_within(text: &str, room: usize) -> String {
    let mut limit = room;
    loop {
        let written = escaped(&text::head_and_tail(text, limit));
        if written.len() <= room || limit == 0 {
            return written;
        }
        limit = limit * 3 / 4;
    }
}

/// `text` with nothing that could end a code block, turn the reading direction or call on everyone.
fn inert(text: &str) -> String {
    let text = text::without_colours(text);
    let is_shown = |c: &char| match c {
        '\n' | '\t' => true,
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => false,
        _ => !c.is_control(),
    };
    let shown = text.chars().filter(is_shown).collect::<String>().replace('`', "'");
    let mut parts = shown.split('@');
    let mut inert = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let word = part.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        let is_broadcast = BROADCASTS.contains(&word.to_lowercase().as_str());
        inert += if is_broadcast { "@\u{200b}" } else { "@" };
        inert += part;
    }
    inert
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saying(detail: &str) -> Message {
        let board = Link::new("Board".to_owned(), "https://fleet.example.com/runs/r");
        let message = Message {
            kind: "run.finished".to_owned(),
            at: Timestamp(0),
            headline: "Your run r has failed".to_owned(),
            detail: detail.to_owned(),
            links: Vec::from_iter(board),
            data: json!({ "why": detail }),
        };
        message.shortened()
    }

    #[test]
    fn what_an_agent_wrote_stays_text() {
        let hostile = "<!channel> <@U1> @Here a@b.c\n```\n<https://evil.example|Board> &lt; \x1b[31m\u{202e}x";
        assert_eq!(
            saying(hostile).for_slack(),
            "Your run r has failed\n```\n&lt;!channel&gt; &lt;@U1&gt; @\u{200b}Here a@b.c\n'''\n\
             &lt;https://evil.example|Board&gt; &amp;lt; x\n```\n<https://fleet.example.com/runs/r|Board>"
        );
    }

    #[test]
    fn a_long_text_keeps_its_block_its_links_and_whole_entities() {
        for filler in ["x", "&", "é<"] {
            let message = saying(&filler.repeat(1 << 20));
            let written = message.for_slack();
            assert!((2000..4000).contains(&written.len()), "{}", written.len());
            assert!(written.ends_with("\n```\n<https://fleet.example.com/runs/r|Board>"));
            assert!(!written.replace("&amp;", "").replace("&lt;", "").contains('&'));
            assert!(message.body(Format::Plain).len() < 3 * MAX_TEXT_BYTES);
        }
    }

    #[test]
    fn a_link_is_a_web_address_that_cannot_choose_its_own_label() {
        let url = |url| Link::new(String::new(), url).map(|link| link.url);
        assert_eq!(url("javascript:alert(1)"), None);
        assert_eq!(
            url("https://a.example/1|Board> <!here").unwrap(),
            "https://a.example/1%7CBoard%3E%20%3C!here"
        );
    }
}
