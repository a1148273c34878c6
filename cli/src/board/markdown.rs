//! Markdown from people and agents. It can shape its text, and can neither run nor load anything.

use maud::{Markup, PreEscaped};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use serde_json::Value;

use super::widgets::{LONGEST_TEXT, verbatim};

pub(super) fn render(text: &str) -> Markup {
    let text = hexfleet_kernel::text::head_and_tail(text, LONGEST_TEXT);
    // Markdown would take a glob's stars for emphasis.
    if let Ok(json @ (Value::Array(_) | Value::Object(_))) = serde_json::from_str(&text) {
        return verbatim(&format!("{json:#}"));
    }
    // For each open link or image, whether it became a link.
    let mut links = Vec::new();
    let events = Parser::new_ext(&text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH)
        .filter_map(|event| match event {
            Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
            Event::Start(Tag::HtmlBlock | Tag::CodeBlock(_)) => {
                Some(Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)))
            }
            Event::End(TagEnd::HtmlBlock) => Some(Event::End(TagEnd::CodeBlock)),
            Event::SoftBreak => Some(Event::HardBreak),
            Event::Start(
                Tag::Link { link_type, dest_url, title, id }
                | Tag::Image { link_type, dest_url, title, id },
            ) => {
                links.push(is_web(&dest_url));
                is_web(&dest_url).then_some(Event::Start(Tag::Link {
                    link_type,
                    dest_url,
                    title,
                    id,
                }))
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                links.pop()?.then_some(Event::End(TagEnd::Link))
            }
            // Alignment would be an inline style, which the page's policy forbids.
            Event::Start(Tag::Table(_)) => Some(Event::Start(Tag::Table(Vec::new()))),
            other => Some(other),
        });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    maud::html! { div.prose { (PreEscaped(html)) } }
}

pub(super) fn is_web(url: &str) -> bool {
    url.starts_with("https://") || url.starts_with("http://")
}

#[cfg(test)]
mod tests {
    #[test]
    fn nothing_runs_or_loads() {
        for (text, html) in [
            ("**a** <img src=x>", "<p><strong>a</strong> &lt;img src=x&gt;</p>"),
            ("<script>a</script>", "<pre><code>&lt;script&gt;a&lt;/script&gt;</code></pre>"),
            ("[a](JavaScript:b) <javascript:c> [d](/sign-out)", "<p>a javascript:c d</p>"),
            ("![a](https://b.invalid/c.png)", r#"<p><a href="https://b.invalid/c.png">a</a></p>"#),
            ("```offline\na\n```", "<pre><code>a\n</code></pre>"),
        ] {
            assert_eq!(
                super::render(text).into_string(),
                format!("<div class=\"prose\">{html}\n</div>")
            );
        }
    }
}
