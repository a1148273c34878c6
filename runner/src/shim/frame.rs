//! The messages on the shim's stdin and stdout. Both ends come from one build.
//!
//! A frame is a length and then fields, each of which is a length and then bytes.

use std::time::Duration;

pub(crate) const LENGTH_BYTES: usize = 4;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Launch {
    pub(crate) argv: Vec<String>,
    /// Added to the shim's own environment.
    pub(crate) env: Vec<(String, String)>,
    /// Added under `env`, once each `${containerEnv:NAME}` in a value has been replaced.
    pub(crate) templates: Vec<(String, String)>,
    pub(crate) cwd: String,
    /// Whether [`Request::Input`] feeds its stdin. Otherwise that is empty.
    pub(crate) takes_input: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Input {
    Text(String),
    /// Closes stdin, after all earlier text.
    End,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Request {
    Spawn(u32, Launch),
    Input(u32, Input),
    /// Asks every process to end, and kills those that have not after a grace period.
    Stop,
    /// After this long, act as if the runner had hung up.
    Deadline(Duration),
    /// Listen on a free port of this address, and pass each connection on to the runner.
    Listen(String),
    Tunnel(u32, Segment),
}

/// What passes, in either direction, for one connection to the port of [`Request::Listen`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Segment {
    /// From the shim.
    Open,
    Data(Vec<u8>),
    /// From the runner: it has taken one `Data`, so the shim may send another.
    Ack,
    Close,
}

impl Segment {
    pub(crate) const MAX_DATA_BYTES: usize = 32 * 1024;
    /// How many `Data` the shim may send ahead of their `Ack`. With that, a connection that the runner
    /// is not reading holds up neither the others nor the processes' output.
    pub(crate) const WINDOW: usize = 8;

    fn encode(&self, id: u32) -> Vec<u8> {
        let (kind, data): (&[u8], &[u8]) = match self {
            Self::Open => (b"open", &[]),
            Self::Data(data) => (b"data", data),
            Self::Ack => (b"ack", &[]),
            Self::Close => (b"close", &[]),
        };
        frame(&[kind, &id.to_be_bytes(), data])
    }

    fn decode(kind: &[u8], data: &[u8]) -> Option<Self> {
        Some(match kind {
            b"open" => Self::Open,
            b"data" => Self::Data(data.to_vec()),
            b"ack" => Self::Ack,
            b"close" => Self::Close,
            _ => return None,
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Reply {
    Stdout(u32, Vec<u8>),
    Stderr(u32, Vec<u8>),
    /// With the status that `waitpid` gave. All of the process's output has gone before.
    Exited(u32, i32),
    CouldNotStart(u32, String),
    /// The port that [`Request::Listen`] has got, or why it has none.
    Listening(Result<u16, String>),
    Tunnel(u32, Segment),
}

impl Request {
    pub(crate) fn encode(&self) -> Vec<u8> {
        match self {
            Self::Spawn(id, Launch { argv, env, templates, cwd, takes_input }) => {
                let argv = join(argv.iter().map(String::as_bytes));
                let [env, templates] = [env, templates].map(|variables| {
                    join(
                        variables
                            .iter()
                            .flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]),
                    )
                });
                frame(&[
                    b"spawn",
                    &id.to_be_bytes(),
                    &argv,
                    &env,
                    &templates,
                    cwd.as_bytes(),
                    &[u8::from(*takes_input)],
                ])
            }
            Self::Input(id, Input::Text(text)) => {
                frame(&[b"input", &id.to_be_bytes(), text.as_bytes()])
            }
            Self::Input(id, Input::End) => frame(&[b"end", &id.to_be_bytes()]),
            Self::Stop => frame(&[b"stop"]),
            Self::Deadline(after) => frame(&[b"deadline", &after.as_secs().to_be_bytes()]),
            Self::Listen(address) => frame(&[b"listen", address.as_bytes()]),
            Self::Tunnel(id, segment) => segment.encode(*id),
        }
    }

    pub(crate) fn decode(body: &[u8]) -> Option<Self> {
        let texts = |list| split(list)?.into_iter().map(text).collect::<Option<Vec<_>>>();
        Some(match split(body)?[..] {
            [b"spawn", id, argv, env, templates, cwd, takes_input] => {
                let pairs = |list| {
                    Some(texts(list)?.as_chunks::<2>().0.iter().cloned().map(Into::into).collect())
                };
                let launch = Launch {
                    argv: texts(argv)?,
                    env: pairs(env)?,
                    templates: pairs(templates)?,
                    cwd: text(cwd)?,
                    takes_input: takes_input == [1],
                };
                Self::Spawn(number(id)?, launch)
            }
            [b"input", id, input] => Self::Input(number(id)?, Input::Text(text(input)?)),
            [b"end", id] => Self::Input(number(id)?, Input::End),
            [b"stop"] => Self::Stop,
            [b"deadline", secs] => {
                Self::Deadline(Duration::from_secs(u64::from_be_bytes(secs.try_into().ok()?)))
            }
            [b"listen", address] => Self::Listen(text(address)?),
            [kind, id, data] => Self::Tunnel(number(id)?, Segment::decode(kind, data)?),
            _ => return None,
        })
    }
}

impl Reply {
    pub(crate) fn encode(&self) -> Vec<u8> {
        match self {
            Self::Stdout(id, bytes) => frame(&[b"stdout", &id.to_be_bytes(), bytes]),
            Self::Stderr(id, bytes) => frame(&[b"stderr", &id.to_be_bytes(), bytes]),
            Self::Exited(id, status) => {
                frame(&[b"exited", &id.to_be_bytes(), &status.to_be_bytes()])
            }
            Self::CouldNotStart(id, why) => frame(&[b"failed", &id.to_be_bytes(), why.as_bytes()]),
            Self::Listening(Ok(port)) => frame(&[b"port", &u32::from(*port).to_be_bytes(), &[]]),
            Self::Listening(Err(why)) => frame(&[b"no port", &[0; 4], why.as_bytes()]),
            Self::Tunnel(id, segment) => segment.encode(*id),
        }
    }

    pub(crate) fn decode(body: &[u8]) -> Option<Self> {
        let [kind, id, content] = split(body)?[..] else { return None };
        let id = number(id)?;
        Some(match kind {
            b"stdout" => Self::Stdout(id, content.to_vec()),
            b"stderr" => Self::Stderr(id, content.to_vec()),
            b"exited" => Self::Exited(id, i32::from_be_bytes(content.try_into().ok()?)),
            b"failed" => Self::CouldNotStart(id, text(content)?),
            b"port" => Self::Listening(Ok(id.try_into().ok()?)),
            b"no port" => Self::Listening(Err(text(content)?)),
            _ => Self::Tunnel(id, Segment::decode(kind, content)?),
        })
    }
}

fn frame(fields: &[&[u8]]) -> Vec<u8> {
    join([join(fields.iter().copied()).as_slice()].into_iter())
}

fn join<'a>(fields: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    for field in fields {
        out.extend_from_slice(&(field.len() as u32).to_be_bytes());
        out.extend_from_slice(field);
    }
    out
}

fn split(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Vec::new();
    while let Some((length, rest)) = bytes.split_first_chunk::<LENGTH_BYTES>() {
        let (field, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        fields.push(field);
        bytes = rest;
    }
    bytes.is_empty().then_some(fields)
}

fn number(bytes: &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(bytes.try_into().ok()?))
}

fn text(bytes: &[u8]) -> Option<String> {
    String::from_utf8(bytes.to_vec()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_keeps_empty_and_odd_text() {
        let argv = ["sh", "", "a\nb"].map(str::to_owned).into();
        let launch = Launch {
            argv,
            env: vec![("A".into(), String::new())],
            templates: vec![("PATH".to_owned(), "${containerEnv:PATH}".to_owned())],
            cwd: "/é".into(),
            takes_input: true,
        };
        let text = Request::Input(7, Input::Text("\0".into()));
        for request in [Request::Spawn(7, launch), text, Request::Input(7, Input::End)] {
            assert_eq!(Request::decode(&request.encode()[LENGTH_BYTES..]), Some(request));
        }
    }

    #[test]
    fn a_cut_reply_is_refused() {
        let body = &Reply::Exited(1, 256).encode()[LENGTH_BYTES..];
        assert_eq!(Reply::decode(body), Some(Reply::Exited(1, 256)));
        assert!((0..body.len()).all(|len| Reply::decode(&body[..len]).is_none()));
    }
}
