//! Calls about the team's config.

use hexfleet_protocol::api::team::{TeamConfig, TeamFiles, TeamHistory, TeamPush, TeamQuery};

use super::{Answer, Client};

impl Client {
    pub async fn team_config(&self, query: &TeamQuery) -> Answer<TeamConfig> {
        self.json(self.get(&["team"]).query(query)).await
    }

    /// Store the harness first.
    pub async fn push_team_config(&self, files: &TeamFiles) -> Answer<TeamPush> {
        self.json(self.put(&["team"]).json(files)).await
    }

    pub async fn team_history(&self) -> Answer<TeamHistory> {
        self.json(self.get(&["team", "history"])).await
    }
}
