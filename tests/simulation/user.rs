//! A user, who starts runs and a batch, meddles with them, and repeats each request until it is answered.

use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use hexfleet_kernel::config::Config;
use hexfleet_kernel::delivery::{Delivery, DeliveryMode, Remote};
use hexfleet_kernel::plan::Source;
use hexfleet_kernel::spend::Cap;
use hexfleet_kernel::{BatchId, Person, Plan, RunId};
use hexfleet_protocol::api::batches::{BatchCommand, BatchRequest, NewBatch, Task, Workload};
use hexfleet_protocol::api::{Command, NewRun};
use hexfleet_protocol::journal::{Actor, Cause};

use super::world::{self, Node, REPLICAS, World};
use super::{STORM, batch, runner};
use crate::Shared;
use crate::batches::BatchError;

const RUNS: usize = 2;
const CALL_BOUND: Duration = Duration::from_secs(4);
/// What the name of a user begins with who sends no request id, and so sends a request only once.
pub(super) const ONE_SHOT: &str = "curl-";

const CHILD: &str = "{name: c, entry: a, nodes: {a: {agent: {prompt: p}, on: {done: end}}, end: {terminal: succeeded}}}";
const LONG_CHILD: &str = "{name: long, entry: a, nodes: {a: {agent: {prompt: p}, on: {done: b}}, b: {agent: {prompt: p}, on: {done: c}}, c: {agent: {prompt: p}, on: {done: end}}, end: {terminal: succeeded}}}";

fn resolve(graph: String) -> Plan {
    let config = "{workers: {w: {command: [w], result: text}}, defaults: {role: w}}";
    let config = Config::merge([&Source::new("config", config)]).unwrap();
    let child = |name: &str| Ok(Source::new(name, if name == "long" { LONG_CHILD } else { CHILD }));
    Plan::resolve_family(&Source::new("graph", graph), &config, child).unwrap()
}

/// A loop, which leads to its end, to a question, to a node that no runner can take, or to a fork.
static LOOPS: LazyLock<[Plan; 5]> = LazyLock::new(|| {
    let end = "end: {terminal: succeeded}";
    [
        "b: {terminal: succeeded}".to_owned(),
        format!("b: {{human: {{prompt: q}}, on: {{ok: end}}}}, {end}"),
        format!("b: {{agent: {{prompt: p}}, on: {{done: end}}, sandbox: {{labels: {{gpu: big}}}}}}, {end}"),
        format!("b: {{spawn: {{graph: c, max: 2, each: [{{id: x}}, {{id: y}}, {{id: z, needs: [x]}}]}}, on: {{passed: end, failed: b}}, budget: {{visits: 2}}}}, {end}"),
        format!("b: {{spawn: {{graph: c, join: first, each: [x, y]}}, on: {{passed: end, failed: b}}, budget: {{visits: 2}}}}, {end}"),
    ]
    .map(|rest| {
        let a = "a: {agent: {prompt: p, may_propose: [again, stop]}, on: {again: a, stop: b}, budget: {visits: 3}}";
        resolve(format!("{{name: g, entry: a, defaults: {{budget: {{elapsed: 30s}}}}, nodes: {{{a}, {rest}}}}}"))
    })
});

/// A fork whose children together would spend more than their family may.
static CAPPED: LazyLock<Plan> = LazyLock::new(|| {
    let tokens = 3 * runner::TOKENS;
    let nodes = "a: {spawn: {graph: long, each: [x, y]}, on: {passed: end, failed: a}, budget: {visits: 1}}, end: {terminal: succeeded}";
    resolve(format!(
        "{{name: g, entry: a, defaults: {{budget: {{tokens: {tokens}}}}}, nodes: {{{nodes}}}}}"
    ))
});

/// An agent and a check, and then a merge into origin.
static MERGING: LazyLock<Plan> = LazyLock::new(|| {
    let nodes = "a: {agent: {prompt: p}, on: {done: test}}, test: {command: {run: [t]}, on: {passed: end}}, end: {terminal: succeeded}";
    let mut plan = resolve(format!(
        "{{name: g, entry: a, accept: {{require: [test.passed]}}, nodes: {{{nodes}}}}}"
    ));
    plan.deliver(Delivery::new(DeliveryMode::Merge, Remote::new("/origin", None).unwrap()), &[])
        .unwrap();
    plan
});

/// What a replica does with a request, as its HTTP route would.
pub(super) type Handler =
    Rc<dyn Fn(Arc<Shared>) -> LocalBoxFuture<'static, Result<(), BatchError>>>;

pub(super) fn handler(serve: impl AsyncFn(&Shared) -> Result<(), BatchError> + 'static) -> Handler {
    let serve = Rc::new(serve);
    Rc::new(move |shared| {
        let serve = Rc::clone(&serve);
        async move { serve(&shared).await }.boxed_local()
    })
}

pub(super) fn plan(world: &mut World) {
    let moment = |world: &mut World| STORM.mul_f64(world.rng.f64() / 2.0);
    for _ in 0..RUNS {
        let plan = match world.rng.u8(..8) {
            0 => &*CAPPED,
            3 | 4 if world.is_calm => &*CAPPED,
            1 | 2 => &*MERGING,
            _ => world.rng.choice(&*LOOPS).unwrap(),
        };
        let (new, start) = (new_run(world, plan), moment(world));
        let meddlings = if world.is_calm { 0 } else { world.rng.u8(..5) };
        for _ in 0..meddlings {
            let (run, later) = (new.id, start + moment(world));
            world.after(later, move |world| meddle(world, run));
        }
        world.after(start, move |world| create(world, new));
    }
    if world.rng.u8(..3) == 0 {
        let start = moment(world);
        world.after(start, create_batch);
    }
}

fn new_run(world: &mut World, plan: &Plan) -> NewRun {
    let (id, files) = (RunId(world.uuid()), Some(runner::store_files(world, Vec::new())));
    // Runs share a name, so that they contend for its alias.
    let mut new = NewRun {
        id,
        files,
        name: Some("run".to_owned()),
        ..NewRun::new(String::new(), plan.clone())
    };
    new.metadata.owner = Some(Person::admin());
    new
}

fn cause(world: &mut World) -> Cause {
    Cause { actor: Actor::User("user".to_owned()), request: Some(world.uuid()) }
}

fn create(world: &mut World, new: NewRun) {
    let (run, cause) = (new.id, cause(world));
    let serve = handler(async move |shared| {
        Ok(shared.runs.create(new.clone(), cause.clone()).await.map(drop)?)
    });
    request(world, serve, move |world, answer| {
        assert_eq!(answer, Ok(()), "a new run is refused");
        world.seen.entry(run).or_default();
    });
}

fn meddle(world: &mut World, mut run: RunId) {
    let child = world.records.get(&run).and_then(|record| record.run().open_children().last());
    if let Some(child) = child.map(|child| child.id)
        && world.rng.u8(..4) == 0
    {
        run = child;
    }
    let command = match world.rng.u8(..14) {
        0 => Command::Cancel,
        1 => Command::Pause,
        2 => Command::Interrupt,
        3..6 => Command::Resume { roles: None, budget: None },
        6..8 => Command::Respond { text: "yes".to_owned(), outcome: None },
        8..11 => return steer_once(world, run),
        _ => steer(),
    };
    give(world, run, command);
}

pub(super) fn give(world: &mut World, run: RunId, command: Command) {
    let always_adds = matches!(command, Command::Steer { .. } | Command::Respond { .. });
    let cause = cause(world);
    let id = cause.request;
    request(world, commanding(run, command, cause), move |world, answer| {
        if always_adds && answer.is_ok() {
            world.seen.entry(run).or_default().acknowledged.extend(id);
        }
    });
}

fn steer() -> Command {
    Command::Steer { text: "left".to_owned(), now: false }
}

fn steer_once(world: &mut World, run: RunId) {
    let (to, actor) =
        (world.rng.usize(..REPLICAS), Actor::User(format!("{ONE_SHOT}{}", world.uuid())));
    serve(world, to, &commanding(run, steer(), actor.into()), |_, _| {});
}

fn commanding(run: RunId, command: Command, cause: Cause) -> Handler {
    handler(async move |shared| {
        let run = shared.runs.find_afresh(&run.to_string(), &crate::access::Sight::ALL).await?;
        hexfleet_engine::command(&shared.runs, &run, command.clone(), cause.clone()).await?;
        Ok(())
    })
}

fn create_batch(world: &mut World) {
    let plan = if world.rng.bool() { &*MERGING } else { &LOOPS[0] };
    let task = |row| Task { template: 0, row, prompt: "p".to_owned(), name: None, priority: 0 };
    let tasks = (1..).take(batch::TASKS).map(task).collect();
    let new = NewBatch {
        id: BatchId(world.uuid()),
        name: "batch".to_owned(),
        work: Workload { templates: vec![new_run(world, plan)], tasks, left_out: Vec::new() },
        rollout: Default::default(),
        max: batch::MAX.try_into().ok(),
        budget: Cap::default(),
        digest: None,
    };
    let (id, cause) = (new.id, cause(world));
    let serve = handler(async move |shared| {
        let created =
            shared.batches.create(new.clone(), Person::admin(), &shared.runs, cause.clone());
        created.await.map(drop)
    });
    request(world, serve, move |world, answer| {
        assert_eq!(answer, Ok(()), "a new batch is refused");
        world.batch = Some(id);
        world.met.insert("a batch");
        let commands = match world.rng.u8(..3) {
            0 if !world.is_calm => vec![BatchCommand::Cancel],
            1 if !world.is_calm => vec![BatchCommand::Resume, BatchCommand::Pause],
            _ => Vec::new(),
        };
        command_batch(world, id, commands);
    });
}

/// Gives the commands one after another, from the last to the first.
fn command_batch(world: &mut World, id: BatchId, mut commands: Vec<BatchCommand>) {
    let Some(command) = commands.pop() else { return };
    let (cause, pause) = (cause(world), world.millis(0..5000));
    let body = BatchRequest {
        request: cause.request,
        command,
        max: None,
        max_open: None,
        budget: Vec::new(),
    };
    let serve = handler(async move |shared| {
        let batch = shared.batches.find(&id.to_string(), &crate::access::Sight::ALL).await?;
        shared.batches.command(&batch, &body, &shared.runs, cause.clone()).await.map(drop)
    });
    world.open_requests += 1;
    world.after(pause, move |world| {
        world.open_requests -= 1;
        world.met.insert("a command to a batch");
        request(world, serve, move |world, _| command_batch(world, id, commands));
    });
}

/// `then` gets the first answer that is no outage: a success, or a refusal's text.
pub(super) fn request(
    world: &mut World,
    handler: Handler,
    then: impl FnOnce(&mut World, Result<(), String>) + 'static,
) {
    let (to, again) = (world.rng.usize(..REPLICAS), Rc::clone(&handler));
    world.open_requests += 1;
    let reply = world.expect(Node::User, CALL_BOUND, move |world, answer| {
        world.open_requests -= 1;
        match answer {
            Some(answer) => then(world, answer),
            None => request(world, again, then),
        }
    });
    world.send(Node::User, Node::Replica(to), move |world| {
        let reply = reply.clone();
        serve(world, to, &handler, move |world, result| match result {
            Err(BatchError::Run(error)) if error.is_transient() => {}
            result => {
                world.answer(Node::Replica(to), reply, result.map_err(|error| error.to_string()))
            }
        });
    });
}

fn serve(
    world: &mut World,
    n: usize,
    handler: &Handler,
    then: impl FnOnce(&mut World, Result<(), BatchError>) + 'static,
) {
    let Some(shared) = world.replicas[n].shared.clone() else { return };
    let serving = handler(shared);
    world.replicas[n].tasks.spawn_local(async move {
        let result = serving.await;
        world::with(|world| then(world, result));
    });
}
