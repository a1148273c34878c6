//! Calls about people, the pool and batches.

use hexfleet_kernel::{Person, SecretName, TokenName};
use hexfleet_protocol::api::batches::{BatchPage, BatchRequest, BatchView, TaskPage};
use hexfleet_protocol::api::people::{
    CreatedToken, Identity, NewOwnToken, NewSecret, NewToken, Revocation, SecretList, TokenList,
};
use hexfleet_protocol::api::pool::{PoolCommand, PoolLog, PoolView, QueueView};
use hexfleet_protocol::api::{PageQuery, Slice};
use hexfleet_protocol::usage::{UsageQuery, UsageReport};

use super::{Answer, Client, TRANSFER_BOUND};

impl Client {
    pub async fn me(&self) -> Answer<Identity> {
        self.json(self.get(&["me"])).await
    }

    pub async fn create_token(&self, new: &NewToken) -> Answer<CreatedToken> {
        self.json(self.post(&["tokens"]).json(new)).await
    }

    pub async fn tokens(&self) -> Answer<TokenList> {
        self.json(self.get(&["tokens"])).await
    }

    pub async fn revoke_token(&self, name: &Person, revocation: &Revocation) -> Answer<TokenList> {
        self.json(self.delete(&["tokens", name.as_str()]).query(revocation)).await
    }

    pub async fn own_tokens(&self) -> Answer<TokenList> {
        self.json(self.get(&["me", "tokens"])).await
    }

    pub async fn create_own_token(&self, new: &NewOwnToken) -> Answer<CreatedToken> {
        self.json(self.post(&["me", "tokens"]).json(new)).await
    }

    pub async fn revoke_own_token(&self, name: &TokenName) -> Answer<TokenList> {
        self.json(self.delete(&["me", "tokens", name.as_str()])).await
    }

    pub async fn secrets(&self) -> Answer<SecretList> {
        self.json(self.get(&["secrets"])).await
    }

    pub async fn set_secret(&self, name: &SecretName, new: &NewSecret) -> Answer<SecretList> {
        self.json(self.put(&["secrets", name.as_str()]).json(new)).await
    }

    pub async fn remove_secret(&self, name: &SecretName) -> Answer<SecretList> {
        self.json(self.delete(&["secrets", name.as_str()])).await
    }

    pub async fn pool(&self) -> Answer<PoolView> {
        self.json(self.get(&["pool"])).await
    }

    pub async fn command_pool(&self, command: &PoolCommand) -> Answer<PoolView> {
        self.json(self.post(&["pool", "commands"]).json(command)).await
    }

    pub async fn pool_events(&self, slice: Slice) -> Answer<PoolLog> {
        self.json(self.get(&["pool", "events"]).query(&slice)).await
    }

    pub async fn queue(&self, slice: Slice) -> Answer<QueueView> {
        self.json(self.get(&["queue"]).query(&slice)).await
    }

    pub async fn usage(&self, query: &UsageQuery) -> Answer<UsageReport> {
        self.json(self.get(&["usage"]).query(query)).await
    }

    pub async fn batches(&self, query: &PageQuery) -> Answer<BatchPage> {
        self.json(self.get(&["batches"]).query(query)).await
    }

    pub async fn batch(&self, batch: &str) -> Answer<BatchView> {
        self.json(self.get(&["batches", batch])).await
    }

    pub async fn tasks(&self, batch: &str, slice: Slice) -> Answer<TaskPage> {
        self.json(self.get(&["batches", batch, "tasks"]).query(&slice)).await
    }

    pub async fn command_batch(&self, batch: &str, request: &BatchRequest) -> Answer<BatchView> {
        let path = ["batches", batch, "commands"];
        self.json(self.post(&path).timeout(TRANSFER_BOUND).json(request)).await
    }
}
