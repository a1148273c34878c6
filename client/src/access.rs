//! Calls about who may do what, and about the audit log.

use hexfleet_kernel::Credential;
use hexfleet_protocol::api::EventList;
use hexfleet_protocol::api::access::{AccessList, AccessRule, RuleQuery};
use hexfleet_protocol::api::audit::{AuditPage, AuditQuery};
use hexfleet_protocol::api::pool::RunnerList;
use hexfleet_protocol::journal::Entry;
use hexfleet_protocol::limits::CredentialLimit;
use hexfleet_protocol::view::RunView;

use super::{Answer, Client};

impl Client {
    pub async fn access_rules(&self) -> Answer<AccessList> {
        self.json(self.get(&["access"])).await
    }

    pub async fn set_access_rule(&self, rule: &AccessRule) -> Answer<AccessList> {
        self.json(self.put(&["access"]).json(rule)).await
    }

    pub async fn remove_access_rule(&self, query: &RuleQuery) -> Answer<AccessList> {
        self.json(self.delete(&["access"]).query(query)).await
    }

    pub async fn audit(&self, query: &AuditQuery) -> Answer<AuditPage> {
        self.json(self.get(&["audit"]).query(query)).await
    }

    /// A limit that names nothing lifts the earlier one.
    pub async fn limit_credential(
        &self,
        credential: &Credential,
        limit: &CredentialLimit,
    ) -> Answer<RunnerList> {
        self.json(self.put(&["credentials", credential.as_str(), "limit"]).json(limit)).await
    }

    /// Gives admins leave to retry or revise the run in its owner's name, or takes that back.
    pub async fn delegate(&self, run: &str, is_given: bool) -> Answer<RunView> {
        let path = ["runs", run, "delegation"];
        self.json(if is_given { self.put(&path) } else { self.delete(&path) }).await
    }

    /// The run's journal. The audit log records that it was exported.
    pub async fn export(&self, run: &str) -> Answer<Vec<Entry>> {
        self.json(self.post(&["runs", run, "exports"])).await.map(|list: EventList| list.entries)
    }
}
