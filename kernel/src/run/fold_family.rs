//! The part of the fold that follows forks and merges.

use std::sync::Arc;

use super::Run;
use super::evidence::Author;
use super::fork::{Child, Fork, Stage};
use crate::{End, Event, NodeKind, Outcome, StructuredOutput, UnitId};

impl Run {
    pub(super) fn fork_mut(&mut self) -> Option<&mut Fork> {
        self.forks.last_mut().filter(|_| self.visit.is_forked).map(Arc::make_mut)
    }

    fn stage_mut(&mut self, unit: &UnitId) -> Option<&mut Stage> {
        self.fork_mut()?
            .children
            .iter_mut()
            .find(|child| child.unit.id == *unit)
            .map(|child| &mut child.stage)
    }

    /// `None` if `event` cannot happen now.
    pub(super) fn apply_to_fork(&mut self, event: &Event) -> Option<()> {
        let node = Some(self.visit.node.clone())
            .filter(|_| matches!(self.node().kind, NodeKind::Spawn(_)))?;
        let tree = self.files.as_ref().map(|files| files.tree.clone());
        match event {
            Event::Forked { units, nonce } if !self.visit.is_forked => {
                let children = units
                    .iter()
                    .map(|unit| Child { unit: Arc::new(unit.clone()), stage: Stage::Waiting })
                    .collect();
                let (visit, nonce) = (self.visits(&node), *nonce);
                let fork = Fork {
                    node,
                    visit,
                    children,
                    nonce,
                    base: tree,
                    first: None,
                    stop: None,
                    is_merged: false,
                    is_reusable: false,
                };
                self.forks.push(Arc::new(fork));
                self.visit.is_forked = true;
            }
            Event::ChildStarted { unit, run, allowance } => {
                let open =
                    Stage::Open { run: run.clone(), began: self.elapsed, allowance: *allowance };
                *self.stage_mut(unit).filter(|stage| **stage == Stage::Waiting)? = open;
            }
            Event::ChildReused { unit, report } => {
                *self.stage_mut(unit)? =
                    Stage::Ended { report: Arc::clone(report), refusal: None, is_reused: true };
            }
            Event::ChildEnded { unit, report } => {
                let ended =
                    Stage::Ended { report: Arc::clone(report), refusal: None, is_reused: false };
                let Stage::Open { began, .. } = std::mem::replace(self.stage_mut(unit)?, ended)
                else {
                    return None;
                };
                // Children that run side by side use the same stretch of time.
                self.elapsed = self.elapsed.max(began.saturating_add(report.elapsed));
                report.spend.iter().for_each(|(model, spent)| self.spend.add(&node, model, spent));
                // The user may have edited the checkout meanwhile.
                self.files_in_doubt |= !self.has_open_children()
                    && self.fork().is_some_and(|(fork, _)| {
                        fork.children.iter().all(|child| child.stage != Stage::Waiting)
                    });
            }
            Event::ChildRefused { unit, why } => {
                let Stage::Ended { refusal, .. } = self.stage_mut(unit)? else { return None };
                *refusal = Some(why.clone());
            }
            Event::Recalled { reason } => self.fork_mut()?.stop = Some(*reason),
            Event::Joined { signal, result, findings } => {
                self.fork_mut().into_iter().for_each(|fork| fork.is_reusable = fork.base == tree);
                if !findings.is_empty() || self.products.contains_key(&node) {
                    self.take_product(&Arc::new(StructuredOutput::Findings(findings.clone())), &[]);
                }
                // The signal below makes the ledger forget what has changed since the last fork.
                if !self.visit.is_forked && self.evidence.changed_since(&node).next().is_some() {
                    self.forks
                        .iter_mut()
                        .filter(|fork| fork.node == node)
                        .for_each(|fork| Arc::make_mut(fork).is_reusable = false);
                }
                self.results.insert(node, result.clone());
                self.signal(signal);
            }
            _ => return None,
        }
        if let Some(fork) = self.fork_mut() {
            fork.first = fork
                .first
                .filter(|&first| fork.children[first].has_passed())
                .or(fork.children.iter().position(Child::has_passed));
        }
        Some(())
    }

    pub(super) fn finish_merge(&mut self, outcome: &Outcome) {
        let is_done = outcome.end == End::Completed && outcome.conflict.is_none();
        if let Some(files) = &outcome.files {
            self.files = Some(files.clone());
            // What it inherits is where its own work starts.
            if self.must_inherit {
                Arc::make_mut(&mut self.spec).files = Some(files.clone());
                self.inherited.extend(outcome.changes.iter().cloned());
            } else {
                self.evidence.note_changes(&outcome.changes, Author::AgentOrUser);
            }
        }
        self.must_inherit &= !is_done;
        self.fork_mut().into_iter().for_each(|fork| fork.is_merged = is_done);
    }
}
