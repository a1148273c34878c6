//! The runner's end of the stream to a pod. [`crate::control`] says what passes over it.

use std::io::{self, BufReader, BufWriter};
use std::path::PathBuf;

use futures_util::StreamExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::SyncIoBridge;

use crate::control::mirror::{self, Listing};
use crate::control::{HANG_UP, HEARTBEAT_EVERY, MARK};
use crate::session::MAX_REPLY_BYTES;

pub(super) const BUFFER_BYTES: usize = 256 * 1024;

/// Returns once `folders` hold what the attempt has made of them. `session` is the other end of its
/// [`crate::session::Session`], and `joined` is set once that can be used.
pub(super) async fn converse(
    mut down: impl AsyncWrite + Unpin,
    mut up: impl AsyncRead + Unpin,
    session: DuplexStream,
    folders: [PathBuf; 2],
    joined: &watch::Sender<bool>,
) -> io::Result<()> {
    upload(folders.clone(), &mut down).await?;
    let (requests, mut replies) = tokio::io::split(session);
    let listen = async {
        up.read_u32().await?;
        joined.send_replace(true);
        while let length @ 1.. = up.read_u32().await? {
            let mut body = vec![0; (length as usize).min(MAX_REPLY_BYTES)];
            up.read_exact(&mut body).await?;
            // A session that has hung up wants no more.
            let _ = replies.write_all(&[&length.to_be_bytes(), &body[..]].concat()).await;
        }
        let _ = replies.shutdown().await;
        download(folders, up).await
    };
    tokio::select! {
        downloaded = listen => downloaded,
        Err(error) = speak(requests, down) => Err(error),
    }
}

/// Passes requests on, and keeps the pod alive for as long as it is polled.
async fn speak(
    requests: impl AsyncRead + Unpin,
    mut down: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut requests =
        LengthDelimitedCodec::builder().max_frame_length(usize::MAX).new_read(requests);
    let (mut heartbeats, mut is_open) = (tokio::time::interval(HEARTBEAT_EVERY), true);
    loop {
        let (length, body) = tokio::select! {
            _ = heartbeats.tick() => (MARK, Vec::new()),
            request = requests.next(), if is_open => match request {
                Some(Ok(body)) => (body.len() as u32, body.to_vec()),
                _ => (HANG_UP, Vec::new()),
            },
        };
        is_open &= length != HANG_UP;
        down.write_all(&[&length.to_be_bytes(), &body[..]].concat()).await?;
    }
}

// Each thread has a pipe of its own, which closes if the transfer is given up. The stream's does not.
async fn upload(folders: [PathBuf; 2], down: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    let (ours, theirs) = duplex(BUFFER_BYTES);
    let mut to = BufWriter::with_capacity(BUFFER_BYTES, SyncIoBridge::new(theirs));
    let sending = spawn_blocking(move || {
        folders.iter().try_for_each(|folder| mirror::send(folder, &Listing::default(), &mut to))
    });
    tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(BUFFER_BYTES, ours), down).await?;
    sending.await?
}

async fn download(folders: [PathBuf; 2], up: impl AsyncRead + Unpin) -> io::Result<()> {
    let (mut ours, theirs) = duplex(BUFFER_BYTES);
    let mut from = BufReader::with_capacity(BUFFER_BYTES, SyncIoBridge::new(theirs));
    let receiving = spawn_blocking(move || {
        folders.iter().try_for_each(|folder| mirror::receive(folder, &mut from))
    });
    let feed = async move {
        let mut up = tokio::io::BufReader::with_capacity(BUFFER_BYTES, up);
        let _ = tokio::io::copy_buf(&mut up, &mut ours).await;
        drop(ours);
        std::future::pending().await
    };
    tokio::select! {
        received = receiving => received?,
        never = feed => never,
    }
}
