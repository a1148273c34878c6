//! Calls about triggers.

use std::time::Duration;

use hexfleet_kernel::TriggerName;
use hexfleet_protocol::api::triggers::{
    Fire, Fired, NewTrigger, TriggerList, TriggerQuery, TriggerView,
};

use super::{Answer, Client};

/// The coordinator first has a runner clone the repository, and asks the forge.
const CHECK_BOUND: Duration = Duration::from_secs(120);

impl Client {
    pub async fn triggers(&self) -> Answer<TriggerList> {
        self.json(self.get(&["triggers"])).await
    }

    pub async fn trigger(&self, name: &TriggerName, query: TriggerQuery) -> Answer<TriggerView> {
        self.json(self.get(&["triggers", name.as_str()]).query(&query)).await
    }

    pub async fn set_trigger(&self, name: &TriggerName, new: &NewTrigger) -> Answer<TriggerView> {
        self.json(self.put(&["triggers", name.as_str()]).json(new).timeout(CHECK_BOUND)).await
    }

    pub async fn remove_trigger(&self, name: &TriggerName) -> Answer<TriggerView> {
        self.json(self.delete(&["triggers", name.as_str()])).await
    }

    pub async fn pause_trigger(&self, name: &TriggerName, pauses: bool) -> Answer<TriggerView> {
        let path = ["triggers", name.as_str(), "pause"];
        self.json(if pauses { self.put(&path) } else { self.delete(&path) }).await
    }

    pub async fn fire_trigger(&self, name: &TriggerName, fire: &Fire) -> Answer<Fired> {
        let post = self.post(&["triggers", name.as_str(), "events"]);
        self.json(post.json(fire).timeout(CHECK_BOUND)).await
    }
}
