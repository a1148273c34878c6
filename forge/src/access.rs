//! Whether a delivery's logins will do, as far as the forge can say before any work is done.

use hexfleet_kernel::delivery::{Delivery, DeliveryMode, DeliveryStyle, Remote};

use crate::{Access, Error, GitRoute, Keyring, Permission, gitea};

impl Keyring {
    /// Returns the doubts that remain, or else the definite reason why `delivery` would fail. `pushing`
    /// is what git has said on `route`.
    pub async fn check_access(
        &self,
        delivery: &Delivery,
        urls: &[Remote],
        route: &GitRoute,
        pushing: &Permission,
    ) -> Result<Vec<String>, String> {
        let url = delivery.remote.url();
        let mut doubts = Vec::new();
        match pushing {
            Permission::Granted if route.is_by_token => {
                if let Some(why) = self.lack_that_git_misses(urls).await {
                    return Err(format!("git may not push to {url}: {why}"));
                }
            }
            Permission::Granted => {}
            Permission::Unknown(said) => {
                doubts.push(format!("it is not known whether git may push to {url}: {said}"))
            }
            Permission::Denied(said) => {
                return Err(format!(
                    "git may not push to {url}: {}. git says: {said}",
                    self.lack_for_push(urls).await
                ));
            }
        }
        doubts.extend(self.check_forge(delivery, urls).await?);
        Ok(doubts)
    }

    async fn check_forge(
        &self,
        delivery: &Delivery,
        urls: &[Remote],
    ) -> Result<Vec<String>, String> {
        if delivery.style.signs() && self.secret(DeliveryStyle::SIGNING_KEY).is_none() {
            return Err(format!(
                "`delivery.sign` needs a private ssh key; set {key}, or on a fleet `hexfleet secret set {key} < KEY`",
                key = DeliveryStyle::SIGNING_KEY
            ));
        } else if delivery.mode == DeliveryMode::Branch {
            return Ok(Vec::new());
        }
        let forge = match self.connect(urls) {
            Ok(forge) => forge,
            Err(Error::UnknownHost(_)) if delivery.pushes_to_target() => return Ok(Vec::new()),
            Err(error) => return Err(error.to_string()),
        };
        let kind = forge.kind();
        Ok(match forge.access().await {
            Ok(Access { open_pull: Permission::Granted, .. }) => Vec::new(),
            Ok(Access { open_pull: Permission::Denied(why), .. })
                if !delivery.pushes_to_target() =>
            {
                return Err(format!("the login for {kind} may not open a pull request: {why}"));
            }
            // A merge needs a pull request only if its target turns out to be protected.
            Ok(Access {
                open_pull: Permission::Denied(why) | Permission::Unknown(why), ..
            }) => {
                vec![format!("the login for {kind} may be unable to open a pull request: {why}")]
            }
            Err(error @ (Error::Refused { status: 401, .. } | Error::BadLogin { .. })) => {
                return Err(error.to_string());
            }
            Err(error) => vec![format!("the login for {kind} could not be checked: {error}")],
        })
    }

    /// Gitea lets a reader begin a push, since one may open a pull request that way.
    async fn lack_that_git_misses(&self, urls: &[Remote]) -> Option<String> {
        let forge =
            self.connect(urls).ok().filter(|forge| forge.kind().name == gitea::KIND.name)?;
        match forge.access().await.ok()?.push {
            Permission::Denied(why) => Some(why),
            Permission::Granted | Permission::Unknown(_) => None,
        }
    }

    /// What is lacking, once git has been refused a push.
    async fn lack_for_push(&self, urls: &[Remote]) -> String {
        let usual = || "its login needs write access to the repository".to_owned();
        match self.connect(urls) {
            Ok(forge) => match forge.access().await.map(|access| access.push) {
                Ok(Permission::Denied(why) | Permission::Unknown(why)) => why,
                Ok(Permission::Granted) | Err(_) => usual(),
            },
            Err(Error::UnknownHost(_)) => {
                format!("{}, by a key or by the secret {}", usual(), Remote::CREDENTIALS)
            }
            Err(error) => error.to_string(),
        }
    }
}
