//! Speaks to the identity provider. It is asked afresh at each sign-on, so that a new signing key
//! counts at once, and a provider that is down holds up nothing else.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hexfleet_kernel::text;
use hexfleet_protocol::root_cause;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreErrorResponseType, CoreIdToken,
    CoreProviderMetadata,
};
use openidconnect::{
    AccessToken, AuthType, AuthorizationCode, ClaimsVerificationError, ClientId, ClientSecret,
    CsrfToken, DiscoveryError, EndpointMaybeSet, EndpointNotSet, EndpointSet, IssuerUrl, Nonce,
    OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RequestTokenError,
    Scope, TokenResponse, UserInfoUrl,
};
use reqwest::StatusCode;
use serde_json::{Map, Value};

use super::claims::Claims;
use super::{SignOnError, SignOnOptions, Ticket};

const CALL_BOUND: Duration = Duration::from_secs(8);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

#[derive(Clone)]
pub(crate) struct IdentityProvider {
    pub(crate) options: SignOnOptions,
    http: reqwest::Client,
}

fn unusable(error: impl std::error::Error + 'static) -> SignOnError {
    SignOnError::Provider(text::gist(&root_cause(&error)))
}

impl IdentityProvider {
    pub(crate) fn new(options: SignOnOptions) -> reqwest::Result<Self> {
        // A redirect could lead the client's secret elsewhere.
        let http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(CALL_BOUND);
        let http = options
            .authorities
            .iter()
            .cloned()
            .fold(http, reqwest::ClientBuilder::add_root_certificate);
        Ok(Self { options, http: http.build()? })
    }

    /// Some providers' issuers end in a slash, and operators cannot be expected to know which.
    async fn discover(&self) -> Result<CoreProviderMetadata, SignOnError> {
        let bare = self.options.issuer.trim_end_matches('/');
        let discover = |issuer: String| async {
            let issuer = IssuerUrl::new(issuer).map_err(DiscoveryError::UrlParse)?;
            CoreProviderMetadata::discover_async(issuer, &self.http).await
        };
        match discover(bare.to_owned()).await {
            Err(DiscoveryError::Validation(_)) => discover(format!("{bare}/")).await,
            found => found,
        }
        .map_err(unusable)
    }

    /// A mistake in the issuer would otherwise show only when somebody signs in.
    pub(crate) async fn warn_if_unusable(&self) {
        if let Err(SignOnError::Provider(why)) = self.discover().await {
            tracing::warn!(
                "nobody can sign on for now, since {} gives no OpenID configuration ({why}); check --oidc-issuer",
                self.options.issuer
            );
        }
    }

    fn client(&self, metadata: CoreProviderMetadata) -> Result<Client, SignOnError> {
        let SignOnOptions { client_id, client_secret, redirect_url, .. } = self.options.clone();
        let takes_only_post =
            metadata.token_endpoint_auth_methods_supported().is_some_and(|methods| {
                methods.contains(&CoreClientAuthMethod::ClientSecretPost)
                    && !methods.contains(&CoreClientAuthMethod::ClientSecretBasic)
            });
        let (id, secret) = (ClientId::new(client_id), client_secret.map(ClientSecret::new));
        Ok(CoreClient::from_provider_metadata(metadata, id, secret)
            .set_auth_type(if takes_only_post {
                AuthType::RequestBody
            } else {
                AuthType::BasicAuth
            })
            .set_redirect_uri(RedirectUrl::new(redirect_url).map_err(unusable)?))
    }

    /// The provider's page on which the person signs in.
    pub(super) async fn page_for(&self, ticket: Ticket) -> Result<String, SignOnError> {
        let metadata = self.discover().await?;
        // Some providers refuse a scope that they do not know.
        let has_groups =
            metadata.scopes_supported().into_iter().flatten().any(|scope| **scope == "groups");
        let usual = ["profile", "email"].into_iter().chain(has_groups.then_some("groups"));
        let scopes =
            self.options.scopes.clone().unwrap_or_else(|| usual.map(str::to_owned).collect());
        let Ticket { state, nonce, verifier } = ticket;
        let challenge =
            PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(verifier));
        let client = self.client(metadata)?;
        let flow = CoreAuthenticationFlow::AuthorizationCode;
        let request = client.authorize_url(flow, || CsrfToken::new(state), || Nonce::new(nonce));
        let scopes = scopes.into_iter().filter(|scope| scope != "openid").map(Scope::new);
        Ok(request.add_scopes(scopes).set_pkce_challenge(challenge).url().0.into())
    }

    /// The subject and the claims of whoever `code` stands for.
    pub(super) async fn exchange(
        &self,
        ticket: &Ticket,
        code: String,
    ) -> Result<(String, Claims), SignOnError> {
        let client = self.client(self.discover().await?)?;
        let redeem = async |client: Client| {
            let request =
                client.exchange_code(AuthorizationCode::new(code.clone())).map_err(unusable)?;
            let request = request.set_pkce_verifier(PkceCodeVerifier::new(ticket.verifier.clone()));
            Ok(request.request_async(&self.http).await)
        };
        let answer = match redeem(client.clone()).await? {
            // A provider lists the ways in which clients may log in, and not the one that ours is registered for.
            Err(RequestTokenError::ServerResponse(said))
                if *said.error() == CoreErrorResponseType::InvalidClient =>
            {
                redeem(client.clone().set_auth_type(AuthType::RequestBody)).await?
            }
            answer => answer,
        };
        let answer = answer.map_err(|error| match error {
            RequestTokenError::ServerResponse(said) => {
                SignOnError::Declined(text::gist(&said.to_string()))
            }
            other => unusable(other),
        })?;
        let token =
            answer.id_token().ok_or_else(|| SignOnError::BadToken("there is none".to_owned()))?;
        let (subject, claims) = self.verify(&client, token, ticket)?;

        // Many providers keep the ID token small, and give the rest only at this endpoint.
        let name_claim = self.options.name_claim.as_deref().unwrap_or("preferred_username");
        let is_lacking = claims.name(Some(name_claim)).is_err()
            || claims.get(&self.options.groups_claim).is_none();
        match client.user_info_url().filter(|_| is_lacking) {
            Some(url) => {
                Ok((subject, self.with_user_info(claims, url, answer.access_token()).await?))
            }
            None => Ok((subject, claims)),
        }
    }

    async fn with_user_info(
        &self,
        claims: Claims,
        url: &UserInfoUrl,
        token: &AccessToken,
    ) -> Result<Claims, SignOnError> {
        let request = self.http.get(url.url().clone()).bearer_auth(token.secret());
        let read = async { request.send().await?.error_for_status()?.bytes().await };
        let more = match read.await {
            Ok(body) => serde_json::from_slice::<Map<String, Value>>(&body).ok(),
            Err(error)
                if matches!(
                    error.status(),
                    Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
                ) =>
            {
                None
            }
            // Going on after a passing fault would take the person's groups from them.
            Err(error) => return Err(unusable(error)),
        };
        // AD FS refuses the call, and some providers sign their answer. The ID token may be enough.
        let Some(mut more) = more else { return Ok(claims) };
        if more.get("sub") != claims.0.get("sub") {
            return Err(SignOnError::BadToken("the user info is about someone else".to_owned()));
        }
        more.extend(claims.0.into_iter().filter(|(_, value)| !value.is_null()));
        Ok(Claims(more))
    }

    fn verify(
        &self,
        client: &Client,
        token: &CoreIdToken,
        ticket: &Ticket,
    ) -> Result<(String, Claims), SignOnError> {
        let verifier = client.id_token_verifier().set_other_audience_verifier_fn(|_| true);
        let verified =
            token.claims(&verifier, &Nonce::new(ticket.nonce.clone())).map_err(|error| {
                SignOnError::BadToken(match &error {
                    ClaimsVerificationError::Expired(_) => {
                        "it has expired; check the clocks of the coordinator and the provider"
                            .to_owned()
                    }
                    ClaimsVerificationError::SignatureVerification(why) => {
                        format!("its signature is not the provider's ({why})")
                    }
                    ClaimsVerificationError::InvalidNonce(_) => {
                        "it was made for another sign-in, so this is a replay".to_owned()
                    }
                    other => text::gist(&other.to_string()),
                })
            })?;
        // A token for several audiences says which of them it was given to.
        let is_for_another = match verified.authorized_party() {
            Some(party) => **party != self.options.client_id,
            None => verified.audiences().len() > 1,
        };
        if is_for_another {
            return Err(SignOnError::BadToken("it was given to another client".to_owned()));
        }
        // The crate keeps only the standard claims, and the groups may be in any other.
        let text = token.to_string();
        let payload = BASE64_URL_SAFE_NO_PAD.decode(text.split('.').nth(1).unwrap_or_default());
        let claims = serde_json::from_slice(&payload.map_err(unusable)?).map_err(unusable)?;
        Ok((verified.subject().to_string(), Claims(claims)))
    }
}
