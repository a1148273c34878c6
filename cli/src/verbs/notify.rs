//! `notify`.

use hexfleet_client::{Client, retry_read, retry_write};
use hexfleet_kernel::text;
use hexfleet_protocol::api::channels::{ChannelName, ChannelView, NewChannel, Whose};

use super::Context;
use super::secrets::{ask_for_secret, given_secret};
use crate::args::{ChannelArgs, NotifyVerb};
use crate::console;
use crate::error::{Error, Exit, Result, refuse};
use crate::render::{ago, cell, table};

const URL_VARIABLE: &str = "HEXFLEET_NOTIFY_URL";

pub(super) async fn notify(context: &Context, verb: NotifyVerb) -> Result<Exit> {
    let client = context.fleet()?.client;
    match verb {
        NotifyVerb::Set { channel, url, format, on, groups } => {
            let (whose, name) = named(&channel)?;
            let url = match url {
                Some(url) => url,
                None => ask_for_url()?,
            };
            let (on, groups) = (on.into_iter().collect(), groups.into_iter().flatten().collect());
            set(context, &client, whose, &name, &NewChannel { url, format, on, groups }).await?
        }
        NotifyVerb::List(team) => list(context, &client, team.whose()).await?,
        NotifyVerb::Test(channel) => return test(context, &client, &channel).await,
        NotifyVerb::Remove(channel) => remove(context, &client, &channel).await?,
    }
    Ok(Exit::Success)
}

fn named(ChannelArgs { name, team }: &ChannelArgs) -> Result<(Whose, ChannelName)> {
    Ok((team.whose(), name.parse().map_err(Error::other)?))
}

fn flag_for(whose: Whose) -> &'static str {
    match whose {
        Whose::Own => "",
        Whose::Team => " --team",
    }
}

fn ask_for_url() -> Result<String> {
    let what = "the webhook's URL";
    match given_secret(what, URL_VARIABLE)? {
        Some(url) => Ok(url),
        None => ask_for_secret(what, URL_VARIABLE),
    }
}

async fn set(
    context: &Context,
    client: &Client,
    whose: Whose,
    name: &ChannelName,
    new: &NewChannel,
) -> Result<()> {
    let stored = retry_write(|| client.set_channel(whose, name, new)).await;
    let stored = stored.map_err(|error| Error::from(error).doing("set", name.as_str()))?;
    if !stored.links_to_board {
        console::warning(
            "its messages will not link to the board, since the coordinator has no --public-url",
        );
    }
    if context.json {
        console::json(&stored);
        return Ok(());
    }
    let runs = match whose {
        Whose::Own => "your runs",
        Whose::Team => "the runs that no access rule hides from it",
    };
    console::line(format!(
        "Set {name}, which hears of {runs}: {}.",
        text::some_of(&stored.channel.on)
    ));
    if let Some(secret) = &stored.signing_secret {
        console::line(format!(
            "Its messages are signed with this key, which is shown only now: {secret}"
        ));
    }
    console::line(format!("To try it: hexfleet notify test {name}{}", flag_for(whose)));
    Ok(())
}

async fn list(context: &Context, client: &Client, whose: Whose) -> Result<()> {
    let list = retry_read(|| client.channels(whose)).await?;
    let row = |channel: &ChannelView| {
        [
            channel.name.to_string(),
            channel.format.to_string(),
            text::some_of(&channel.on),
            text::some_of(&channel.groups),
            ago(channel.set_at_ms),
            cell(&channel.last_sent_at_ms.map(ago)),
            cell(&Some(channel.waiting).filter(|&waiting| waiting > 0)),
            cell(&channel.failure),
        ]
    };
    if context.json {
        console::json(&list);
    } else if list.channels.is_empty() {
        let flag = flag_for(whose);
        console::line(format!(
            "There is no channel. Set one with `hexfleet notify set NAME{flag}`."
        ));
    } else {
        let headings = ["NAME", "FORMAT", "ON", "GROUPS", "SET", "LAST SENT", "WAITING", "FAILURE"];
        table(headings, list.channels.iter().map(row));
    }
    Ok(())
}

async fn test(context: &Context, client: &Client, channel: &ChannelArgs) -> Result<Exit> {
    let (whose, name) = named(channel)?;
    // It is not repeated, since each try would post a message.
    let test = client.test_channel(whose, &name).await?;
    match &test.failure {
        _ if context.json => console::json(&test),
        None => console::line(format!("{name} has taken a test message.")),
        Some(why) => console::line(format!(
            "{name} has not taken a test message: {why}. To give it another URL: hexfleet notify set {name}{}",
            flag_for(whose)
        )),
    }
    Ok(if test.delivered { Exit::Success } else { Exit::Failed })
}

async fn remove(context: &Context, client: &Client, channel: &ChannelArgs) -> Result<()> {
    let (whose, name) = named(channel)?;
    let known = retry_read(|| client.channels(whose)).await?.channels;
    if known.iter().all(|channel| channel.name != name) {
        let flag = flag_for(whose);
        return refuse(format!(
            "there is no channel {name}; `hexfleet notify list{flag}` lists them"
        ));
    }
    let list = retry_write(|| client.remove_channel(whose, &name)).await?;
    if context.json {
        console::json(&list)
    } else {
        console::line(format!("Removed {name}."))
    }
    Ok(())
}
