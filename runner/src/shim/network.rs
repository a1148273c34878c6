//! The way out of a sandbox that has a list of hosts.
//!
//! The sandbox has only a loopback interface. There [`relay`] passes each connection on to a Unix
//! socket, and behind that, in another container, [`serve_proxy`] connects to the listed hosts.
//! On Kubernetes both are in a pod of their own, which is all that the attempt's pod can reach.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, thread};

pub(crate) const PROXY_PORT: u16 = 31280;
pub(crate) const SOCKET: &str = "/hexfleet/egress/socket";
/// Starts the proxy's line about a host that it has turned away.
pub(crate) const DENIED: &str = "denied ";
/// A proxy of the team's own, as `host:port`, and the header line that it wants, if any.
pub(crate) const UPSTREAM: &str = "UPSTREAM";
pub(crate) const UPSTREAM_HEADER: &str = "UPSTREAM_HEADER";
/// If this is set, a request must have it as one of its lines.
pub(crate) const LOGIN_HEADER: &str = "LOGIN_HEADER";
const MAX_HEAD_BYTES: u64 = 64 * 1024;
const MAX_TOLD: usize = 50;

/// Listens before it returns, so that no process can be too early.
pub(super) fn relay() -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PROXY_PORT))?;
    thread::spawn(move || {
        for inside in listener.incoming().flatten() {
            let _ = thread::Builder::new().spawn(move || {
                let proxy = UnixStream::connect(SOCKET)?;
                splice(proxy.try_clone()?, &proxy, &inside)
            });
        }
    });
    Ok(())
}

/// Returns once something listens on one of `ports`.
pub(super) fn await_port(ports: &[String]) {
    let is_open = |port: &String| {
        port.parse().is_ok_and(|port: u16| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())
    };
    while !ports.iter().any(is_open) {
        thread::sleep(Duration::from_millis(50));
    }
}

pub(super) fn serve_proxy(allowed: Vec<String>) -> io::Result<()> {
    let listener = UnixListener::bind(SOCKET)?;
    let proxy = Arc::new(Proxy { allowed, told: Mutex::default() });
    for client in listener.incoming().flatten() {
        let proxy = Arc::clone(&proxy);
        let _ = thread::Builder::new().spawn(move || proxy.serve(&client));
    }
    Ok(())
}

/// Returns once the proxy listens.
pub(super) fn await_proxy() {
    while UnixStream::connect(SOCKET).is_err() {
        thread::sleep(Duration::from_millis(10));
    }
}

struct Proxy {
    allowed: Vec<String>,
    told: Mutex<BTreeSet<String>>,
}

#[derive(Debug, PartialEq, Eq)]
struct Request {
    host: String,
    port: u16,
    /// The first line as the host is to get it. Absent for a tunnel.
    forwarded: Option<String>,
}

impl Proxy {
    fn serve(&self, mut client: &UnixStream) -> io::Result<()> {
        let mut from_client = BufReader::new(client.try_clone()?);
        let lines = (&mut from_client).take(MAX_HEAD_BYTES).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(Request { host, port, forwarded }) =
            head.first().and_then(|line| Request::parse(line))
        else {
            return refuse(client, "400 Bad Request", "this proxy takes CONNECT, and http:// URLs");
        };
        if env::var(LOGIN_HEADER)
            .is_ok_and(|wanted| !head.iter().any(|line| line.eq_ignore_ascii_case(&wanted)))
        {
            let status =
                "407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm=\"hexfleet\"";
            return refuse(client, status, "use the login in HTTPS_PROXY");
        }
        if !self.allowed.iter().any(|pattern| covers(pattern, &host, port)) {
            self.tell(format!("{host}:{port}"));
            return refuse(client, "403 Forbidden", &format!("{host} is not in `sandbox.network`"));
        }
        let upstream = env::var(UPSTREAM).ok();
        let address = upstream.clone().unwrap_or(format!("{host}:{port}"));
        let mut outside = match TcpStream::connect(address) {
            Ok(outside) => outside,
            Err(error) => return refuse(client, "502 Bad Gateway", &format!("{host}: {error}")),
        };
        let (first, extra) = match (upstream, &forwarded) {
            (None, None) => {
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
                return splice(from_client, client, &outside);
            }
            (None, Some(line)) => (line, None),
            (Some(_), _) => (&head[0], env::var(UPSTREAM_HEADER).ok()),
        };
        let is_replaced = |line: &&String| {
            let name = line.to_ascii_lowercase();
            ["proxy-", "connection:", "host:"].iter().any(|start| name.starts_with(start))
        };
        // A second request on this connection could be for another host.
        let own = [
            Some(if port == 80 { format!("Host: {host}") } else { format!("Host: {host}:{port}") }),
            forwarded.as_ref().map(|_| "Connection: close".to_owned()),
            extra,
        ];
        let kept = head[1..].iter().filter(|line| !is_replaced(line)).chain(own.iter().flatten());
        let text: String =
            [first].into_iter().chain(kept).map(|line| format!("{line}\r\n")).collect();
        outside.write_all(format!("{text}\r\n").as_bytes())?;
        splice(from_client, client, &outside)
    }

    fn tell(&self, host: String) {
        if let Ok(mut told) = self.told.lock()
            && told.len() < MAX_TOLD
            && told.insert(host.clone())
        {
            println!("{DENIED}{host}");
        }
    }
}

impl Request {
    fn parse(line: &str) -> Option<Self> {
        let [method, target, version] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (authority, forwarded) = if method == "CONNECT" {
            (target, None)
        } else {
            let rest = target.strip_prefix("http://")?;
            let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
            (authority, Some(format!("{method} /{path} {version}")))
        };
        let (host, port) = authority.rsplit_once(':').unwrap_or((authority, "80"));
        let is_name = host.len() < 256
            && host.bytes().all(|b| b.is_ascii_alphanumeric() || b".-_".contains(&b));
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        is_name.then_some(Self { host, port: port.parse().ok()?, forwarded })
    }
}

fn covers(pattern: &str, host: &str, port: u16) -> bool {
    let (name, only) =
        pattern.split_once(':').map_or((pattern, None), |(name, port)| (name, Some(port)));
    name.strip_prefix('*').map_or(name == host, |ending| host.ends_with(ending))
        && only.is_none_or(|only| only.parse() == Ok(port))
}

fn refuse(mut client: &UnixStream, status: &str, why: &str) -> io::Result<()> {
    let headers = format!("Connection: close\r\nContent-Length: {}", why.len() + 1);
    write!(client, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n{why}\n")
}

/// Copies both ways until both have ended. `from_unix` reads from `unix`.
fn splice(
    mut from_unix: impl Read + Send,
    mut unix: &UnixStream,
    mut tcp: &TcpStream,
) -> io::Result<()> {
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || {
            let _ = io::copy(&mut from_unix, &mut tcp);
            tcp.shutdown(Shutdown::Write)
        })?;
        let _ = io::copy(&mut tcp, &mut unix);
        unix.shutdown(Shutdown::Write)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_listed_names_and_ports_are_covered() {
        let allows = |pattern, line| {
            Request::parse(line).is_some_and(|to| covers(pattern, &to.host, to.port))
        };
        assert!(allows("pypi.org", "CONNECT PyPI.org.:443 HTTP/1.1"));
        assert!(allows("*.pypi.org", "GET http://files.pypi.org/a HTTP/1.1"));
        assert!(allows("pypi.org:443", "CONNECT pypi.org:443 HTTP/1.1"));
        for (pattern, line) in [
            ("pypi.org:443", "CONNECT pypi.org:22 HTTP/1.1"),
            ("pypi.org", "CONNECT files.pypi.org:443 HTTP/1.1"),
            ("*.pypi.org", "CONNECT notpypi.org:443 HTTP/1.1"),
            ("*.pypi.org", "GET http://other.test#.pypi.org/ HTTP/1.1"),
            ("pypi.org", "GET http://pypi.org:80@other.test/ HTTP/1.1"),
            ("pypi.org", "GET http://other.test/pypi.org HTTP/1.1"),
        ] {
            assert!(!allows(pattern, line), "{line}");
        }
    }
}
