//! A user, who starts runs, meddles with them, and repeats each request until it is answered.

use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use hexfleet_kernel::{Config, Input, Place, Plan, Run, RunId, RunSpec, Source};
use hexfleet_protocol::journal::{Actor, Cause, Entry};

use super::replica::{self, Decided};
use super::world::{Node, REPLICAS, World};
use super::{STORM, runner};

const RUNS: usize = 3;
const CALL_BOUND: Duration = Duration::from_secs(4);

const CHILD: &str = "{name: c, entry: a, nodes: {a: {agent: {prompt: p}, on: {done: end}}, end: {terminal: succeeded}}}";

/// A loop, which leads to its end, to a question, to a node that no runner can take, or to a fork.
static PLANS: LazyLock<[Plan; 5]> = LazyLock::new(|| {
    let config =
        Source::new("config", "{workers: {w: {command: [w], result: text}}, defaults: {role: w}}");
    let config = Config::merge([&config]).unwrap();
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
        let graph = Source::new("graph", format!("{{name: g, entry: a, defaults: {{budget: {{elapsed: 30s}}}}, nodes: {{{a}, {rest}}}}}"));
        Plan::resolve_family(&graph, &config, |name| Ok(Source::new(name, CHILD))).unwrap()
    })
});

/// What a replica does with a request. It ends by calling its last argument.
type Handler = Rc<dyn Fn(&mut World, usize, Box<dyn FnOnce(&mut World, Decided)>)>;

pub(super) fn plan(world: &mut World) {
    for number in 0..RUNS {
        let (run, start) = (RunId(world.uuid()), STORM.mul_f64(world.rng.f64() / 2.0));
        world.after(start, move |world| create(world, run, number));
        for _ in 0..world.rng.u8(..4) {
            let later = start + STORM.mul_f64(world.rng.f64() / 2.0);
            world.after(later, move |world| meddle(world, run));
        }
    }
}

fn create(world: &mut World, run: RunId, number: usize) {
    let spec = RunSpec {
        id: run,
        alias: format!("run-{number}").parse().unwrap(),
        origin: String::new(),
        plan: world.rng.choice(&*PLANS).unwrap().clone(),
        place: Place::Copy,
        files: Some(runner::store_files(world, Vec::new())),
        prefix: String::new(),
        worktree: None,
        lineage: None,
        metadata: Default::default(),
    };
    let handler: Handler = Rc::new(move |world, n, done| {
        let entry = Entry::new(
            1,
            world.now,
            Actor::Driver.into(),
            Run::create(spec.clone(), world.now, 0).unwrap(),
        );
        replica::append(world, n, (run, 0, Rc::new(entry)), done);
    });
    // A refusal means that an earlier try got there first.
    request(world, handler, move |world, _| _ = world.seen.entry(run).or_default());
}

fn meddle(world: &mut World, run: RunId) {
    let child = world.replicas[0]
        .current(run)
        .and_then(|record| Some(record.run().open_children().last()?.id));
    let run = child.filter(|_| world.rng.u8(..4) == 0).unwrap_or(run);
    let input = match world.rng.u8(..12) {
        0 => Input::Cancel,
        1 => Input::Pause,
        2 => Input::Interrupt,
        3..6 => Input::Resume { roles: None },
        6..8 => Input::Respond("yes".to_owned()),
        _ => Input::Steer("left".to_owned()),
    };
    let (id, always_adds) = (world.uuid(), matches!(input, Input::Steer(_) | Input::Respond(_)));
    let cause = Cause { actor: Actor::User("user".to_owned()), request: Some(id) };
    let handler: Handler = Rc::new(move |world, n, done| {
        replica::decide(world, n, (run, input.clone(), cause.clone()), done)
    });
    request(world, handler, move |world, decided| {
        if always_adds && decided == Decided::Stored {
            world.seen.entry(run).or_default().acknowledged.insert(id);
        }
    });
}

fn request(world: &mut World, handler: Handler, then: impl FnOnce(&mut World, Decided) + 'static) {
    let (to, again) = (world.rng.usize(..REPLICAS), Rc::clone(&handler));
    world.open_requests += 1;
    let reply = world.expect(Node::User, CALL_BOUND, move |world, decided| {
        world.open_requests -= 1;
        match decided {
            None | Some(Decided::Uncertain) => request(world, again, then),
            Some(decided) => then(world, decided),
        }
    });
    world.send(Node::User, Node::Replica(to), move |world| {
        let reply = reply.clone();
        handler(
            world,
            to,
            Box::new(move |world, decided| world.answer(Node::Replica(to), reply, decided)),
        );
    });
}
