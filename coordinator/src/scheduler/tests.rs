use std::collections::BTreeSet;

use hexfleet_kernel::config::Config;
use hexfleet_kernel::plan::Source;
use hexfleet_kernel::run::{BatchPosition, Place, RunMetadata, RunSpec};
use hexfleet_kernel::{AttemptId, Plan};
use hexfleet_protocol::dispatch::{CachedSetup, Held, Offer, Warmth};
use uuid::Uuid;

use super::*;

const LEASE: Duration = Duration::from_secs(15);
const SECOND: Duration = Duration::from_secs(1);

/// A scheduler with real runs, and a journal that never fails.
struct Fleet {
    scheduler: Scheduler,
    runs: BTreeMap<RunId, Run>,
}

impl Fleet {
    fn new() -> Self {
        Self { scheduler: Scheduler::new(LEASE), runs: BTreeMap::new() }
    }

    /// Later runs have smaller ids, so that id order cannot pass for age.
    fn submit(&mut self, sandbox: &str) -> RunId {
        self.file(sandbox, RunMetadata::default())
    }

    fn submit_as(&mut self, owner: &str, priority: i32, task: Option<usize>) -> RunId {
        let batch = task.map(|task| BatchPosition { id: BatchId(Uuid::nil()), task });
        self.file(
            "{}",
            RunMetadata { owner: owner.parse().ok(), priority, batch, ..RunMetadata::default() },
        )
    }

    /// Ends each attempt as soon as it has the one slot.
    fn order_of_service(&mut self) -> Vec<RunId> {
        self.poll(runner("only", 1));
        let serve = || {
            let (run, _) = self.act().pop()?;
            self.journal(
                run,
                Input::Report {
                    attempt: AttemptId(1),
                    runner: "only".parse().unwrap(),
                    outcome: Box::default(),
                },
            );
            Some(run)
        };
        std::iter::from_fn(serve).collect()
    }

    fn file(&mut self, sandbox: &str, metadata: RunMetadata) -> RunId {
        let config =
            Config::merge([&Source::new("c", "workers: { claude: { kind: claude } }")]).unwrap();
        let graph = format!(
            "{{name: g, entry: a, nodes: {{end: {{terminal: succeeded}}, \
              a: {{agent: {{role: claude, prompt: p}}, on: {{done: end}}, sandbox: {sandbox}}}}}}}"
        );
        let at = Timestamp(self.runs.len() as u64);
        let spec = RunSpec {
            checkpoint: None,
            id: RunId(Uuid::from_u128(u128::from(1000 - at.0))),
            alias: "run".parse().unwrap(),
            origin: String::new(),
            plan: Plan::resolve(&Source::new("g", graph), &config).unwrap(),
            place: Place::Copy,
            files: None,
            prefix: String::new(),
            worktree: None,
            lineage: None,
            metadata,
        };
        let id = spec.id;
        self.runs.insert(id, Run::from_events(&Run::create(spec, at, 0).unwrap(), at).unwrap());
        self.scheduler.handle_run(id, self.runs.get(&id));
        id
    }

    fn journal(&mut self, id: RunId, input: Input) {
        let run = self.runs.get_mut(&id).unwrap();
        for event in run.handle(input, Timestamp(100), 0).unwrap() {
            run.apply(&event, Timestamp(100)).unwrap();
        }
        self.scheduler.handle_run(id, Some(&*run).filter(|run| run.disposition().is_none()));
        self.scheduler.handle_acted(id);
    }

    fn poll(&mut self, poll: Poll) {
        assert!(self.scheduler.handle_poll(poll, "shared".parse().unwrap()));
    }

    fn act(&mut self) -> Vec<(RunId, Input)> {
        let actions = self.scheduler.poll_actions(Timestamp(100));
        actions.iter().for_each(|(id, input)| self.journal(*id, input.clone()));
        actions
    }
}

fn runner(name: &str, incarnation: u128) -> Poll {
    let offer = Offer {
        knows_outside: true,
        forges: Default::default(),
        providers: Default::default(),
        protocol: hexfleet_protocol::dispatch::PROTOCOL,
        limits: Default::default(),
        name: name.parse().unwrap(),
        incarnation: Incarnation(Uuid::from_u128(incarnation)),
        version: String::new(),
        slots: 1,
        executor: "docker".to_owned(),
        confined: true,
        image: Some("image".to_owned()),
        labels: BTreeMap::new(),
        secrets: BTreeSet::new(),
    };
    Poll {
        offer,
        held: Vec::new(),
        warm: BTreeSet::new(),
        draining: false,
        trouble: None,
        warmth: Default::default(),
    }
}

fn first_attempt(run: RunId) -> AttemptRef {
    AttemptRef { run, attempt: AttemptId(1) }
}

fn holding(poll: &Poll, run: RunId) -> Poll {
    Poll {
        held: vec![Held {
            id: first_attempt(run),
            stage: Stage::Working,
            steers: None,
            draw: None,
        }],
        ..poll.clone()
    }
}

fn assign(run: RunId, to: &Poll) -> (RunId, Input) {
    let assignee =
        Assignee { credential: "shared".parse().unwrap(), incarnation: to.offer.incarnation };
    (run, Input::Assign { runner: to.offer.name.clone(), assignee: Some(assignee) })
}

#[test]
fn the_oldest_run_gets_the_one_slot_and_a_pick_holds_it() {
    let mut fleet = Fleet::new();
    let (older, _newer, only) = (fleet.submit("{}"), fleet.submit("{}"), runner("only", 1));
    fleet.poll(only.clone());
    assert_eq!(fleet.scheduler.poll_actions(Timestamp(100)), [assign(older, &only)]);
    assert_eq!(fleet.scheduler.poll_actions(Timestamp(100)), []);
}

#[test]
fn a_warm_runner_is_preferred_but_a_login_matters_more() {
    for with_login in [false, true] {
        let mut fleet = Fleet::new();
        let run = fleet.submit("{}");
        let (warm, mut cold) =
            (Poll { warm: [run].into(), ..runner("warm", 1) }, runner("cold", 2));
        cold.offer.secrets.extend(with_login.then(|| "ANTHROPIC_API_KEY".to_owned()));
        fleet.poll(warm.clone());
        fleet.poll(cold.clone());
        assert_eq!(fleet.act(), [assign(run, if with_login { &cold } else { &warm })]);
    }
}

#[test]
fn a_run_that_nobody_can_take_says_why_and_blocks_no_other() {
    let mut fleet = Fleet::new();
    let (picky, plain) =
        (fleet.submit("{labels: {arch: arm64}, secrets: [NPM_TOKEN]}"), fleet.submit("{}"));
    assert!(fleet.scheduler.held_up(&fleet.runs[&picky]).unwrap().contains("none is connected"));

    let (x86, mut arm) = (runner("x86", 1), Poll { warm: [plain].into(), ..runner("arm", 2) });
    arm.offer.labels.insert("arch".into(), "arm64".into());
    fleet.poll(x86);
    fleet.poll(arm.clone());
    assert_eq!(fleet.act(), [assign(plain, &arm)]);
    assert_eq!(
        fleet.scheduler.held_up(&fleet.runs[&picky]).unwrap(),
        "a runner that can take `a`: x86 lacks --label arch=arm64 --secret NPM_TOKEN, arm lacks --secret NPM_TOKEN. \
         `hexfleet secret set` stores one of your own"
    );
}

#[test]
fn a_run_that_names_an_image_never_runs_outside_a_container() {
    let mut fleet = Fleet::new();
    fleet.submit("{image: debian}");
    let mut bare = runner("bare", 1);
    bare.offer.confined = false;
    fleet.poll(bare);
    assert_eq!(fleet.act(), []);
}

#[test]
fn an_assignment_is_sent_again_only_to_the_incarnation_that_was_picked() {
    let mut fleet = Fleet::new();
    let (run, first, restarted) = (fleet.submit("{}"), runner("r", 1), runner("r", 2));
    fleet.poll(first.clone());
    fleet.act();
    let mut starts = |poll: &Poll, is_due| {
        fleet.poll(poll.clone());
        fleet.scheduler.poll_orders(poll.offer.incarnation, is_due).map(|due| due.start)
    };
    assert_eq!(starts(&first, false), Some(vec![first_attempt(run)]));
    assert_eq!(starts(&first, false), None);
    assert_eq!(starts(&first, true), Some(vec![first_attempt(run)]));
    assert_eq!(starts(&restarted, true), Some(vec![]));
    assert_eq!(starts(&holding(&first, run), true), Some(vec![]));
}

#[test]
fn a_new_leader_sends_an_assignment_that_the_last_one_did_not() {
    let mut fleet = Fleet::new();
    let (run, only) = (fleet.submit("{}"), runner("only", 1));
    fleet.poll(only.clone());
    fleet.act();

    fleet.scheduler = Scheduler::new(LEASE);
    fleet.scheduler.handle_run(run, fleet.runs.get(&run));
    fleet.poll(only.clone());
    let due = fleet.scheduler.poll_orders(only.offer.incarnation, false).unwrap();
    assert_eq!(due.start, [first_attempt(run)]);
}

#[test]
fn a_lease_lapses_only_after_a_whole_term_of_silence() {
    let mut fleet = Fleet::new();
    let (run, only) = (fleet.submit("{}"), runner("only", 1));
    fleet.poll(only.clone());
    fleet.act();

    fleet.scheduler.handle_time(LEASE);
    fleet.poll(holding(&only, run));
    fleet.scheduler.handle_time(LEASE);
    fleet.scheduler.handle_new_term();
    fleet.scheduler.handle_time(LEASE);
    fleet.poll(Poll { draining: true, ..holding(&runner("impostor", 2), run) });
    assert_eq!(fleet.act(), []);

    fleet.scheduler.handle_time(SECOND);
    assert_eq!(
        fleet.act(),
        [(run, Input::Lost { attempt: AttemptId(1), cause: Loss::LeaseLapsed })]
    );
    fleet.poll(holding(&only, run));
    assert_eq!(
        fleet.scheduler.poll_orders(only.offer.incarnation, false).unwrap().discard,
        [first_attempt(run)]
    );
}

#[test]
fn an_order_to_stop_is_pushed_at_once_and_then_repeated() {
    let mut fleet = Fleet::new();
    let (run, only) = (fleet.submit("{}"), runner("only", 1));
    let incarnation = only.offer.incarnation;
    fleet.poll(only.clone());
    fleet.act();
    fleet.poll(holding(&only, run));
    fleet.journal(run, Input::Cancel);

    let stop = Some(Due { stop: vec![first_attempt(run)], ..Due::default() });
    assert_eq!(fleet.scheduler.poll_orders(incarnation, false), stop);
    fleet.poll(Poll {
        held: vec![Held {
            id: first_attempt(run),
            stage: Stage::Stopping,
            steers: None,
            draw: None,
        }],
        ..only
    });
    assert_eq!(fleet.scheduler.poll_orders(incarnation, false), None);
    assert_eq!(fleet.scheduler.poll_orders(incarnation, true), stop);
}

#[test]
fn a_runner_that_never_obeys_an_order_to_stop_loses_its_lease() {
    let mut fleet = Fleet::new();
    let (run, only) = (fleet.submit("{}"), runner("only", 1));
    fleet.poll(only.clone());
    fleet.act();
    fleet.journal(run, Input::Cancel);
    let lapses_after = (1..1000).find(|_| {
        fleet.poll(holding(&only, run));
        fleet.scheduler.handle_time(SECOND);
        !fleet.act().is_empty()
    });
    assert_eq!(lapses_after, Some((STOP_BOUND + LEASE).as_secs()));
}

#[test]
fn a_repeat_avoids_the_runner_that_lost_it_even_if_that_is_warm() {
    let mut fleet = Fleet::new();
    let run = fleet.submit("{}");
    let (broken, sound) = (Poll { warm: [run].into(), ..runner("broken", 1) }, runner("sound", 2));
    fleet.poll(broken.clone());
    fleet.poll(sound.clone());
    assert_eq!(fleet.act(), [assign(run, &broken)]);
    fleet.journal(run, Input::Lost { attempt: AttemptId(1), cause: Loss::LeaseLapsed });
    assert_eq!(fleet.act(), [assign(run, &sound)]);
}

#[test]
fn the_work_of_a_run_that_is_set_aside_is_not_thrown_away() {
    let mut fleet = Fleet::new();
    let run = fleet.submit("{}");
    let only = Poll { warm: [run].into(), ..holding(&runner("only", 1), run) };
    fleet.scheduler.handle_set_aside(run);
    fleet.poll(only.clone());
    assert_eq!(fleet.scheduler.poll_orders(only.offer.incarnation, true), Some(Due::default()));
}

#[test]
fn a_report_that_waits_for_room_keeps_its_lease_and_says_so() {
    let mut fleet = Fleet::new();
    let (run, only) = (fleet.submit("{}"), runner("only", 1));
    fleet.poll(only.clone());
    fleet.act();
    fleet.journal(run, Input::Interrupt);

    let stage = Stage::Reporting { obstacle: Some("no room".to_owned()) };
    let waiting = Poll {
        held: vec![Held { id: first_attempt(run), stage, steers: None, draw: None }],
        ..only
    };
    for _ in 0..1000 {
        fleet.poll(waiting.clone());
        fleet.scheduler.handle_time(SECOND);
        assert_eq!(fleet.act(), []);
    }
    assert_eq!(
        fleet.scheduler.held_up(&fleet.runs[&run]).unwrap(),
        "its result to be stored: no room"
    );
}

#[test]
fn people_take_turns_and_priority_orders_only_their_own_runs() {
    let mut fleet = Fleet::new();
    let [low, high, higher] = [0, 5, 9].map(|priority| fleet.submit_as("alice", priority, None));
    let [first, second] = [0, 0].map(|priority| fleet.submit_as("bob", priority, None));
    assert_eq!(fleet.order_of_service(), [higher, first, high, second, low]);
}

#[test]
fn a_single_run_goes_before_its_owners_batch_and_a_spent_budget_holds_back_nobody_else() {
    let mut fleet = Fleet::new();
    let spent = fleet.submit_as("bob", 0, None);
    let [second, first, single] =
        [Some(1), Some(0), None].map(|task| fleet.submit_as("alice", 0, task));
    let batch = BatchGate {
        alias: "batch".parse().unwrap(),
        created_at: Timestamp(0),
        max: None,
        closed: None,
        spent: None,
    };
    fleet.scheduler.handle_gates(Gates {
        people: [("bob".parse().unwrap(), "all of it".to_owned())].into(),
        batches: [(BatchId(Uuid::nil()), batch)].into(),
    });
    assert_eq!(fleet.order_of_service(), [single, first, second]);
    assert!(fleet.scheduler.held_up(&fleet.runs[&spent]).unwrap().contains("daily budget for bob"));
}

const CACHED: &str = "{cache: true, setup: [make]}";

/// `poll`, with the entry that `run` needs, whose `setup` took a minute.
fn with_entry(fleet: &Fleet, poll: Poll, run: RunId) -> Poll {
    let line = Demand::of(&fleet.runs[&run]).unwrap().cache_lines[0];
    let view = serde_json::json!({ "key": "", "repository": "", "bytes": 0, "cold_start_ms": 60_000, "last_used_ms": 0 });
    let entries = vec![CachedSetup { line, view: serde_json::from_value(view).unwrap() }];
    Poll { warmth: Warmth { entries, ..poll.warmth }, ..poll }
}

#[test]
fn the_workspace_comes_before_the_entry_and_that_before_nothing() {
    let mut fleet = Fleet::new();
    let [first, second, third] = [(); 3].map(|()| fleet.submit(CACHED));
    let has_entry = with_entry(&fleet, runner("entry", 1), first);
    let has_workspace = Poll { warm: [first].into(), ..runner("workspace", 2) };
    let cold = runner("cold", 3);
    [&has_entry, &has_workspace, &cold].into_iter().for_each(|poll| fleet.poll(poll.clone()));
    assert_eq!(fleet.act(), [assign(first, &has_workspace), assign(second, &has_entry)]);

    let waits = fleet.scheduler.held_up(&fleet.runs[&third]).unwrap();
    assert_eq!(waits, "a free slot on entry, which is warm; after 60 s, any runner will do");
    assert_eq!(fleet.scheduler.poll_actions(Timestamp(60_001)), []);
    assert_eq!(fleet.scheduler.poll_actions(Timestamp(60_002)), [assign(third, &cold)]);
}

#[test]
fn a_run_that_waits_for_its_workspace_holds_up_no_other() {
    let mut fleet = Fleet::new();
    let (_busy, mut warm, cold) = (fleet.submit("{}"), runner("warm", 1), runner("cold", 2));
    fleet.poll(warm.clone());
    fleet.act();
    let (waiting, other) = (fleet.submit("{}"), fleet.submit("{}"));
    warm.warm.insert(waiting);
    warm.warmth.cold_starts.insert(waiting, Duration::from_secs(5));
    fleet.poll(warm);
    fleet.poll(cold.clone());
    assert_eq!(fleet.act(), [assign(other, &cold)]);
}

#[test]
fn nobody_loses_their_turn_by_waiting_for_a_warm_runner() {
    let mut fleet = Fleet::new();
    let of = |owner: &str| RunMetadata { owner: owner.parse().ok(), ..RunMetadata::default() };
    let anns = fleet.file(CACHED, of("ann"));
    let (warm, cold) = (with_entry(&fleet, runner("warm", 1), anns), runner("cold", 2));
    fleet.file("{}", RunMetadata { priority: 1, ..of("ann") });
    fleet.poll(warm);
    fleet.act();
    let bens = fleet.file("{}", of("ben"));
    fleet.file("{}", of("ben"));
    fleet.poll(cold.clone());
    assert_eq!(fleet.act(), [assign(bens, &cold)]);
    // Each now holds one slot, and Ann has waited longer for the next.
    let another = runner("another", 3);
    fleet.poll(another.clone());
    assert_eq!(fleet.act(), [assign(anns, &another)]);
}

#[test]
fn a_definition_needs_a_runner_that_knows_it_and_may_build_it() {
    let mut fleet = Fleet::new();
    let (built, either) =
        (fleet.submit("{dockerfile: Dockerfile}"), fleet.submit("{devcontainer: true}"));
    let (mut old, mut pods) = (runner("old", 1), runner("pods", 2));
    old.offer.protocol = 7;
    pods.offer.executor = "kubernetes".to_owned();
    fleet.poll(old);
    fleet.poll(pods.clone());
    assert_eq!(fleet.act(), [assign(either, &pods)]);
    let waits = fleet.scheduler.held_up(&fleet.runs[&built]).unwrap();
    assert!(
        waits.contains("too old")
            && waits.contains("pods cannot build `sandbox.dockerfile` in a pod"),
        "{waits}"
    );
}

#[test]
fn a_run_from_outside_needs_a_new_runner_with_containers_and_its_agents_gateway() {
    let mut fleet = Fleet::new();
    let id = fleet.submit("{secrets: [NPM_TOKEN]}");
    let mut plan = fleet.runs[&id].plan().clone();
    let commit = "a".repeat(40);
    let contribution = serde_json::json!({
        "comparison": { "target": "main", "head": commit, "merge_base": commit, "diff": "" },
        "target_files": { "tree": commit },
    });
    plan.contribution = serde_json::from_value(contribution).unwrap();
    let demand = Demand::at(&plan, &"a".into(), Person::admin());

    let mut settings = Settings::default();
    let secrets =
        ["NPM_TOKEN", "ANTHROPIC_API_KEY"].map(|name| (name.parse().unwrap(), Timestamp(0)));
    settings.profiles.entry(Person::admin()).or_default().secrets = secrets.into();
    assert_eq!(demand.personal_secrets(&settings).count(), 0);
    let anthropic = hexfleet_kernel::config::Provider::Anthropic;
    assert_eq!(demand.personal_keys_at(anthropic, &settings).count(), 0);

    let fit = Offer { providers: ["anthropic".to_owned()].into(), ..runner("fit", 1).offer };
    assert_eq!(demand.obstacle(&fit, &settings), None);
    for (offer, why) in [
        (Offer { knows_outside: false, ..fit.clone() }, "too old"),
        (Offer { confined: false, ..fit.clone() }, "lacks --executor docker, which"),
        (Offer { providers: BTreeSet::new(), ..fit.clone() }, "lacks a --provider, which"),
        (
            Offer { providers: ["openai".to_owned()].into(), ..fit.clone() },
            "that this agent can use",
        ),
    ] {
        let said = demand.obstacle(&offer, &settings).unwrap();
        assert!(said.contains(why), "{said}");
    }
}
