//! The secret values that a runner offers, and keeping them out of all that it stores.

use std::collections::{BTreeMap, BTreeSet};

use aho_corasick::{AhoCorasick, MatchKind};
use hexfleet_forge::{Holder, Keyring};
use hexfleet_kernel::config::WorkerKind;
use hexfleet_kernel::delivery::Forges;
use hexfleet_protocol::api::people::{MIN_SECRET_BYTES, unshareable_login};
use hexfleet_snapshot::Secret;
use serde_json::Value;

#[derive(Clone)]
pub struct Secrets {
    values: BTreeMap<String, String>,
    /// The names of those that are a person's own.
    personal: BTreeSet<String>,
    guarded: Vec<Secret>,
    matcher: AhoCorasick,
    /// The matcher's patterns, and what replaces each.
    spellings: Vec<String>,
    masks: Vec<String>,
}

/// The secrets of one run's owner that have been in its workspace.
#[derive(Default)]
pub(crate) struct Personal {
    /// Those that the current attempt was given.
    given: BTreeMap<String, String>,
    /// Those that any attempt was given. One may have left a value in an ignored file, for the next to print.
    so_far: BTreeSet<(String, String)>,
}

impl Personal {
    pub(crate) fn give(&mut self, values: BTreeMap<String, String>) {
        self.so_far.extend(values.clone());
        self.given = values;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.so_far.is_empty()
    }

    pub(crate) fn holder(&self, forges: Forges) -> Holder {
        Holder::new(forges, |name| self.given.get(name).cloned())
    }

    /// Those of `logins` that are for a provider for which the person has brought their own. A CLI
    /// that found two would choose by rules of its own.
    pub(crate) fn replaces<'a>(&self, logins: &[&'a str]) -> Vec<&'a str> {
        let own = logins.iter().copied().filter(|&login| self.given.contains_key(login));
        let providers: Vec<_> = own.map(WorkerKind::provider_of).collect();
        let is_replaced = |login: &&str| providers.contains(&WorkerKind::provider_of(login));
        logins.iter().copied().filter(is_replaced).collect()
    }
}

impl Secrets {
    /// Takes those of `names` that are set and not empty.
    pub fn from_env(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let set = names.into_iter().filter_map(|name| {
            let value = std::env::var(name.as_ref()).ok().filter(|value| !value.is_empty())?;
            Some((name.as_ref().to_owned(), value))
        });
        Self::guarding(set.collect(), Vec::new())
    }

    /// With a person's own on top, and without the runner's own that are `withheld`.
    pub(crate) fn with_personal(&self, personal: &Personal, withheld: &[&str]) -> Self {
        let mut values = self.values.clone();
        values.retain(|name, _| !withheld.contains(&name.as_str()));
        values.extend(personal.given.clone());
        let earlier = personal.so_far.iter().map(|(name, value)| trimmed(name, value));
        let guarding =
            Self::guarding(values, self.guarded.iter().cloned().chain(earlier).collect());
        Self { personal: personal.given.keys().cloned().collect(), ..guarding }
    }

    /// The attempt does not get the secret `name`, which is still masked.
    pub(crate) fn withhold(&mut self, name: &str) {
        self.values.remove(name);
    }

    /// The attempt gets none of them, and all are still masked.
    pub(crate) fn withhold_all(&mut self) {
        self.values.clear();
    }

    /// The attempt gets `token` as the secret `name`. It is not masked, since it ends with the attempt.
    pub(crate) fn stand_in(&mut self, name: &str, token: &str) {
        self.values.insert(name.to_owned(), token.to_owned());
    }

    /// Masks `value` too, which reaches attempts in some other way than as a secret.
    pub fn also_masking(mut self, name: &str, value: &str) -> Self {
        self.guarded.push(Secret { name: name.to_owned(), value: value.to_owned() });
        Self::guarding(self.values, self.guarded)
    }

    /// `others` are masked, and not offered.
    fn guarding(values: BTreeMap<String, String>, others: Vec<Secret>) -> Self {
        let secret = values.iter().filter(|(name, _)| !is_setting(name));
        let guarded = secret.map(|(name, value)| trimmed(name, value)).chain(others);
        let guarded: Vec<_> =
            guarded.filter(|secret| secret.value.len() >= MIN_SECRET_BYTES).collect();

        let spellings = guarded.iter().flat_map(|Secret { name, value }| {
            let parts =
                telling_parts(value).into_iter().filter(|part| part.len() >= MIN_SECRET_BYTES);
            let spellings = [value.clone()].into_iter().chain(parts).flat_map(spellings_of);
            spellings.map(move |spelling| (spelling, format!("[secret {name}]")))
        });
        let (spellings, masks): (Vec<_>, _) = spellings.unzip();
        let matcher =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&spellings);
        let matcher = matcher.expect("variables are far below its size limit");
        Self { values, personal: BTreeSet::new(), guarded, matcher, spellings, masks }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.values.keys()
    }

    /// The first secret that several attempts could not use at once, with the reason.
    pub fn unshareable(&self) -> Option<(&String, &'static str)> {
        self.values.iter().find_map(|(name, value)| Some((name, unshareable_login(value)?)))
    }

    /// The names of the secrets that are too short to mask.
    pub fn unguarded(&self) -> impl Iterator<Item = &String> {
        self.names().filter(|name| {
            !is_setting(name) && self.guarded.iter().all(|secret| secret.name != **name)
        })
    }

    pub(crate) fn get(&self, name: &str) -> Option<&String> {
        self.values.get(name)
    }

    pub(crate) fn keyring(&self, forges: Forges) -> Keyring {
        Keyring::of(Holder::new(forges, |name| self.values.get(name).cloned()))
    }

    pub(crate) fn is_personal(&self, name: &str) -> bool {
        self.personal.contains(name)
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

/// A runner may offer these to send claude to a cloud. To guard a region's name would fail every attempt that writes it.
fn is_setting(name: &str) -> bool {
    let mut clouds = WorkerKind::Claude.profile().clouds.iter();
    !name.ends_with("_URL")
        && clouds.any(|cloud| cloud.switch == name || cloud.settings.contains(&name))
}

/// A value read from a file often ends in a newline that is not printed with it.
fn trimmed(name: &str, value: &str) -> Secret {
    Secret { name: name.to_owned(), value: value.trim().to_owned() }
}

/// Braces and PEM's headings stand in many logs, and say nothing of a secret.
fn is_telling(line: &str) -> bool {
    line.len() >= 2 * MIN_SECRET_BYTES && !line.starts_with("-----")
}

fn spellings_of(value: String) -> Vec<String> {
    // A value of several lines may be printed with something between them.
    let lines: Vec<_> =
        value.lines().map(str::trim).filter(|line| is_telling(line)).map(str::to_owned).collect();
    // Agent CLIs print JSON, sometimes with JSON inside it.
    std::iter::successors(Some(value), |text| Some(json_escaped(text)))
        .take(3)
        .chain(lines)
        .collect()
}

/// What a program would take out of a value that is a whole file, and might print alone.
fn telling_parts(value: &str) -> Vec<String> {
    if let Ok(json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(value) {
        return telling_fields(&json);
    }
    let of_line = |line: &str| {
        let password =
            url::Url::parse(line.trim()).ok().and_then(|url| Some(url.password()?.to_owned()));
        let setting = line
            .split_once('=')
            .or_else(|| line.split_once(':'))
            .filter(|(key, _)| names_a_secret(key));
        password.or(setting.map(|(_, value)| value.trim().trim_matches(['"', '\'']).to_owned()))
    };
    value.lines().filter_map(of_line).collect()
}

fn telling_fields(json: &Value) -> Vec<String> {
    let of_field = |(key, value): (&String, &Value)| match value.as_str() {
        Some(text) if names_a_secret(key) => vec![text.trim().to_owned()],
        _ => telling_fields(value),
    };
    let fields = json.as_object().into_iter().flatten().flat_map(of_field);
    fields.chain(json.as_array().into_iter().flatten().flat_map(telling_fields)).collect()
}

/// Masking a user's or a project's name as well would garble the log.
fn names_a_secret(key: &str) -> bool {
    let key = key.trim().to_ascii_lowercase();
    !key.ends_with("uri")
        && ["key", "secret", "token", "pass", "auth"].iter().any(|word| key.contains(word))
}

fn json_escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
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
        Secrets::guarding(
            values.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
            Vec::new(),
        )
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
        let secrets = Secrets::guarding([("KEY".to_owned(), key.to_owned())].into(), Vec::new());
        assert_eq!(secrets.mask(&format!("got {key}.")), "got [secret KEY].");
        assert_eq!(
            secrets.mask(&key.replace('\n', "\r\n> ")),
            "-----BEGIN KEY-----\r\n> {\r\n>   [secret KEY]\r\n> }\r\n> -----END KEY-----"
        );
    }

    #[test]
    fn a_persons_login_replaces_only_those_of_the_same_provider() {
        let replaced = |own: &str, kind: WorkerKind| {
            let mut personal = Personal::default();
            personal.give([(own.to_owned(), "dummy".to_owned())].into());
            personal.replaces(kind.credentials())
        };
        assert_eq!(
            replaced("CLAUDE_CODE_OAUTH_TOKEN", WorkerKind::Claude),
            WorkerKind::Claude.credentials()
        );
        assert_eq!(replaced("OPENAI_API_KEY", WorkerKind::Codex), WorkerKind::Codex.credentials());
        assert_eq!(replaced("OPENAI_API_KEY", WorkerKind::Pi), ["OPENAI_API_KEY"]);
        assert!(replaced("CODEX_API_KEY", WorkerKind::Opencode).is_empty());
    }

    #[test]
    fn a_clouds_region_is_no_secret_and_its_key_is() {
        let values = [
            ("AWS_REGION", "us-east-1"),
            ("CLAUDE_CODE_USE_BEDROCK", "1"),
            ("AWS_SESSION_TOKEN", "dummy-token"),
        ];
        let secrets = Secrets::guarding(
            values.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
            Vec::new(),
        );
        assert_eq!(secrets.mask("us-east-1 dummy-token"), "us-east-1 [secret AWS_SESSION_TOKEN]");
        assert_eq!(secrets.unguarded().count(), 0);
    }

    #[test]
    fn ordinary_output_is_not_held_back() {
        assert_eq!(StreamMask::default().push(&secrets(), "working…\n", false), "working…\n");
        assert_eq!(secrets().unguarded().collect::<Vec<_>>(), ["PIN"]);
    }

    #[test]
    fn the_secret_parts_of_a_file_are_masked_on_their_own() {
        let account = r#"{"project_id": "my-project", "private_key": "-----BEGIN-----\nline-of-the-dummy-key\n"}"#;
        let files = [
            ("ENV", "DB_USER=postgres\nDB_PASSWORD='hunter2'"),
            ("JSON", account),
            ("GIT", "https://me:hunter3@host"),
        ];
        let secrets = Secrets::guarding(
            files.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
            Vec::new(),
        );
        assert_eq!(
            secrets.mask("postgres hunter2 my-project 2 line-of-the-dummy-key hunter3"),
            "postgres [secret ENV] my-project 2 [secret JSON] [secret GIT]"
        );
    }
}
