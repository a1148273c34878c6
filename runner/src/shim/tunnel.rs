//! The way from a sandbox to its runner's gateway: a port on loopback, whose connections travel over
//! the shim's own stdin and stdout. It needs no network, and it ends with the sandbox.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use super::frame::{Reply, Segment};
use super::relay::send;

/// `accept` fails at once, over and over, while there is no file descriptor to spare.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

static CONNECTIONS: Mutex<BTreeMap<u32, Connection>> = Mutex::new(BTreeMap::new());

/// Dropping it ends both of the connection's threads, once all data is written.
struct Connection {
    data: Sender<Vec<u8>>,
    acks: Sender<()>,
}

fn connections() -> MutexGuard<'static, BTreeMap<u32, Connection>> {
    CONNECTIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Answers with [`Reply::Listening`], from a thread of its own.
pub(super) fn listen(address: String) -> io::Result<()> {
    let serve = move || {
        let bound = TcpListener::bind((address.as_str(), 0))
            .and_then(|listener| Ok((listener.local_addr()?.port(), listener)));
        let (port, listener) = match bound {
            Ok(bound) => bound,
            Err(error) => return send(&Reply::Listening(Err(error.to_string()))),
        };
        send(&Reply::Listening(Ok(port)));
        for (id, client) in (0..).zip(listener.incoming()) {
            if client.and_then(|client| open(id, client)).is_err() {
                connections().remove(&id);
                thread::sleep(ACCEPT_PAUSE);
            }
        }
    };
    thread::Builder::new().spawn(serve).map(drop)
}

/// Takes what the runner has sent. It never blocks.
pub(super) fn handle(id: u32, segment: Segment) {
    let mut connections = connections();
    match (segment, connections.get(&id)) {
        (Segment::Data(data), Some(connection)) => drop(connection.data.send(data)),
        (Segment::Ack, Some(connection)) => _ = connection.acks.send(()),
        (Segment::Close, _) => drop(connections.remove(&id)),
        (Segment::Open, _) | (_, None) => {}
    }
}

fn open(id: u32, client: TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    let ((data, to_write), (acks, acked)) = (mpsc::channel(), mpsc::channel());
    connections().insert(id, Connection { data, acks });
    let mut writer = client.try_clone()?;
    thread::Builder::new().spawn(move || {
        let _ = to_write.iter().try_for_each(|data| writer.write_all(&data));
        writer.shutdown(Shutdown::Write)
    })?;
    thread::Builder::new().spawn(move || pass_on(id, client, &acked)).map(drop)
}

fn pass_on(id: u32, mut client: TcpStream, acked: &Receiver<()>) {
    send(&Reply::Tunnel(id, Segment::Open));
    let (mut buffer, mut sent) = (vec![0; Segment::MAX_DATA_BYTES], 0);
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        sent += 1;
        if sent > Segment::WINDOW && acked.recv().is_err() {
            // The runner has refused the request unread. A reset would destroy its answer.
            let _ = io::copy(&mut client, &mut io::sink());
            return;
        }
        send(&Reply::Tunnel(id, Segment::Data(buffer[..length].to_vec())));
    }
    send(&Reply::Tunnel(id, Segment::Close));
}
