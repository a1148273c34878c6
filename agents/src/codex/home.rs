//! The user's own config of codex, as far as it names a provider of models.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

#[derive(Deserialize, Default)]
#[serde(default)]
struct Config {
    model_provider: Option<String>,
    model_providers: BTreeMap<String, Provider>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(crate) struct Provider {
    #[serde(skip)]
    pub(crate) id: String,
    /// The variable that holds its key.
    pub(crate) env_key: Option<String>,
    pub(crate) requires_openai_auth: bool,
}

/// The provider that `config.toml` chooses, if it chooses one. `env` is added to this process's own.
pub(crate) fn own_provider(env: &BTreeMap<String, String>) -> Option<Provider> {
    let moved = env
        .get("CODEX_HOME")
        .map(PathBuf::from)
        .or(std::env::var_os("CODEX_HOME").map(PathBuf::from));
    let folder = moved.or(std::env::home_dir().map(|home| home.join(".codex")))?;
    let mut config: Config =
        toml::from_str(&std::fs::read_to_string(folder.join("config.toml")).ok()?).ok()?;
    let id = config.model_provider?;
    let provider = config.model_providers.remove(&id).unwrap_or_default();
    Some(Provider {
        requires_openai_auth: provider.requires_openai_auth || id == "openai",
        id,
        ..provider
    })
}
