//! Why a coordinator cannot begin to use JetStream, and what its operator can do about that.

use async_nats::Client;
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::{CreateStreamError, CreateStreamErrorKind};

use super::{StoreError, server};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("it is not enabled. Start nats-server with -js, or with hexfleet's deploy/nats.conf")]
    Disabled,
    #[error(
        "it is not enabled for this user's account. Give the account `jetstream`, as hexfleet's deploy/nats.conf does"
    )]
    DisabledForAccount,
    #[error("its max_payload is under 1 MB. Raise that in NATS's config")]
    SmallPayload,
    #[error(
        "--replicas {0} needs a cluster, and this NATS is in none. Start {0} nodes with hexfleet's \
         deploy/nats-cluster.conf, or leave --replicas out"
    )]
    NoCluster(usize),
    #[error(
        "--replicas {0} needs as many nodes, and its cluster has fewer that take part. Start any that is \
         down and restart any that has not joined, or lower --replicas"
    )]
    TooFewNodes(usize),
    #[error(
        "--replicas {0} needs as many nodes, and these run but have not joined its cluster: {1}. If that \
         lasts, restart them, with GOMAXPROCS=1 if they are NATS 2.10"
    )]
    NotJoined(usize, String),
    #[error(
        "its cluster has no leader. Start a majority of its nodes, and let each reach the others' routes"
    )]
    NoLeader,
    #[error(
        "it does not answer. Check that it runs, on a majority of nodes if it is a cluster, and that this \
         user may use it, as one from `hexfleet credential NAME --coordinator` may"
    )]
    NoAnswer,
    #[error("{0}. Raise NATS's limits on storage and streams, the account's too")]
    NoRoom(String),
    #[error(
        "another stream already takes subjects under `hexfleet.`. Give hexfleet an account of its own, as \
         its deploy/nats.conf does"
    )]
    SubjectsTaken,
    #[error("{0}. Look for the cause in nats-server's log")]
    Other(String),
}

impl Obstacle {
    /// For a stream of `replicas` copies that could be neither found nor made.
    pub(super) async fn behind(error: CreateStreamError, nats: &Client, replicas: usize) -> Self {
        let said = match error.kind() {
            CreateStreamErrorKind::JetStream(said) => said,
            CreateStreamErrorKind::TimedOut | CreateStreamErrorKind::JetStreamUnavailable => {
                return Self::NoAnswer;
            }
            _ => return Self::Other(error.to_string()),
        };
        match said.error_code() {
            ErrorCode::JETSTREAM_NOT_ENABLED => Self::Disabled,
            ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT => Self::DisabledForAccount,
            ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED => Self::NoCluster(replicas),
            ErrorCode::CLUSTER_NOT_AVAILABLE => Self::NoLeader,
            ErrorCode::CLUSTER_NO_PEERS => {
                let outsiders = server::not_joined(nats).await;
                if outsiders.is_empty() {
                    Self::TooFewNodes(replicas)
                } else {
                    Self::NotJoined(replicas, outsiders.join(", "))
                }
            }
            ErrorCode::INSUFFICIENT_RESOURCES
            | ErrorCode::ACCOUNT_RESOURCES_EXCEEDED
            | ErrorCode::STORAGE_RESOURCES_EXCEEDED
            | ErrorCode::MAXIMUM_STREAMS_LIMIT => Self::NoRoom(said.to_string()),
            ErrorCode::STREAM_SUBJECT_OVERLAP => Self::SubjectsTaken,
            _ => Self::Other(said.to_string()),
        }
    }
}

impl From<StoreError> for Obstacle {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(cause) => Self::Other(cause),
            // `prune`, the usual remedy, needs a coordinator that runs.
            StoreError::Full => Self::NoRoom("its store is full".to_owned()),
        }
    }
}
