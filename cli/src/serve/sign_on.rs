//! The coordinator's flags for single sign-on.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use hexfleet_client::{Server, authorities};
use hexfleet_coordinator::{PublicUrl, SignOnOptions};
use hexfleet_kernel::Group;
use hexfleet_protocol::api::people::Rank;

use crate::args::{Names, parse_groups};
use crate::board::CALLBACK_PATH;
use crate::error::{Result, refuse};
use crate::login::variable;

#[derive(clap::Args)]
#[command(next_help_heading = "Single sign-on")]
pub(super) struct SignOnArgs {
    /// The OpenID Connect provider that people sign in with. It needs --public-url
    #[arg(long, env = "HEXFLEET_OIDC_ISSUER", value_name = "URL")]
    oidc_issuer: Option<String>,
    /// The fleet's client id there. Its secret is in HEXFLEET_OIDC_CLIENT_SECRET
    #[arg(long, env = "HEXFLEET_OIDC_CLIENT_ID", value_name = "ID")]
    oidc_client_id: Option<String>,
    /// The groups whose people are admins, with commas between them
    #[arg(long, env = "HEXFLEET_OIDC_ADMINS", value_name = "GROUPS", value_parser = parse_groups)]
    oidc_admins: Vec<Names<Group>>,
    /// The groups whose people are members. `*` is everyone whom the provider lets in
    #[arg(long, env = "HEXFLEET_OIDC_MEMBERS", value_name = "GROUPS", value_parser = parse_groups)]
    oidc_members: Vec<Names<Group>>,
    /// The groups whose people are viewers
    #[arg(long, env = "HEXFLEET_OIDC_VIEWERS", value_name = "GROUPS", value_parser = parse_groups)]
    oidc_viewers: Vec<Names<Group>>,
    /// The claim that lists a person's groups. It may be a path, such as realm_access.roles
    #[arg(
        long,
        env = "HEXFLEET_OIDC_GROUPS_CLAIM",
        value_name = "CLAIM",
        default_value = "groups"
    )]
    oidc_groups_claim: String,
    /// The claim that has a person's name [default: preferred_username, or else email]
    #[arg(long, env = "HEXFLEET_OIDC_NAME_CLAIM", value_name = "CLAIM")]
    oidc_name_claim: Option<String>,
    /// The scopes to ask for [default: profile, email and, if the provider has it, groups]
    #[arg(long, env = "HEXFLEET_OIDC_SCOPES", value_name = "SCOPES")]
    oidc_scopes: Option<String>,
    /// How long a sign-on lasts, with the logins and tokens that are made from it
    #[arg(long, env = "HEXFLEET_OIDC_LIFETIME", value_name = "DURATION", default_value = "7days", value_parser = humantime::parse_duration)]
    oidc_lifetime: Duration,
}

/// An empty one counts as not given.
fn given(flag: &Option<String>) -> Option<String> {
    flag.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned)
}

impl SignOnArgs {
    pub(super) fn options(
        &self,
        public_url: Option<&PublicUrl>,
        ca: Option<&Path>,
    ) -> Result<Option<SignOnOptions>> {
        let by_role = [
            (&self.oidc_viewers, Rank::Viewer),
            (&self.oidc_members, Rank::Member),
            (&self.oidc_admins, Rank::Admin),
        ];
        let roles: BTreeMap<_, _> = by_role
            .into_iter()
            .flat_map(|(groups, role)| {
                groups.iter().cloned().flatten().map(move |group| (group, role))
            })
            .collect();
        let (issuer, client_id) = match (given(&self.oidc_issuer), given(&self.oidc_client_id)) {
            (None, None) if roles.is_empty() => return Ok(None),
            (Some(issuer), Some(client_id)) => (issuer, client_id),
            _ => return refuse("single sign-on needs both --oidc-issuer and --oidc-client-id"),
        };
        let issuer = issuer.trim_end_matches("/.well-known/openid-configuration").to_owned();
        let Ok(address) = issuer.parse::<Server>() else {
            return refuse(format!(
                "--oidc-issuer {issuer:?} must look like https://login.example.com"
            ));
        };
        let Some(public_url) = public_url else {
            return refuse(
                "single sign-on needs --public-url, which is where browsers reach the board",
            );
        };
        if public_url.prefix().ends_with(CALLBACK_PATH) {
            return refuse(format!(
                "--public-url is the board's own address; leave out {CALLBACK_PATH}"
            ));
        }
        if roles.is_empty() {
            return refuse(
                "single sign-on would let nobody in; name groups with --oidc-admins, --oidc-members or --oidc-viewers",
            );
        }
        if self.oidc_lifetime < Duration::from_secs(1) {
            return refuse("--oidc-lifetime is too short to sign in; give a duration such as 12h");
        }
        if address.is_exposed() {
            crate::console::warning(
                "--oidc-issuer has no TLS, so whoever is on the way there can sign in as anyone",
            );
        }
        let words = |text: String| {
            text.split([',', ' ']).filter(|word| !word.is_empty()).map(str::to_owned).collect()
        };
        Ok(Some(SignOnOptions {
            issuer,
            client_id,
            client_secret: given(&variable("HEXFLEET_OIDC_CLIENT_SECRET")),
            redirect_url: format!("{public_url}{CALLBACK_PATH}"),
            scopes: given(&self.oidc_scopes).map(words),
            name_claim: given(&self.oidc_name_claim),
            groups_claim: self.oidc_groups_claim.clone(),
            roles,
            lifetime: self.oidc_lifetime,
            authorities: authorities(ca)?,
        }))
    }
}
