//! The runner's end of a shim.

use std::io;
use std::pin::Pin;
use std::process::Stdio;

use futures_util::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::shim::SHIM_ARGUMENT;
use crate::shim::frame::{Launch, Reply, Request};

/// The shim lives in the sandbox, so its replies are not trusted to be small.
pub(crate) const MAX_REPLY_BYTES: usize = 40 * 1024;

type Reader = Pin<Box<dyn AsyncRead + Send>>;
type Writer = Pin<Box<dyn AsyncWrite + Send>>;

/// Dropping it hangs up, which ends every process.
pub(crate) struct Session {
    pub(crate) requests: Writer,
    pub(crate) replies: FramedRead<Reader, LengthDelimitedCodec>,
}

impl Session {
    pub(crate) fn new(requests: Writer, replies: Reader) -> Self {
        let replies =
            LengthDelimitedCodec::builder().max_frame_length(MAX_REPLY_BYTES).new_read(replies);
        Self { requests, replies }
    }

    /// Starts this very binary as a shim, without the `withheld` variables.
    pub(crate) fn on_this_machine(
        withheld: &[String],
        mut added: Vec<(String, String)>,
    ) -> io::Result<(Self, Child)> {
        // The link still works after an upgrade has replaced the file.
        let program = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        };
        let mut command = Command::new(program);
        let names = std::env::vars_os().map(|(name, _)| name);
        let ours = names.filter(|name| name.as_encoded_bytes().starts_with(b"HEXFLEET_"));
        for name in ours.chain(withheld.iter().map(Into::into)) {
            command.env_remove(name);
        }
        added.retain(|(name, _)| !withheld.contains(name) && !name.starts_with("HEXFLEET_"));

        // In a process group of its own, the shim gets no Ctrl-C. hexfleet decides what that means.
        command.arg0("hexfleet").arg(SHIM_ARGUMENT).envs(added).process_group(0);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        Ok((Self::new(Box::pin(stdin), Box::pin(stdout)), child))
    }

    pub(crate) async fn send(&mut self, request: &Request) -> io::Result<()> {
        self.requests.write_all(&request.encode()).await?;
        self.requests.flush().await
    }

    /// Runs one program, and hangs up. Unless that succeeds, the error has what it printed.
    pub(crate) async fn run_once(mut self, argv: Vec<String>) -> io::Result<()> {
        self.send(&Request::Spawn(0, Launch { argv, cwd: "/".to_owned(), ..Launch::default() }))
            .await?;
        let mut said = Vec::new();
        loop {
            match self.next().await? {
                Reply::Stdout(_, bytes) | Reply::Stderr(_, bytes) => said.extend(bytes),
                Reply::Exited(_, 0) => return Ok(()),
                Reply::Exited(..) => {
                    return Err(io::Error::other(String::from_utf8_lossy(&said).trim()));
                }
                Reply::CouldNotStart(_, why) => return Err(io::Error::other(why)),
                Reply::Listening(_) | Reply::Tunnel(..) => {}
            }
        }
    }

    /// Safe to cancel.
    pub(crate) async fn next(&mut self) -> io::Result<Reply> {
        let body = self.replies.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        Reply::decode(&body).ok_or(io::ErrorKind::InvalidData.into())
    }
}

/// A server that ends with this process, however this process ends.
pub struct Daemon {
    session: Session,
    shim: Child,
}

impl Daemon {
    pub async fn start(argv: Vec<String>) -> io::Result<Self> {
        let (mut session, shim) = Session::on_this_machine(&[], Vec::new())?;
        let launch = Launch { argv, cwd: ".".to_owned(), ..Launch::default() };
        session.send(&Request::Spawn(0, launch)).await?;
        Ok(Self { session, shim })
    }

    /// The next piece of its output, or `None` once it has ended. Safe to cancel.
    pub async fn output(&mut self) -> Option<String> {
        match self.session.next().await.ok()? {
            Reply::Stdout(_, bytes) | Reply::Stderr(_, bytes) => {
                Some(String::from_utf8_lossy(&bytes).into_owned())
            }
            Reply::Exited(..) | Reply::CouldNotStart(..) => None,
            Reply::Listening(_) | Reply::Tunnel(..) => Some(String::new()),
        }
    }

    pub async fn stop(mut self) -> io::Result<()> {
        drop(self.session);
        self.shim.wait().await.map(drop)
    }
}
