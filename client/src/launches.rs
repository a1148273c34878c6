//! Calls about launches.

use hexfleet_protocol::api::launches::{Launch, LaunchId, LaunchView, NewLaunch};
use reqwest::Method;

use crate::{Client, ClientError};

impl Client {
    pub async fn launch(&self, id: LaunchId, launch: &Launch) -> Result<LaunchView, ClientError> {
        let (kind, request) = launch.on_the_wire();
        let path: Vec<_> = ["v1", "launches"].into_iter().chain(kind).collect();
        let body = NewLaunch { id: Some(id.0.to_string()), request };
        self.json(self.request(Method::POST, &path).json(&body)).await
    }

    pub async fn launch_status(&self, id: LaunchId) -> Result<LaunchView, ClientError> {
        self.json(self.get(&["launches", &id.0.to_string()])).await
    }

    pub async fn cancel_launch(&self, id: LaunchId) -> Result<LaunchView, ClientError> {
        self.json(self.request(Method::DELETE, &["v1", "launches", &id.0.to_string()])).await
    }
}
