//! `kind: acp`: any agent that speaks version 1 of the Agent Client Protocol on its stdin and stdout.

mod calls;
mod client;
mod meter;
mod settings;
#[cfg(test)]
mod tests;
mod words;

use agent_client_protocol_schema::v1::{
    EnvVariable, HttpHeader, McpServer, McpServerHttp, McpServerStdio,
};

use self::client::Client;
use crate::{Descriptor, Invocation, Records, Turn};

pub(super) static DESCRIPTOR: Descriptor = Descriptor {
    // The protocol says nothing of how an agent takes the end of its stdin.
    exit_code_counts: false,
    streams_tokens: true,
    ties_sessions_to_folders: true,
    records: Some(Records::State),
    // Its lines mean something only to the client that has asked for them.
    ..Descriptor::new(invocation, |_, _, _, _| ())
};

fn invocation(turn: &Turn<'_>) -> Result<Invocation, String> {
    Ok(Invocation {
        argv: turn.work.worker.command.clone(),
        ..Invocation::speaking(Client::new(turn))
    })
}

fn mcp_servers(turn: &Turn<'_>) -> Vec<McpServer> {
    let secret = |name: &str| turn.secret(name);
    let mut servers = Vec::new();
    for (name, server) in &turn.work.mcp {
        servers.push(if let Some((command, args)) = server.command.split_first() {
            let env = server
                .variables(secret)
                .into_iter()
                .map(|(name, value)| EnvVariable::new(name, value));
            McpServer::Stdio(
                McpServerStdio::new(name, command).args(args.to_vec()).env(env.collect()),
            )
        } else {
            let headers = server
                .http_headers(secret)
                .into_iter()
                .map(|(name, value)| HttpHeader::new(name, value));
            let url = server.url.clone().unwrap_or_default();
            McpServer::Http(McpServerHttp::new(name, url).headers(headers.collect()))
        });
    }
    servers
}
