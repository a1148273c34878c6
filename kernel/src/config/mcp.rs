//! The `mcp:` key, which gives the agent of a role or a node its tools.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sandbox::variable_problem;
use crate::schema::Word;
use crate::source::{Problem, or_empty};

/// By name. `null` removes a server that a lower layer or the role has.
pub type McpServers = BTreeMap<String, Option<McpServer>>;

/// A server of the Model Context Protocol. It has either `command` or `url`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpServer {
    /// The argv of a server that the agent starts in its sandbox.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "or_empty")]
    #[schemars(with = "Vec<Word>")]
    pub command: Vec<String>,
    /// Variables for `command`. `${NAME}` stands for one of `secrets`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "or_empty")]
    #[schemars(with = "BTreeMap<String, Word>")]
    pub env: BTreeMap<String, String>,
    /// The address of a server that speaks streamable HTTP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Sent to `url`. `${NAME}` stands for one of `secrets`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "or_empty")]
    #[schemars(with = "BTreeMap<String, Word>")]
    pub headers: BTreeMap<String, String>,
    /// Names of secrets. `command` gets them as variables. `url` gets a lone one as a bearer token, unless it has `headers`.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "or_empty")]
    pub secrets: Vec<String>,
}

impl McpServer {
    /// The variables of its command, with what `secret` gives for each secret's name.
    pub fn variables(&self, secret: impl Fn(&str) -> String) -> BTreeMap<String, String> {
        let secrets = self.secrets.iter().map(|name| (name.clone(), secret(name)));
        self.filled(&self.env, &secret).into_iter().chain(secrets).collect()
    }

    /// The headers for its URL, likewise.
    pub fn http_headers(&self, secret: impl Fn(&str) -> String) -> BTreeMap<String, String> {
        if let ([only], true) = (&self.secrets[..], self.headers.is_empty()) {
            return [("Authorization".to_owned(), format!("Bearer {}", secret(only)))].into();
        }
        self.filled(&self.headers, &secret)
    }

    fn filled(
        &self,
        values: &BTreeMap<String, String>,
        secret: &impl Fn(&str) -> String,
    ) -> BTreeMap<String, String> {
        let fill = |value: &String| {
            let with =
                |value: String, name: &String| value.replace(&placeholder(name), &secret(name));
            self.secrets.iter().fold(value.clone(), with)
        };
        values.iter().map(|(name, value)| (name.clone(), fill(value))).collect()
    }

    /// What is wrong with it, and the remedy.
    fn problem(&self) -> Option<(String, &'static str)> {
        if let Some(problem) =
            self.secrets.iter().chain(self.env.keys()).find_map(|name| variable_problem(name))
        {
            return Some(problem);
        }
        let is_web = |url: &String| url.starts_with("http://") || url.starts_with("https://");
        let is_sent =
            |name: &String| self.headers.values().any(|value| value.contains(&placeholder(name)));
        let is_bearer = self.headers.is_empty() && self.secrets.len() == 1;
        let has_unknown_name = [&self.env, &self.headers].into_iter().any(|values| {
            self.filled(values, &|_| String::new()).values().any(|value| value.contains("${"))
        });
        let (what, help) = match (&self.url, self.command.is_empty()) {
            (None, true) | (Some(_), false) => {
                ("needs either `command` or `url`", "give it one of them")
            }
            (None, false) if !self.headers.is_empty() => {
                ("has `headers`, and no `url`", "a command takes `env` and `secrets`")
            }
            _ if has_unknown_name => {
                ("has a `${NAME}` that is not among its secrets", "add the name to its `secrets`")
            }
            (None, false) => return None,
            (Some(url), true) if !is_web(url) => {
                ("has a `url` that is not one", "begin it with https:// or http://")
            }
            _ if !self.env.is_empty() => {
                ("has `env`, and no `command`", "a `url` takes `headers` and `secrets`")
            }
            _ if !is_bearer && !self.secrets.iter().all(is_sent) => (
                "has a secret that no header sends",
                "write it as in `headers: {X-Api-Key: \"${NAME}\"}`",
            ),
            _ => return None,
        };
        Some((format!("it {what}"), help))
    }
}

fn placeholder(name: &str) -> String {
    format!("${{{name}}}")
}

/// `owner` is the path of the map that holds this `mcp:` key.
pub(crate) fn mcp_problems(servers: &McpServers, owner: &[&str]) -> Vec<Problem> {
    // Agents make the names of tools from it, and models take only these characters there.
    let is_name = |name: &str| {
        (1..=32).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let problem = |(name, server): (&String, &Option<McpServer>)| {
        let (what, help) = if is_name(name) {
            server.as_ref()?.problem()?
        } else {
            ("its name is not one".to_owned(), "use up to 32 letters, digits, `-` and `_`")
        };
        let message = format!("the MCP server `{name}` cannot be used: {what}");
        Some(Problem::at(&[owner, &["mcp", name]].concat(), message).help(help))
    };
    servers.iter().filter_map(problem).collect()
}

#[cfg(test)]
mod tests {
    use crate::{Config, Plan, Source};

    fn plan(config: &str, agent: &str) -> Result<Plan, String> {
        let config = format!("workers: {{c: {{kind: claude}}, p: {{kind: pi}}}}\n{config}");
        let config =
            Config::merge([&Source::new("c", config)]).map_err(|error| error.to_string())?;
        let graph = format!(
            "{{name: g, entry: a, nodes: {{a: {{agent: {{prompt: p, {agent}}}, on: {{done: end}}}}, end: {{terminal: succeeded}}}}}}"
        );
        Plan::resolve(&Source::new("g", graph), &config).map_err(|error| error.to_string())
    }

    #[test]
    fn a_node_adds_to_its_roles_servers_and_may_remove_one() {
        let role = "roles: {r: {worker: c, mcp: {a: {command: [a], secrets: [A], env: {KEY: 'is ${A}'}}, b: {command: [b], secrets: [B]}}}}";
        let plan =
            plan(role, "role: r, mcp: {b: null, c: {url: 'https://c/mcp', secrets: [C]}}").unwrap();
        let servers = plan.mcp_of(&"a".into());
        assert_eq!(Vec::from_iter(servers.keys()), ["a", "c"]);
        assert_eq!(servers["c"].http_headers(str::to_lowercase)["Authorization"], "Bearer c");
        assert_eq!(servers["a"].variables(str::to_lowercase)["KEY"], "is a");
        assert_eq!(Vec::from_iter(plan.secret_names()), ["A", "C"]);
    }

    #[test]
    fn a_server_that_could_not_work_is_refused_with_the_remedy() {
        for (agent, said) in [
            ("role: c, mcp: {s: {}}", "either `command` or `url`"),
            ("role: c, mcp: {s: {url: 'c/mcp'}}", "begin it with https://"),
            ("role: c, mcp: {'s t': {command: [s]}}", "up to 32 letters"),
            ("role: c, mcp: {s: {command: [s], secrets: [KEY=value]}}", "`KEY…` is not a variable"),
            ("role: c, mcp: {s: {url: 'https://c', secrets: [A, B]}}", "no header sends"),
            (
                "role: c, mcp: {s: {url: 'https://c', headers: {K: '${A}'}}}",
                "not among its secrets",
            ),
            ("role: c, mcp: {s: {command: [s], env: {K: '${A}'}}}", "not among its secrets"),
            ("role: p, mcp: {s: {command: [s]}}", "only claude, codex and ACP agents"),
        ] {
            let error = plan("", agent).unwrap_err();
            assert!(error.contains(said), "{agent}: {error}");
        }
    }
}
