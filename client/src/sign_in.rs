//! Calls that begin and end sessions and logins.

use hexfleet_protocol::api::people::{CreatedToken, TokenView};
use hexfleet_protocol::api::sign_in::{
    LoginRequest, LoginState, SignInOptions, SignOnBegun, SignOnReturn,
};

use super::{Answer, Client};

impl Client {
    pub async fn sign_in_options(&self) -> Answer<SignInOptions> {
        self.json(self.get(&["sign-in"])).await
    }

    pub async fn begin_sign_on(&self) -> Answer<SignOnBegun> {
        self.json(self.post(&["sign-in", "begin"])).await
    }

    /// Gives a session.
    pub async fn finish_sign_on(&self, back: &SignOnReturn) -> Answer<CreatedToken> {
        self.json(self.post(&["sign-in", "finish"]).json(back)).await
    }

    /// Gives a session that stands for this client's token, and ends with it.
    pub async fn open_session(&self) -> Answer<CreatedToken> {
        self.json(self.post(&["session"])).await
    }

    /// Ends this client's session, or the login that was approved for it. Any other token stays good.
    pub async fn sign_out(&self) -> Answer<()> {
        self.send(self.delete(&["session"])).await.map(drop)
    }

    pub async fn approve_login(&self, request: &LoginRequest) -> Answer<TokenView> {
        self.json(self.post(&["logins"]).json(request)).await
    }

    pub async fn login_state(&self, request: &LoginRequest) -> Answer<LoginState> {
        self.json(self.get(&["logins", request.sha256.as_str()])).await
    }
}
