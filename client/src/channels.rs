//! Calls about the channels at which people hear of runs.

use hexfleet_protocol::api::channels::{
    ChannelList, ChannelName, ChannelTest, NewChannel, StoredChannel, Whose,
};

use super::{Answer, Client};

fn path<'a>(whose: Whose, rest: &[&'a str]) -> Vec<&'a str> {
    match whose {
        Whose::Own => [&["me", "channels"], rest].concat(),
        Whose::Team => [&["channels"], rest].concat(),
    }
}

impl Client {
    pub async fn channels(&self, whose: Whose) -> Answer<ChannelList> {
        self.json(self.get(&path(whose, &[]))).await
    }

    pub async fn set_channel(
        &self,
        whose: Whose,
        name: &ChannelName,
        new: &NewChannel,
    ) -> Answer<StoredChannel> {
        self.json(self.put(&path(whose, &[name.as_str()])).json(new)).await
    }

    pub async fn remove_channel(&self, whose: Whose, name: &ChannelName) -> Answer<ChannelList> {
        self.json(self.delete(&path(whose, &[name.as_str()]))).await
    }

    pub async fn test_channel(&self, whose: Whose, name: &ChannelName) -> Answer<ChannelTest> {
        self.json(self.post(&path(whose, &[name.as_str(), "tests"]))).await
    }
}
