//! Examples for `--help`, and completion scripts.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Args, groups};

/// Each appears in the help of the verb that it starts with.
const VERB_EXAMPLES: &str = r#"run critique-loop -p "Add a --dry-run flag"
run tdd -f task.md --worktree main --detach
run sprint -f commission.md --answer approve=approved
run - < my-graph.yaml
run tdd -p "Fix the parser" --repo https://git.example.com/team/app.git --ref main --budget usd=5
batch critique-loop --tasks tasks.csv --max 8 --budget usd=3 --batch-budget usd=200
batch wait last
batch last --retry-failed
batch last --retry-failed --continue
run gated -p "Add CSV export" --deliver pr --approve
drive
drive --all --deliver merge --budget usd=50
backlog
retry last
retry last "Use port 8443" --budget elapsed=2h
retry last --from att_3 --role implementer=codex
retry last --waive F2 "That input cannot reach this code"
retry last --files ../fixed
open last
open last --agent
open last --shell
revise last "Name the flag --dry-run"
capsule last att_2 --output review.json
capsule replay review.json --output again.json
capsule diff review.json again.json
resume last
resume last --budget usd=10
board --port 8080
runs --json
status last --usage
status --line
logs last --follow
logs last --prompt
logs last --node test --full
events last
wait last && hexfleet apply last
pause last
steer last "Keep the old flag working"
steer last --now "Leave the migrations alone"
respond last "Yes, ship it"
respond last --outcome revise "Split the migration in two"
trust show last
trust award last 20 --reason "I have read its diff"
handoff last --output HANDOFF.md
commission > task.md
cancel last
prune --older-than 30days
diff last --stat
diff last --attempt att_2
apply last
fetch last --branch dry-run-flag
export last --output run.hexrun
team push fleet-config
team pull fleet-config --version 3
team history
import run.hexrun
list --json
validate .hex/graphs/my-tdd.yaml
graph critique-loop --format mermaid
graph tdd --format source > .hex/graphs/my-tdd.yaml
schema graph > graph.schema.json
init
init --import-agents
doctor --sandbox --image hexfleet-agent
trigger set nightly -f nightly.yaml
trigger fire nightly --dry-run
trigger show nightly
skill install
skill install --mcp
mcp
mcp --local --allow-approvals
completions bash > ~/.local/share/bash-completion/completions/hexfleet
stats --json
feedback "The reviewer needs a timeout of its own" --kind idea
up --image hexfleet-agent --provider anthropic --provider openai
coordinator --nats nats://nats --listen 0.0.0.0:7420
runner --nats nats://nats --server http://coordinator:7420 --image hexfleet-agent
runners
runners drain build-3 --wait
queue
pool set alice --weight 2 --daily-budget usd=50
pool pause
usage --since 7days
login https://fleet.example.com --ca team-ca.pem
logout
token create alice --role member --expires 30days
token create nightly-ci --service --groups bots --expires never
token create --name laptop
access set 'git.example.com/payments/*' --read @auditors --run @payments,alice
access list https://git.example.com/payments/ledger.git
audit --since 7days --action refusal
delegate last
runners limit build-3 --label gpu=yes --repo 'git.example.com/ml/*'
secret set CLAUDE_CODE_OAUTH_TOKEN
notify set slack --on question,budget
notify set payments --team --groups payments
notify test slack
credential build-3 --users /etc/nats/users.conf"#;

/// Each is without the program's name.
pub(super) fn examples_of(verb: &str) -> impl Iterator<Item = &'static str> {
    VERB_EXAMPLES.lines().filter(move |line| line.split(' ').next() == Some(verb))
}

pub(crate) fn command() -> clap::Command {
    let program = Args::command().mut_subcommands(|verb| {
        let examples: String =
            examples_of(verb.get_name()).map(|line| format!("\n  hexfleet {line}")).collect();
        verb.after_help(format!("Examples:{examples}"))
    });
    let template = groups::help_template(&program);
    program.help_template(template)
}

pub(crate) fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "hexfleet", &mut script);
    script
}
