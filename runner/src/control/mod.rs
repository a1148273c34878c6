//! hexfleet's own part of an attempt's pod. It runs in the runner's image, beside the attempt's.
//!
//! The runner has one stream to [`serve`]. Down it go both folders, and then the shim's requests.
//! Up it come a mark once the shim has joined, its replies, another mark, and the folders' changes.

pub(crate) mod mirror;

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use self::mirror::Listing;
use crate::session::MAX_REPLY_BYTES;

/// The first argument that makes the hexfleet binary act as a pod's control container.
pub const CONTROL_ARGUMENT: &str = "__pod";
pub(crate) const PREPARE: &str = "prepare";
/// As `PREPARE`, after making sure that the pod is cut off.
pub(crate) const PREPARE_CLOSED: &str = "prepare-closed";
pub(crate) const WAIT: &str = "wait";
pub(crate) const SERVE: &str = "serve";

/// Where the control container sees the volume that the pod's containers share.
pub(crate) const ROOT: &str = "/pod";
pub(crate) const FOLDERS: [&str; 2] = ["workspace", "home"];
/// What the attempt's image has, and what it gets from the agents' image.
pub(crate) const IMAGE_FOLDER: &str = "image";
pub(crate) const AGENTS_FOLDER: &str = "agents";
pub(crate) const PROFILE_FILE: &str = "profile";
/// Stands in place of a frame's length, between the stream's parts. From the runner it is a heartbeat.
pub(crate) const MARK: u32 = 0;
/// From the runner: the shim is to end every process.
pub(crate) const HANG_UP: u32 = u32::MAX;
pub(crate) const HEARTBEAT_EVERY: Duration = Duration::from_secs(2);
/// A runner that is frozen or cut off keeps its stream open, so only its silence shows that it is gone.
const SILENCE_BOUND: Duration = Duration::from_secs(20);
const RUNNER_BOUND: Duration = Duration::from_secs(60);
/// A network plugin may take a moment to apply a policy to a new pod.
const POLICY_BOUND: Duration = Duration::from_secs(15);

/// The chart sets this when it installs no policies. Someone else's may hide only the API server.
const NO_POLICIES: &str = "HEXFLEET_NO_POLICIES";

static HEARD: AtomicBool = AtomicBool::new(true);
static SHIM: OnceLock<UnixStream> = OnceLock::new();

pub fn run_control(mode: Option<String>) -> io::Result<()> {
    match mode.as_deref() {
        Some(PREPARE) => prepare(),
        Some(PREPARE_CLOSED) => check_cut_off().and_then(|()| prepare()),
        Some(WAIT) => wait(),
        Some(SERVE) => serve(),
        _ => Err(io::Error::other("--control-image must be the runner's own version")),
    }
}

fn at(name: &str) -> PathBuf {
    Path::new(ROOT).join(name)
}

/// The folders are made here so that they are the attempt's own, as git demands.
fn prepare() -> io::Result<()> {
    FOLDERS
        .into_iter()
        .chain(["link", IMAGE_FOLDER, AGENTS_FOLDER])
        .try_for_each(|name| fs_err::create_dir_all(at(name)))?;
    fs_err::write(at(PROFILE_FILE), crate::executor::tools::profile())?;
    fs_err::write(at("shim"), crate::SHIM)?;
    fs_err::set_permissions(at("shim"), std::fs::Permissions::from_mode(0o755))
}

/// A cluster accepts a NetworkPolicy whether or not it enforces any. Every pod can reach the API
/// server unless one does.
fn check_cut_off() -> io::Result<()> {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let host: IpAddr = variable("KUBERNETES_SERVICE_HOST").parse().map_err(io::Error::other)?;
    let port: u16 = variable("KUBERNETES_SERVICE_PORT").parse().map_err(io::Error::other)?;
    let (start, has_policies) = (Instant::now(), variable(NO_POLICIES).is_empty());
    // One packet that is lost proves nothing.
    let connects = || {
        (0..3).any(|_| {
            TcpStream::connect_timeout(&(host, port).into(), Duration::from_secs(1)).is_ok()
        })
    };
    while !has_policies || connects() {
        if !has_policies || start.elapsed() > POLICY_BOUND {
            return Err(io::Error::other(
                "no NetworkPolicy cuts the pod off, so `sandbox.network` cannot be enforced; \
                 turn on the chart's policies, on a cluster that enforces them",
            ));
        }
        sleep(Duration::from_millis(200));
    }
    Ok(())
}

/// The container's first process. It lasts as long as [`serve`], so the pod ends with its runner.
fn wait() -> io::Result<()> {
    let start = Instant::now();
    while !at("serving").exists() && start.elapsed() < RUNNER_BOUND {
        sleep(Duration::from_millis(100));
    }
    fs_err::File::open(at("serving"))?.file().lock()
}

fn serve() -> io::Result<()> {
    let serving = tempfile::NamedTempFile::new_in(ROOT)?;
    serving.as_file().lock()?;
    let _serving = serving.persist(at("serving"))?;
    let listener = UnixListener::bind(at("link/socket"))?;
    thread::spawn(|| {
        while HEARD.swap(false, Ordering::Relaxed) {
            sleep(SILENCE_BOUND);
        }
        std::process::exit(1)
    });

    let mut from_runner = BufReader::with_capacity(1 << 16, Noted(io::stdin()));
    let mut before = Vec::new();
    for folder in FOLDERS.map(at) {
        mirror::receive(&folder, &mut from_runner)?;
        before.push((Listing::of(&folder)?, folder));
    }
    thread::spawn(move || {
        if let Err(error) = answer(&listener, &before) {
            let _ = writeln!(io::stderr(), "{error}");
            std::process::exit(1)
        }
    });
    // The runner closes its stream once it has everything.
    while let Ok(length) = read_length(&mut from_runner) {
        let mut frame = length.to_be_bytes().to_vec();
        // A write fails if the shim has gone, which the thread in `answer` reports.
        let _ = match (length, SHIM.get()) {
            (MARK, _) | (_, None) => Ok(()),
            (HANG_UP, Some(shim)) => shim.shutdown(Shutdown::Write),
            (_, Some(mut shim)) => {
                (&mut from_runner).take(length.into()).read_to_end(&mut frame)?;
                shim.write_all(&frame)
            }
        };
    }
    Ok(())
}

fn answer(listener: &UnixListener, before: &[(Listing, PathBuf)]) -> io::Result<()> {
    let (shim, _) = listener.accept()?;
    fs_err::remove_file(at("link/socket"))?;
    let mut shim = SHIM.get_or_init(|| shim);
    let mut to_runner = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let mut tell = |frame: &[u8]| to_runner.write_all(frame).and_then(|()| to_runner.flush());
    tell(&MARK.to_be_bytes())?;
    // The shim is its container's first process, so once it has gone, all have.
    while let Some(frame) = read_frame(&mut shim) {
        tell(&frame)?;
    }
    tell(&MARK.to_be_bytes())?;
    before.iter().try_for_each(|(listing, folder)| mirror::send(folder, listing, &mut to_runner))
}

fn read_length(from: &mut impl Read) -> io::Result<u32> {
    let mut length = [0; 4];
    from.read_exact(&mut length).map(|()| u32::from_be_bytes(length))
}

/// A whole frame, with its length. A shim that is killed may leave a part of one.
fn read_frame(from: &mut impl Read) -> Option<Vec<u8>> {
    let length = read_length(from).ok()?;
    if !(1..=MAX_REPLY_BYTES).contains(&(length as usize)) {
        return None;
    }
    let mut body = vec![0; length as usize];
    from.read_exact(&mut body).ok()?;
    Some([&length.to_be_bytes(), &body[..]].concat())
}

/// Takes whatever is read as a sign of life.
struct Noted<R>(R);

impl<R: Read> Read for Noted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|_| HEARD.store(true, Ordering::Relaxed))
    }
}
