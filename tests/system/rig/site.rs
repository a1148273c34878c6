use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

/// An HTTP server on loopback that remembers what it was asked.
pub(crate) struct Site {
    pub(crate) port: u16,
    asked: Arc<Mutex<Vec<Asked>>>,
    is_closed: Arc<AtomicBool>,
}

#[derive(Debug, Clone)]
pub(crate) struct Asked {
    /// The method and the target.
    pub(crate) line: String,
    /// By their names in lower case.
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) body: String,
}

impl Site {
    /// `answer` gives a status and a body.
    pub(crate) fn start(mut answer: impl FnMut(&Asked) -> (u16, Vec<u8>) + Send + 'static) -> Self {
        Self::with_headers(move |asked| {
            let (status, body) = answer(asked);
            (status, "WWW-Authenticate: Basic\r\n".to_owned(), body)
        })
    }

    /// `answer` also gives header lines.
    pub(crate) fn with_headers(
        mut answer: impl FnMut(&Asked) -> (u16, String, Vec<u8>) + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self {
            port: listener.local_addr().unwrap().port(),
            asked: Arc::default(),
            is_closed: Arc::default(),
        };
        let (log, is_closed) = (Arc::clone(&site.asked), Arc::clone(&site.is_closed));
        std::thread::spawn(move || {
            for mut stream in
                listener.incoming().flatten().take_while(|_| !is_closed.load(Ordering::SeqCst))
            {
                let Some(asked) = read(&stream) else { continue };
                let (status, headers, body) = answer(&asked);
                log.lock().push(asked);
                let head = format!(
                    "HTTP/1.1 {status} X\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                );
                let _ = stream.write_all(&[head.into_bytes(), body].concat());
            }
        });
        site
    }

    pub(crate) fn saying(status: u16, body: &'static str) -> Self {
        Self::start(move |_| (status, body.into()))
    }

    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub(crate) fn asked(&self) -> Vec<Asked> {
        self.asked.lock().clone()
    }
}

fn read(stream: &TcpStream) -> Option<Asked> {
    let mut reader = BufReader::new(stream);
    let mut lines =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let line = lines.next()?.rsplit_once(' ')?.0.to_owned();
    let headers = lines.filter_map(|line| {
        line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
    });
    let (headers, mut body): (BTreeMap<_, _>, _) = (headers.collect(), String::new());
    reader
        .take(headers.get("content-length").map_or(0, |length| length.parse().unwrap()))
        .read_to_string(&mut body)
        .ok()?;
    Some(Asked { line, headers, body })
}

impl Drop for Site {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
