//! The secret values that a runner offers, and keeping them out of all that it stores.

use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, MatchKind};
use hexfleet_protocol::api::people::{MIN_SECRET_BYTES, unshareable_login};
use hexfleet_snapshot::Secret;

pub struct Secrets {
    values: BTreeMap<String, String>,
    guarded: Vec<Secret>,
    matcher: AhoCorasick,
    /// The matcher's patterns, and what replaces each.
    spellings: Vec<String>,
    masks: Vec<String>,
}

impl Secrets {
    /// Takes those of `names` that are set and not empty.
    pub fn from_env(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let set = names.into_iter().filter_map(|name| {
            let value = std::env::var(name.as_ref()).ok().filter(|value| !value.is_empty())?;
            Some((name.as_ref().to_owned(), value))
        });
        Self::new(set.collect())
    }

    fn new(values: BTreeMap<String, String>) -> Self {
        Self::guarding(values, Vec::new())
    }

    /// With a person's own on top. Their login withholds each of `logins` that the runner has,
    /// since a CLI that finds two would choose by rules of its own.
    pub(crate) fn with_personal(
        &self,
        personal: BTreeMap<String, String>,
        logins: &[&str],
    ) -> Self {
        let has_login = logins.iter().any(|&login| personal.contains_key(login));
        let mut values = self.values.clone();
        values.retain(|name, _| !(has_login && logins.contains(&name.as_str())));
        values.extend(personal);
        Self::guarding(values, self.guarded.clone())
    }

    /// `value` reaches attempts in some other way.
    pub fn also_masking(mut self, name: &str, value: &str) -> Self {
        self.guarded.push(Secret { name: name.to_owned(), value: value.to_owned() });
        Self::guarding(self.values, self.guarded)
    }

    /// `others` are masked, and not offered.
    fn guarding(values: BTreeMap<String, String>, others: Vec<Secret>) -> Self {
        // A value read from a file often ends in a newline that is not printed with it.
        let guarded = values
            .iter()
            .map(|(name, value)| Secret { name: name.clone(), value: value.trim().to_owned() });
        let guarded = guarded.chain(others);
        let guarded: Vec<_> =
            guarded.filter(|secret| secret.value.len() >= MIN_SECRET_BYTES).collect();

        // Agent CLIs print JSON, sometimes with JSON inside it.
        let spellings = guarded.iter().flat_map(|Secret { name, value }| {
            let spellings =
                std::iter::successors(Some(value.clone()), |text| Some(json_escaped(text)));
            // A value of several lines may be printed with something between them.
            let lines =
                value.lines().map(str::trim).filter(|line| is_telling(line)).map(str::to_owned);
            let passwords =
                passwords_in(value).filter(|password| password.len() >= MIN_SECRET_BYTES);
            spellings
                .take(3)
                .chain(lines)
                .chain(passwords)
                .map(move |spelling| (spelling, format!("[secret {name}]")))
        });
        let (spellings, masks): (Vec<_>, _) = spellings.unzip();
        let matcher =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&spellings);
        Self {
            values,
            guarded,
            matcher: matcher.expect("variables are far below its size limit"),
            spellings,
            masks,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.values.keys()
    }

    /// The first that several attempts could not use at once, with the reason.
    pub fn unshareable(&self) -> Option<(&String, &'static str)> {
        self.values.iter().find_map(|(name, value)| Some((name, unshareable_login(value)?)))
    }

    /// Those that are too short to mask.
    pub fn unguarded(&self) -> impl Iterator<Item = &String> {
        self.names().filter(|name| self.guarded.iter().all(|secret| secret.name != **name))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&String> {
        self.values.get(name)
    }

    pub(crate) fn guarded(&self) -> &[Secret] {
        &self.guarded
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        self.matcher.replace_all(text, &self.masks)
    }

    pub(crate) fn mask_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.matcher.replace_all_bytes(bytes, &self.masks)
    }
}

/// Braces and PEM's headings stand in many logs, and say nothing of a secret.
fn is_telling(line: &str) -> bool {
    line.len() >= 2 * MIN_SECRET_BYTES && !line.starts_with("-----")
}

/// Of lines that are URLs with a login. Tools print those alone.
fn passwords_in(value: &str) -> impl Iterator<Item = String> {
    value.lines().filter_map(|line| Some(url::Url::parse(line.trim()).ok()?.password()?.to_owned()))
}

fn json_escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// Masks a stream, in which a value may be split between pieces.
#[derive(Default)]
pub(crate) struct StreamMask {
    held: String,
}

impl StreamMask {
    /// Holds back only an ending that could grow into a value, so live output is not delayed.
    pub(crate) fn push(&mut self, secrets: &Secrets, piece: &str, is_last: bool) -> String {
        self.held += piece;
        let mut cut = if is_last { self.held.len() } else { self.undecided_from(secrets) };
        if let Some(across) =
            secrets.matcher.find_iter(&self.held).find(|hit| hit.range().contains(&cut))
        {
            cut = across.start();
        }
        let rest = self.held.split_off(cut);
        secrets.mask(&std::mem::replace(&mut self.held, rest))
    }

    fn undecided_from(&self, secrets: &Secrets) -> usize {
        let earliest = self.held.len().saturating_sub(secrets.matcher.max_pattern_len());
        let could_grow = |start: &usize| {
            let ending = self.held.get(*start..);
            ending.is_some_and(|ending| {
                secrets.spellings.iter().any(|s| s.len() > ending.len() && s.starts_with(ending))
            })
        };
        (earliest..self.held.len()).find(could_grow).unwrap_or(self.held.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets() -> Secrets {
        let values = [
            ("KEY", "sk-sécret"),
            ("LONG", "sk-sécret-longer"),
            ("PEM", "a\"b\ncdef\n"),
            ("PIN", "123"),
        ];
        Secrets::new(values.map(|(name, value)| (name.to_owned(), value.to_owned())).into())
    }

    #[test]
    fn a_value_is_masked_wherever_the_stream_splits_it() {
        let secrets = secrets();
        let text = r#"sk-sk-sécret sk-sécret-longer {"x":"a\"b\ncdef"} 123 sk-"#;
        let expected = r#"sk-[secret KEY] [secret LONG] {"x":"[secret PEM]"} 123 sk-"#;
        for (split, _) in text.char_indices() {
            let mut mask = StreamMask::default();
            let (first, second) = text.split_at(split);
            let masked = mask.push(&secrets, first, false) + &mask.push(&secrets, second, true);
            assert_eq!(masked, expected, "split at {split}");
        }
    }

    #[test]
    fn a_value_of_several_lines_is_masked_line_by_line_too() {
        let key = "-----BEGIN KEY-----\n{\n  MIIEvQIBADANBgkq\n}\n-----END KEY-----";
        let secrets = Secrets::new([("KEY".to_owned(), key.to_owned())].into());
        assert_eq!(secrets.mask(&format!("got {key}.")), "got [secret KEY].");
        assert_eq!(
            secrets.mask(&key.replace('\n', "\r\n> ")),
            "-----BEGIN KEY-----\r\n> {\r\n>   [secret KEY]\r\n> }\r\n> -----END KEY-----"
        );
    }

    #[test]
    fn ordinary_output_is_not_held_back() {
        assert_eq!(StreamMask::default().push(&secrets(), "working…\n", false), "working…\n");
        assert_eq!(secrets().unguarded().collect::<Vec<_>>(), ["PIN"]);
    }
}
