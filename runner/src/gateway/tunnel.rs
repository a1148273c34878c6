//! The runner's end of [`crate::shim`]'s tunnel: it sorts connections out of a sandbox's session.
//!
//! The shim lives in the sandbox, so it is not trusted to keep to its window or to few connections.

use std::collections::HashMap;
use std::io;

use futures_util::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::codec::LengthDelimitedCodec;

use crate::session::Session;
use crate::shim::frame::{Reply, Request, Segment};

const MAX_CONNECTIONS: usize = 256;
const SESSION_BUFFER_BYTES: usize = 64 * 1024;
const READ_BYTES: usize = 8 * 1024;
const QUEUED_FRAMES: usize = 64;

/// Has the shim listen at `address`, and returns its port. No process may have started yet.
pub(super) async fn listen(session: &mut Session, address: &str) -> io::Result<u16> {
    session.send(&Request::Listen(address.to_owned())).await?;
    match session.next().await? {
        Reply::Listening(port) => port.map_err(io::Error::other),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// Puts itself between `session` and its shim, and gives each new connection to `serve`. The session
/// works only while the returned future is polled, and the shim is hung up on once that is dropped.
pub(super) fn interpose<F: Fn(DuplexStream) + Send>(
    session: &mut Session,
    serve: F,
) -> impl Future<Output = ()> + Send + use<F> {
    let (theirs, ours) = duplex(SESSION_BUFFER_BYTES);
    let (replies, requests) = split(theirs);
    let shim = std::mem::replace(session, Session::new(Box::pin(requests), Box::pin(replies)));
    let Session { requests: mut to_shim, replies: mut from_shim } = shim;
    let (from_session, mut to_session) = split(ours);
    let (outgoing, mut frames) = mpsc::channel(QUEUED_FRAMES);

    let up = async move {
        let mut connections = Connections { open: HashMap::new(), tasks: JoinSet::new(), outgoing };
        while let Some(Ok(body)) = from_shim.next().await {
            match Reply::decode(&body) {
                Some(Reply::Tunnel(id, Segment::Open)) => {
                    if let Some(connection) = connections.open(id).await {
                        serve(connection);
                    }
                }
                Some(Reply::Tunnel(id, segment)) => connections.handle(id, segment),
                _ if write_frame(&mut to_session, &body).await.is_ok() => {}
                _ => return,
            }
        }
    };
    let down = async move {
        let mut requests =
            LengthDelimitedCodec::builder().max_frame_length(usize::MAX).new_read(from_session);
        loop {
            // If the shim has gone, `up` ends, once it has passed on the last replies.
            let _ = tokio::select! {
                request = requests.next() => match request {
                    Some(Ok(body)) => write_frame(&mut to_shim, &body).await,
                    _ => return,
                },
                Some(frame) = frames.recv() => to_shim.write_all(&Request::encode(&frame)).await,
            };
            let _ = to_shim.flush().await;
        }
    };
    async move {
        tokio::select! {
            () = up => {}
            () = down => {}
        }
    }
}

async fn write_frame(to: &mut (impl AsyncWrite + Unpin), body: &[u8]) -> io::Result<()> {
    to.write_all(&[&(body.len() as u32).to_be_bytes(), body].concat()).await
}

struct Connections {
    /// Where the data of each goes.
    open: HashMap<u32, mpsc::Sender<Vec<u8>>>,
    tasks: JoinSet<()>,
    outgoing: mpsc::Sender<Request>,
}

impl Connections {
    async fn open(&mut self, id: u32) -> Option<DuplexStream> {
        while self.tasks.try_join_next().is_some() {}
        self.open.retain(|_, incoming| !incoming.is_closed());
        if self.tasks.len() >= MAX_CONNECTIONS {
            let _ = self.outgoing.send(Request::Tunnel(id, Segment::Close)).await;
            return None;
        }
        let (ours, theirs) = duplex(Segment::MAX_DATA_BYTES);
        let (sender, incoming) = mpsc::channel(Segment::WINDOW);
        self.open.insert(id, sender);
        self.tasks.spawn(carry(id, ours, incoming, self.outgoing.clone()));
        Some(theirs)
    }

    fn handle(&mut self, id: u32, segment: Segment) {
        let is_taken = match (segment, self.open.get(&id)) {
            (Segment::Data(data), Some(incoming)) => incoming.try_send(data).is_ok(),
            _ => false,
        };
        if !is_taken {
            self.open.remove(&id);
        }
    }
}

/// Copies both ways, until the server has closed its end of `connection`.
async fn carry(
    id: u32,
    connection: DuplexStream,
    mut incoming: mpsc::Receiver<Vec<u8>>,
    outgoing: mpsc::Sender<Request>,
) {
    let (mut from_server, mut to_server) = split(connection);
    let send = |segment| outgoing.send(Request::Tunnel(id, segment));
    let up = async {
        while let Some(data) = incoming.recv().await {
            if to_server.write_all(&data).await.is_err() || send(Segment::Ack).await.is_err() {
                break;
            }
        }
        let _ = to_server.shutdown().await;
        std::future::pending().await
    };
    let down = async {
        let mut buffer = vec![0; READ_BYTES];
        while let Ok(length @ 1..) = from_server.read(&mut buffer).await {
            let _ = send(Segment::Data(buffer[..length].to_vec())).await;
        }
        let _ = send(Segment::Close).await;
    };
    tokio::select! {
        () = up => {}
        () = down => {}
    }
}
