//! A `spawn` node hands out its units: which children start when, and what each starts from.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::route::Next;
use crate::family::{MAX_DEPTH, MAX_DESCENDANTS};
use crate::graph::template::Token;
use crate::run::fork::{Child, Fork, Stage};
use crate::run::prompt::guidance;
use crate::run::retry::Fate;
use crate::{
    Activity, Alias, Checkpoint, Each, Event, Lineage, Plan, Relative, Report, Run, RunId, RunSpec,
    Spawn, StopReason, StructuredOutput, Template, Unit, Via, text,
};

impl Run {
    pub(super) fn next_at_spawn(&self, spawn: &Spawn, nonce: u32) -> Next {
        let Some((fork, _)) = self.fork() else {
            if let Some(conclusion) = self.exhausted_budget_at_spawn() {
                return Next::Finish(conclusion);
            }
            let (units, nonce) = match self.resumed_fork(spawn) {
                Some(kept) => {
                    let units = kept.units_again(spawn);
                    (self.check_units(spawn, &units).map(|()| units), kept.nonce)
                }
                None => (self.units_for(spawn, nonce), nonce),
            };
            return Next::Emit(match units {
                Ok(units) => Event::Forked { units, nonce },
                Err(why) => self.refuse_units(&why),
            });
        };
        let has_room = fork.busy() < spawn.max as usize && fork.winner(spawn).is_none();
        if has_room && let Some(child) = fork.waiting().find(|child| fork.unmet(child).is_empty()) {
            Next::Emit(self.start_child(fork, spawn, &child.unit))
        } else if self.has_open_children() || self.wants_join() {
            Next::Wait
        } else {
            self.join(fork, spawn)
        }
    }

    /// The units with their whole prompts, or else the reason why none may start.
    fn units_for(&self, spawn: &Spawn, nonce: u32) -> Result<Vec<Unit>, String> {
        let mut units = match &spawn.each {
            Each::List(listed) => {
                let expanded =
                    |unit: &Unit| self.expand(&Template::from(unit.prompt.clone()), nonce);
                listed.iter().map(|unit| Unit { prompt: expanded(unit), ..unit.clone() }).collect()
            }
            Each::Node(planner) => match self.outputs.products.get(planner).map(Arc::as_ref) {
                Some(StructuredOutput::Units(units)) => units.clone(),
                _ => return Err(format!("`{planner}` has given no units")),
            },
        };
        let shared = self.expand(&spawn.prompt, nonce);
        for unit in &mut units {
            unit.prompt = text::paragraphs([shared.clone(), std::mem::take(&mut unit.prompt)]);
        }
        self.check_units(spawn, &units).map(|()| units)
    }

    pub(super) fn check_units(&self, spawn: &Spawn, units: &[Unit]) -> Result<(), String> {
        spawn.check(units)?;
        let room = self.room_for_descendants();
        if self.spec.depth() >= MAX_DEPTH {
            return Err(format!("children may nest {MAX_DEPTH} deep, and these would be deeper"));
        } else if units.len() > room as usize {
            return Err(format!(
                "a family holds up to {MAX_DESCENDANTS} children, and this run has room for {room} more"
            ));
        } else if self.files().is_none() {
            return Err("children need a git repository; run `git init`".to_owned());
        }
        let check =
            |unit| self.plan.for_unit(spawn, unit)?.check().map_err(|error| error.to_string());
        units.iter().try_for_each(|unit| {
            check(unit).map_err(|why| format!("`{}` cannot start: {why}", unit.id))
        })
    }

    /// The descendants that have started, and all that the open children may yet start.
    pub(super) fn descendants(&self) -> u32 {
        let of_child = |child: &Child| match &child.stage {
            Stage::Open { allowance, .. } => allowance.saturating_add(1),
            Stage::Ended { report, is_reused: false, .. } => report.descendants.saturating_add(1),
            Stage::Waiting | Stage::Ended { .. } => 0,
        };
        self.forks.iter().flat_map(|fork| &fork.children).map(of_child).fold(0, u32::saturating_add)
    }

    fn room_for_descendants(&self) -> u32 {
        let allowance = self.spec.lineage.as_ref().map_or(u32::MAX, |lineage| lineage.allowance);
        allowance.min(MAX_DESCENDANTS).saturating_sub(self.descendants())
    }

    pub(crate) fn start_child(&self, fork: &Fork, spawn: &Spawn, unit: &Unit) -> Event {
        if let Some(report) = self.reusable(fork, spawn, unit) {
            return Event::ChildReused { unit: unit.id.clone(), report: Arc::clone(report) };
        }
        let name = format!("{}/{}/{}", fork.node, fork.visit, unit.id);
        let id = RunId(Uuid::new_v5(&self.spec.id.0, name.as_bytes()));
        let share = self.room_for_descendants() / fork.waiting().count() as u32;
        Event::ChildStarted {
            unit: unit.id.clone(),
            run: Relative { id, alias: Alias::generated(unit.id.as_str(), id, self.created_at) },
            allowance: share.saturating_sub(1),
        }
    }

    /// What the same unit did at the visit before, if it passed and would start from the same files.
    fn reusable(&self, fork: &Fork, spawn: &Spawn, unit: &Unit) -> Option<&Arc<Report>> {
        if let Some(kept) = self.resumed_fork(spawn) {
            let Fate::Passed(report) = kept.standing_fate(&unit.id)? else { return None };
            return Some(report);
        }
        let mut before = self.forks.iter().rev().skip(1).chain(&self.earlier_forks);
        let earlier = before.find(|earlier| earlier.node == fork.node)?;
        let before = earlier.child(&unit.id).filter(|child| child.has_passed())?;
        let mark = |fork: &Fork| format!("{:08x}", fork.nonce);
        let prompt = before.unit.prompt.replace(&mark(earlier), &mark(fork));
        // Children that only judge may be judging a note or an artefact.
        let has_same_base = spawn.merge || earlier.base == fork.base;
        let is_same = Unit { prompt, ..Unit::clone(&before.unit) } == *unit
            && earlier.is_reusable
            && has_same_base
            && self.evidence.is_fresh(&fork.node)
            && unit.needs.iter().all(|need| fork.child(need).is_some_and(Child::is_reused));
        if is_same { before.report() } else { None }
    }

    /// The order that the open children are to get, if they must stop.
    pub(crate) fn children_must_stop(&self) -> Option<StopReason> {
        let (fork, spawn) = self.fork()?;
        if fork.winner(spawn).is_some() || self.has_pull_request_ended() {
            Some(StopReason::Cancel)
        } else {
            fork.stop
        }
    }

    /// What an open child starts from. A local driver gives it a place of its own.
    pub(crate) fn child_spec(&self, id: RunId) -> Option<RunSpec> {
        let (fork, spawn) = self.fork()?;
        let position =
            fork.children.iter().position(|child| child.run().is_some_and(|run| run.id == id))?;
        let Child { unit, stage: Stage::Open { run, began, allowance, .. } } =
            &fork.children[position]
        else {
            return None;
        };
        let (mut plan, checkpoint) = match self.activity {
            Activity::Following => self.start_of_repair(fork.nonce)?,
            _ => self.start_of_unit(spawn, unit)?,
        };
        self.hand_first_files_to(&mut plan);
        let own_bound = plan.graph.budget.elapsed;
        let left = self.plan.graph.budget.elapsed.map(|all| all.saturating_sub(*began));
        plan.graph.budget.elapsed = own_bound.into_iter().chain(left).min();
        if let Some((rules, trust)) = plan.trust.as_mut().zip(self.trust()) {
            rules.start = trust.score;
        }
        let order = fork.order()?;
        let is_needed = |other: usize| order.needs(position, other);
        let needs = (0..fork.children.len()).filter(|&other| is_needed(other));
        let needs: Vec<_> = needs.map(|need| &fork.children[need]).collect();
        let is_merged =
            |need: &&Child| need.report().is_some_and(|report| report.delivered.is_some());
        let starts_from_target = plan.delivery.as_ref().is_some_and(|delivery| delivery.follows)
            && needs.iter().any(is_merged);
        if !starts_from_target {
            self.hand_delivery_to(&mut plan, needs.into_iter());
        }
        if let Some(check) = spawn.wave_check.as_ref().filter(|_| fork.joins_several(position)) {
            plan.graph.add_wave_check(check);
        }

        let lineage = Lineage {
            parent: self.as_relative(),
            root: self.spec.root(),
            unit: unit.id.clone(),
            depth: self.spec.depth() + 1,
            allowance: *allowance,
            owns: unit.owns.clone(),
            uses_forge: self.uses_forge(),
            guidance: self.guidance.said.iter().map(ToString::to_string).collect(),
            full_elapsed: self
                .full_elapsed()
                .map(|full| full.min(own_bound.unwrap_or(Duration::MAX))),
            // The child that it continues has merged those already.
            inherits: if checkpoint.is_some() || starts_from_target {
                Vec::new()
            } else {
                fork.parts(is_needed)
            },
            starts_from_target: starts_from_target && checkpoint.is_none(),
        };
        let origin = match plan.repair {
            Some(_) => format!("repair:{}", self.spec.alias),
            None => unit.graph.as_ref().unwrap_or(&spawn.graph).clone(),
        };
        Some(RunSpec {
            origin,
            files: self.files().cloned(),
            prefix: self.spec.prefix.clone(),
            lineage: Some(Box::new(lineage)),
            metadata: self.spec.metadata.clone(),
            checkpoint,
            ..RunSpec::new(id, run.alias.clone(), plan)
        })
    }

    /// The plan of the child for `unit`, and the checkpoint of an earlier child that it carries on.
    fn start_of_unit(&self, spawn: &Spawn, unit: &Unit) -> Option<(Plan, Option<Arc<Checkpoint>>)> {
        let mut plan = self.plan.for_unit(spawn, unit).ok()?;
        if !plan.has_token(Token::Guidance) {
            let told = plan.prompt.into_iter().chain(guidance(&self.guidance.steers));
            plan.prompt = Some(text::paragraphs(told));
        }
        if self.visit.via == Via::Repair
            && let Some(note) = self.repair_note(self.fork()?.0.nonce)
        {
            plan.prompt = Some(text::paragraphs(plan.prompt.into_iter().chain([note])));
        }
        plan.waivers = self.waivers_for(&unit.id);
        let checkpoint =
            match self.resumed_fork(spawn).and_then(|kept| kept.standing_fate(&unit.id)) {
                Some(Fate::Continued(checkpoint)) => Some(Arc::clone(checkpoint)),
                _ => None,
            };
        Some((plan, checkpoint))
    }

    pub(crate) fn record_fork(&mut self, units: &[Unit], nonce: u32) {
        let waiting = |unit: &Unit| Child { unit: Arc::new(unit.clone()), stage: Stage::Waiting };
        self.forks.push(Arc::new(Fork {
            node: self.current().clone(),
            visit: self.visits(self.current()),
            children: units.iter().map(waiting).collect(),
            nonce,
            base: self.files().map(|files| files.tree.clone()),
            first: None,
            stop: None,
            is_merged: false,
            is_reusable: false,
        }));
        self.visit.is_forked = true;
    }
}

#[cfg(test)]
mod tests {
    use crate::run::tests::*;

    #[test]
    fn a_bad_plan_starts_no_child_and_its_planner_is_told_why_each_time() {
        let too_many: Value = (0..65).map(|n| json!({ "id": n.to_string() })).collect();
        for (units, why) in [
            (
                json!([{ "id": "x", "needs": ["y"] }, { "id": "y", "needs": ["x"] }]),
                "a cycle: `x` needs `y` needs `x`",
            ),
            (json!([{ "id": "api", "needs": ["apo"] }]), "the unknown unit `apo`"),
            (
                json!([{ "id": "x", "graph": "chilf" }]),
                "the unknown graph `chilf`; did you mean `child`?",
            ),
            (json!([{ "id": "x", "role": "nobody" }]), "`nobody` is no role"),
            (
                json!([{ "id": "x", "owns": ["src"] }, { "id": "y", "owns": ["**/a.rs"] }]),
                "`x` owns src and `y` owns **/a.rs",
            ),
            (json!([{ "id": "x", "owns": ["src"] }, { "id": "y" }]), "`y` has no `owns`"),
            (json!([{ "id": "x" }, { "id": "x" }]), "two units are called `x`"),
            (json!([{ "id": "../x" }]), "no id for a unit"),
            (json!([]), "1 to 64 units"),
            (too_many, "1 to 64 units"),
        ] {
            let mut driver = Driver::new(PLANNED, "");
            for visit in [1, 2] {
                let prompt = driver.report(planned(&units), &[]).prompt();
                assert!(prompt.contains(why), "{prompt}");
                assert_eq!(driver.run.visits(&"a".into()), visit);
            }
            assert_eq!(driver.run.recorded_members().count(), 0);
        }
    }

    #[test]
    fn units_start_as_their_needs_and_max_allow_and_share_the_time() {
        let mut driver = Driver::new(PLANNED, "defaults: {budget: {elapsed: 10s}}");
        let units = json!([
            { "id": "last", "needs": ["middle"], "owns": ["a"] },
            { "id": "first", "owns": [] },
            { "id": "middle", "needs": ["first"], "owns": ["a"] },
            { "id": "other", "owns": [] },
            { "id": "queued", "owns": [] },
        ]);
        assert_eq!(driver.report(planned(&units), &[]).open(), ["first", "other"]);
        assert_eq!(
            driver.end_child(Disposition::Succeeded, 4 * SECOND).open(),
            ["middle", "other"]
        );
        let middle = driver.run.child_spec(driver.run.open_children().next().unwrap().id).unwrap();
        assert_eq!(middle.plan.graph.budget.elapsed, Some(6 * SECOND));

        assert_eq!(driver.end_child(Disposition::TimedOut, SECOND).open(), ["other", "queued"]);
        driver
            .end_child(Disposition::Succeeded, 3 * SECOND)
            .end_child(Disposition::Succeeded, 2 * SECOND);
        assert_eq!(driver.run.elapsed(), 7 * SECOND);
        assert!(driver.prompt().contains("## last: skipped\nwhy: it needs middle"));
    }

    #[test]
    fn a_child_is_reused_only_while_its_unit_and_the_files_are_the_same() {
        for (edits, prompt, open) in [
            (&[(".hex/notes", Some(1))][..], "p", &["bad"][..]),
            (&[("src", Some(1))], "p", &["good", "bad"]),
            (&[], "another", &["good", "bad"]),
        ] {
            let units = |prompt| json!([{ "id": "good", "prompt": prompt }, { "id": "bad" }]);
            let mut driver = Driver::new(PLANNED, "");
            driver
                .report(planned(&units("p")), &[])
                .end_child(Disposition::Succeeded, SECOND)
                .end_child(Disposition::Failed, SECOND);
            assert_eq!(driver.report(planned(&units(prompt)), edits).open(), open);
        }
    }

    #[test]
    fn a_graph_is_checked_with_all_that_it_spawns() {
        for (node, why) in [
            ("{spawn: {graph: absent}, on: {passed: end}}", "no `absent`"),
            (
                "{spawn: {graph: child, each: end}, on: {passed: end}}",
                "no node with `output: units`",
            ),
            ("{spawn: {graph: child, each: [{id: x, needs: [x]}]}, on: {passed: end}}", "a cycle"),
            (
                "{spawn: {graph: child, each: [{id: x, role: z}]}, on: {passed: end}}",
                "`z` is no role",
            ),
            (
                "{spawn: {graph: child, join: first, each: [{id: x}, {id: y, needs: [x]}]}, on: {passed: end}}",
                "its need would win",
            ),
            ("{spawn: {graph: child}, on: {done: end}}", "a spawn gives `passed` or `failed`"),
            (
                "{human: {prompt: q, outcomes: [x, y]}, on: {x: end}}",
                "the outcome `y`, which has no edge",
            ),
            ("{agent: {prompt: p, output: unit}, on: {done: end}}", "did you mean `units`?"),
            ("{agent: {prompt: p}, on: {done: end}, save: src/a.rs}", "name a file in .hex/"),
            (
                "{command: {run: [x]}, on: {passed: end}, budget: {failures: 2}}",
                "an edge for `exhausted`",
            ),
        ] {
            let error = resolve(&format!(
                "{{name: g, entry: a, nodes: {{end: {{terminal: succeeded}}, a: {node}}}}}"
            ))
            .unwrap_err();
            assert!(error.to_string().contains(why), "{error}");
        }
    }

    #[test]
    fn a_panel_judges_a_rewritten_note_afresh() {
        let mut driver = Driver::new(&PLANNED.replace("max: 2", "merge: false"), "");
        let units = planned(&json!([{ "id": "good" }, { "id": "bad" }]));
        driver
            .report(units.clone(), &[])
            .end_child(Disposition::Succeeded, SECOND)
            .end_child(Disposition::Failed, SECOND);
        assert_eq!(driver.report(units, &[(".hex/plan.md", Some(1))]).open(), ["good", "bad"]);
    }

    #[test]
    fn a_child_that_starts_later_gets_its_parents_guidance() {
        let mut driver = Driver::new(PLANNED, "");
        let units = json!([{ "id": "x" }, { "id": "y", "needs": ["x"], "prompt": "Build." }]);
        driver
            .report(planned(&units), &[])
            .feed(Input::Steer("Use tabs.".into()))
            .end_child(Disposition::Succeeded, SECOND);
        let child = driver.run.child_spec(driver.run.open_children().next().unwrap().id).unwrap();
        assert!(child.plan.prompt.unwrap().ends_with("Use tabs."));
    }
}
