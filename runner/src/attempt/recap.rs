//! Carries a conversation on in words, where an ACP agent's own session cannot be loaded.
//!
//! The protocol ties a session to its folder. An agent that loaded one elsewhere would work on the
//! files in the old folder, which are another run's or the user's own.

use hexfleet_kernel::text::{MESSAGE_LIMIT, head_and_tail, paragraphs};

/// `earlier` with one more exchange. The first prompt and the latest exchanges outlast those between.
pub(super) fn extended(earlier: &str, prompt: &str, message: Option<&str>) -> String {
    let part =
        |heading: &str, text| format!("[{heading}]\n{}", head_and_tail(text, MESSAGE_LIMIT / 4));
    let answer = message.map(|message| part("You answered", message)).unwrap_or_default();
    let all = paragraphs([earlier.to_owned(), part("You were asked", prompt), answer]);
    head_and_tail(&all, MESSAGE_LIMIT)
}

/// The prompt for a new session that takes the place of those in `recap`.
pub(super) fn before(prompt: &str, recap: &str) -> String {
    if recap.is_empty() {
        return prompt.to_owned();
    }
    format!(
        "This carries on an earlier conversation, of which a record follows. Work only in your present folder, whatever paths the record names.\n\n<<< record\n{recap}\n>>>\n\n{prompt}"
    )
}
