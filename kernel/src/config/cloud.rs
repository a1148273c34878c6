//! The clouds through which claude can reach its models, in place of Anthropic's own API.

pub struct Cloud {
    pub name: &'static str,
    /// As traces name it.
    pub provider: &'static str,
    /// The variable that sends claude there.
    pub switch: &'static str,
    /// The variables by which it can log in. A runner may hold them for other work, so an agent
    /// gets them only while the switch is on.
    pub credentials: &'static [&'static str],
    /// The variables that say where in the cloud the models are.
    pub settings: &'static [&'static str],
}

pub(super) const CLAUDES_CLOUDS: &[Cloud] = &[
    Cloud {
        name: "Bedrock",
        provider: "aws.bedrock",
        switch: "CLAUDE_CODE_USE_BEDROCK",
        credentials: &[
            "AWS_BEARER_TOKEN_BEDROCK",
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SESSION_TOKEN",
        ],
        settings: &["AWS_REGION", "ANTHROPIC_BEDROCK_BASE_URL"],
    },
    Cloud {
        name: "Vertex",
        provider: "gcp.vertex_ai",
        switch: "CLAUDE_CODE_USE_VERTEX",
        credentials: &[Cloud::GOOGLE_KEY],
        settings: &["CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID", "ANTHROPIC_VERTEX_BASE_URL"],
    },
    Cloud {
        name: "Foundry",
        provider: "azure.ai.inference",
        switch: "CLAUDE_CODE_USE_FOUNDRY",
        credentials: &["ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN"],
        settings: &["ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_FOUNDRY_BASE_URL"],
    },
];

impl Cloud {
    /// Google's libraries take the path of a key's file in it, and hexfleet takes that file's JSON too.
    pub const GOOGLE_KEY: &str = "GOOGLE_APPLICATION_CREDENTIALS";

    pub fn variables(&self) -> impl Iterator<Item = &'static str> {
        [self.switch].into_iter().chain(self.credentials.iter().chain(self.settings).copied())
    }

    /// Whether claude takes this value of a switch for "on".
    pub fn is_on(value: &str) -> bool {
        ["1", "true", "yes", "on"].contains(&value.trim().to_lowercase().as_str())
    }
}
