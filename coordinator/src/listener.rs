//! The API's socket, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use axum::Router;
use axum_server::tls_rustls::RustlsConfig;
use tokio::net::TcpListener;

use crate::CoordinatorError;

/// Certificates are often short-lived, and renewed in place.
const RELOAD_EVERY: Duration = Duration::from_secs(60);

/// PEM files.
#[derive(Clone)]
pub struct Tls {
    /// The server's own first, and then any intermediate ones.
    pub certificate: PathBuf,
    pub key: PathBuf,
}

pub(crate) struct Listener {
    socket: TcpListener,
    tls: Option<(Tls, RustlsConfig)>,
}

impl Listener {
    pub(crate) async fn bind(
        address: SocketAddr,
        tls: Option<Tls>,
    ) -> Result<Self, CoordinatorError> {
        let socket = TcpListener::bind(address)
            .await
            .map_err(|error| CoordinatorError::Listen(address, error))?;
        let Some(tls) = tls else { return Ok(Self { socket, tls: None }) };
        let config = RustlsConfig::from_pem_file(&tls.certificate, &tls.key)
            .await
            .map_err(CoordinatorError::Tls)?;
        Ok(Self { socket, tls: Some((tls, config)) })
    }

    pub(crate) fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub(crate) async fn serve(self, routes: Router) -> io::Result<()> {
        let Some((files, config)) = self.tls else { return axum::serve(self.socket, routes).await };
        let server = axum_server::from_tcp_rustls(self.socket.into_std()?, config.clone())?;
        let reload = async {
            loop {
                tokio::time::sleep(RELOAD_EVERY).await;
                if let Err(error) =
                    config.reload_from_pem_file(&files.certificate, &files.key).await
                {
                    tracing::warn!("keeping the earlier certificate: {error}");
                }
            }
        };
        tokio::select! {
            ended = server.serve(routes.into_make_service()) => ended,
            never = reload => never,
        }
    }
}
