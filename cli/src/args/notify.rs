//! The arguments of `notify`.

use clap::Subcommand;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hexfleet_kernel::Group;
use hexfleet_protocol::api::channels::{Format, Topic, Whose};
use serde::de::DeserializeOwned;

use super::{Names, parse_groups};

#[derive(Subcommand)]
pub(crate) enum NotifyVerb {
    /// Set or replace a channel. Its URL comes from stdin, HEXFLEET_NOTIFY_URL, a prompt or --url
    Set {
        #[command(flatten)]
        channel: ChannelArgs,
        /// The webhook's URL. It is a secret, and here `ps` and the shell's history show it
        #[arg(long)]
        url: Option<String>,
        /// `slack` also suits receivers that take Slack's format. `plain` is signed JSON for a program
        #[arg(long, default_value = "slack", value_parser = one_of::<Format>(&["slack", "plain"]))]
        format: Format,
        /// What it hears of, with commas [default: all]
        #[arg(long, value_name = "TOPICS", value_delimiter = ',', value_parser = one_of::<Topic>(&["ending", "question", "budget"]))]
        on: Vec<Topic>,
        /// With --team: it also hears of the runs that access rules let these groups read
        #[arg(long, value_name = "GROUPS", requires = "team", value_parser = parse_groups)]
        groups: Option<Names<Group>>,
    },
    /// List channels, and how their messages have fared. No URL is shown
    List(TeamFlag),
    /// Send a channel a message now, and say whether it was taken
    Test(ChannelArgs),
    /// Remove a channel, with its URL and the messages that still wait
    #[command(visible_alias = "rm")]
    Remove(ChannelArgs),
}

#[derive(clap::Args)]
pub(crate) struct ChannelArgs {
    /// The channel's name, such as `slack`
    // Checked later, since clap would repeat a URL that was pasted here.
    pub(crate) name: String,
    #[command(flatten)]
    pub(crate) team: TeamFlag,
}

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct TeamFlag {
    /// The team's, which hear of everyone's runs, in place of your own. It needs an admin
    #[arg(long)]
    team: bool,
}

impl TeamFlag {
    pub(crate) fn whose(self) -> Whose {
        if self.team { Whose::Team } else { Whose::Own }
    }
}

fn one_of<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| serde_json::from_value(word.into()))
}
