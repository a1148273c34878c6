//! Where a provider is, and the key that it takes. Only a runner's operator names the place.

use std::str::FromStr;

use hexfleet_kernel::config::Provider;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use url::Url;

use super::GatewayError;

pub(super) const X_API_KEY: HeaderName = HeaderName::from_static("x-api-key");

const MIN_SECRET_KEY_BYTES: usize = 16;

/// The value of `--provider`: `NAME` or `NAME=URL`.
#[derive(Debug, Clone)]
pub struct Upstream {
    pub provider: Provider,
    /// A route's path follows this.
    base: Url,
}

impl FromStr for Upstream {
    // The text is left out, since a key may have been put there by mistake.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, url) =
            text.split_once('=').map_or((text, None), |(name, url)| (name, Some(url)));
        let provider = Provider::named(name.trim())
            .ok_or("--provider takes `anthropic` or `openai`, with an optional `=URL`")?;
        let usual = match provider {
            Provider::Anthropic => "https://api.anthropic.com",
            Provider::OpenAi => "https://api.openai.com",
        };
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && (url.password(), url.query(), url.fragment()) == (None, None, None)
        };
        let mut base = Url::parse(url.unwrap_or(usual).trim()).ok().filter(is_plain).ok_or(
            "the URL of --provider must look like https://host[:port][/path], with no login or query",
        )?;
        // OpenAI's clients have the version in their base URL, and Anthropic's do not.
        let path = base.path().trim_end_matches('/').to_owned();
        if ["/messages", "/responses", "/completions"].iter().any(|route| path.ends_with(route)) {
            return Err(
                "the URL of --provider is a base, such as https://host/v1, and not one route's",
            );
        }
        let has_version =
            path.ends_with("/v1") || (provider == Provider::OpenAi && !path.is_empty());
        base.set_path(&if has_version { path } else { format!("{path}/v1") });
        Ok(Self { provider, base })
    }
}

impl Upstream {
    pub(super) fn url(&self, path: &str, query: Option<&str>) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.base.path()));
        url.set_query(query);
        url
    }
}

/// It has no `Debug`, so that it cannot be logged by mistake.
#[derive(Clone)]
pub(super) struct Key {
    pub(super) variable: &'static str,
    value: String,
}

impl Key {
    pub(super) fn find(
        provider: Provider,
        value_of: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, GatewayError> {
        for variable in provider.key_variables() {
            let value = value_of(variable).unwrap_or_default().trim().to_owned();
            if !value.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(GatewayError::BadKey(variable));
            } else if !value.is_empty() {
                return Ok(Some(Self { variable, value }));
            }
        }
        Ok(None)
    }

    pub(super) fn value(&self) -> &str {
        &self.value
    }

    pub(super) fn header(&self) -> (HeaderName, HeaderValue) {
        let (name, text) = match self.variable {
            "ANTHROPIC_API_KEY" => (X_API_KEY, self.value.clone()),
            _ => (AUTHORIZATION, format!("Bearer {}", self.value)),
        };
        let mut value = HeaderValue::try_from(text).expect("`find` takes only visible ASCII");
        value.set_sensitive(true);
        (name, value)
    }

    /// The same for what a model has written. A local server's key may be a word such as `ollama`, and
    /// masking that would garble the model's code.
    pub(super) fn mask_in_output(&self, text: &str) -> String {
        if self.value.len() < MIN_SECRET_KEY_BYTES { text.to_owned() } else { self.mask(text) }
    }

    /// `text` without the key, also where JSON has escaped that.
    pub(super) fn mask(&self, text: &str) -> String {
        let mask = format!("[secret {}]", self.variable);
        let masked = text.replace(&self.value, &mask);
        if self.value.contains('/') {
            masked.replace(&self.value.replace('/', "\\/"), &mask)
        } else {
            masked
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_be_written_as_for_the_providers_own_clients() {
        for (given, url) in [
            ("anthropic", "https://api.anthropic.com/v1/models"),
            ("anthropic=http://corp:8/claude/", "http://corp:8/claude/v1/models"),
            ("anthropic=http://corp/v1", "http://corp/v1/models"),
            ("openai", "https://api.openai.com/v1/models"),
            ("openai=https://corp/compat", "https://corp/compat/models"),
        ] {
            assert_eq!(given.parse::<Upstream>().unwrap().url("models", None).as_str(), url);
        }
        for wrong in [
            "",
            "google",
            "openai=",
            "openai=sk-key",
            "openai=https://me:pw@corp",
            "openai=ftp://corp",
            "anthropic=https://corp/v1/messages",
        ] {
            assert!(wrong.parse::<Upstream>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_key_that_may_be_a_plain_word_is_left_in_a_models_output() {
        let masked = |value: &str| {
            let key = Key { variable: "OPENAI_API_KEY", value: value.to_owned() };
            [key.mask_in_output(value), key.mask(value)]
        };
        assert_eq!(masked("ollama"), ["ollama", "[secret OPENAI_API_KEY]"]);
        assert_eq!(masked("dummy-real-key-1234"), ["[secret OPENAI_API_KEY]"; 2]);
    }
}
