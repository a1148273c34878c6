//! The attempts that push a delivery's commit and open its pull request, or look whether one has.

use hexfleet_forge::{self as forge, Forge, Merging, NewPull, text};
use hexfleet_kernel::attempt::End;
use hexfleet_kernel::delivery::{
    Delivered, DeliveryMode, DeliverySpec, DeliveryStyle, PullRequest, PullState,
};
use hexfleet_snapshot::{DeliveryRepo, Pushed};

use super::clone::failed;
use super::forge::{of_git, refused};
use super::{Attempt, Early};

impl Attempt<'_> {
    /// The run is ending, so an outage is not waited out: the run then says that it cannot tell.
    pub(super) async fn confirm(
        &mut self,
        spec: &DeliverySpec,
        mut delivered: Delivered,
    ) -> Result<(), Early> {
        let delivery = &spec.delivery;
        let lock = self.push_lock();
        let repo = self.repo(delivery).await?;
        let Delivered { tip, target, branch, .. } = &delivered;
        if delivery.pushes_to_target()
            && repo.has_landed(tip, target, &lock).await.map_err(failed)?
        {
            delivered.set_state(PullState::Merged);
        } else if !repo.has_landed(tip, branch, &lock).await.map_err(failed)? {
            return Ok(());
        } else if let Some(pull) = &delivery.repairs {
            delivered.pull_request = Some(pull.clone());
            delivered.set_state(PullState::Open);
        } else if delivery.mode != DeliveryMode::Branch
            && let Ok(Ok(forge)) = self.forge(delivery, &repo).await
        {
            match forge.existing_pull(branch, tip).await {
                Ok(Some(pull)) => {
                    delivered.set_state(pull.state);
                    delivered.pull_request = Some(PullRequest {
                        auto_merge: pull.auto_merge,
                        ..PullRequest::new(pull.number, pull.url)
                    });
                }
                Ok(None) => {}
                Err(error) => self
                    .outcome
                    .notes
                    .push(format!("its pull request could not be looked for: {error}")),
            }
        }
        self.outcome.delivered = Some(delivered);
        Ok(())
    }

    pub(super) async fn publish(
        &mut self,
        spec: &DeliverySpec,
        mut delivered: Delivered,
    ) -> Result<(), Early> {
        let delivery = &spec.delivery;
        let repo = self.repo(delivery).await?;
        let lock = self.push_lock();
        let forge = self.forge(delivery, &repo).await?;
        let pushed = if let Some(pull) = &delivery.repairs {
            let state = forge.map_err(refused)?.pull(pull.number).await.map_err(refused)?.state;
            if state != PullState::Open {
                return Err(End::Failed {
                    reason: format!("its pull request was {} meanwhile", state.name()),
                });
            }
            delivered.pull_request = Some(pull.clone());
            delivered.set_state(state);
            repo.push_repair(&delivered, &lock).await.map_err(of_git)?
        } else {
            let pushed = if delivery.pushes_to_target() {
                self.push_to_target(&repo, &forge, &delivered).await?
            } else {
                Pushed::Protected
            };
            match pushed {
                Pushed::Done => delivered.set_state(PullState::Merged),
                Pushed::Moved => {}
                Pushed::Protected => {
                    repo.push(&delivered, false, &lock).await.map_err(of_git)?;
                    if delivery.mode != DeliveryMode::Branch {
                        let template = match &spec.base {
                            Some(base) => repo.pull_request_template(base).await.map_err(failed)?,
                            None => None,
                        };
                        let body = text::pull_request_body(spec, template.as_deref());
                        let forge = forge.map_err(refused)?;
                        self.open_pull_request(&*forge, spec, &body, &mut delivered)
                            .await
                            .map_err(refused)?;
                    }
                }
            }
            pushed
        };
        self.outcome.has_target_moved = pushed == Pushed::Moved;
        self.outcome.delivered = Some(delivered).filter(|_| pushed != Pushed::Moved);
        Ok(())
    }

    /// An admin's push would get past a branch's protection, so the forge is asked first.
    async fn push_to_target(
        &self,
        repo: &DeliveryRepo,
        forge: &forge::Result<Box<dyn Forge>>,
        delivered: &Delivered,
    ) -> Result<Pushed, Early> {
        let is_protected = match forge {
            Err(forge::Error::UnknownHost(_)) => false,
            Err(error) => return Err(End::Failed { reason: error.to_string() }),
            Ok(forge) => forge.is_protected(&delivered.target).await.map_err(refused)?,
        };
        if is_protected {
            Ok(Pushed::Protected)
        } else {
            repo.push(delivered, true, &self.push_lock()).await.map_err(of_git)
        }
    }

    async fn open_pull_request(
        &mut self,
        forge: &dyn Forge,
        spec: &DeliverySpec,
        body: &str,
        delivered: &mut Delivered,
    ) -> forge::Result<()> {
        let delivery = &spec.delivery;
        let merges = delivery.mode == DeliveryMode::Merge;
        // A pull request against the branch that it builds on shows only its own work.
        let base = match &delivery.builds_on[..] {
            [need] if !merges && !need.merged => &need.branch,
            _ => &delivered.target,
        };
        let is_draft = delivery.style.draft == Some(true);
        let new = NewPull { branch: &delivered.branch, base, title: &spec.title, body, is_draft };
        let pull = match forge.ensure_pull(&new, &delivered.tip).await {
            // That branch may have been merged and deleted since.
            Err(error) if error.is_conflict() && *base != delivered.target => {
                forge.ensure_pull(&NewPull { base: &delivered.target, ..new }, &delivered.tip).await
            }
            opened => opened,
        }?;
        let mut request = PullRequest::new(pull.number, pull.url.clone());
        delivered.set_state(pull.state);
        // A follow-up leaves the labels and the reviewers as people have arranged them since.
        if pull.state == PullState::Open && delivery.branch.is_none() {
            let DeliveryStyle { labels, reviewers, .. } = &delivery.style;
            if let Some(labels) = labels.as_ref().filter(|labels| !labels.is_empty()) {
                request
                    .notes
                    .extend(refusal("its labels", forge.add_labels(pull.number, labels).await)?);
            }
            // One name that the forge refuses would take the others with it.
            for name in reviewers.iter().flatten() {
                let asked = forge.request_reviews(pull.number, std::slice::from_ref(name)).await;
                request.notes.extend(refusal(&format!("the reviewer {name}"), asked)?);
            }
        }
        // A run that follows merges by itself, so that nothing merges while a repair is due.
        if merges && !delivery.follows && pull.state == PullState::Open {
            match forge.merge_when_ready(&pull, &delivered.tip).await {
                Ok(Merging::Merged) => delivered.set_state(PullState::Merged),
                Ok(Merging::Scheduled) => request.auto_merge = true,
                Ok(Merging::Behind) => {
                    request.not_merged =
                        Some(format!("it lacks the latest commit of {}", delivered.target))
                }
                Ok(Merging::Refused(why)) => request.not_merged = Some(why),
                Err(refusal @ forge::Error::Refused { .. }) => {
                    request.not_merged = Some(refusal.to_string())
                }
                Err(error) => return Err(error),
            }
            request.not_merged = request
                .not_merged
                .map(|why| self.host.secrets.mask(&hexfleet_kernel::text::gist_of_all([&*why])));
        }
        delivered.pull_request = Some(request);
        Ok(())
    }
}

/// A label or a reviewer that the forge refuses is worth a note, and fails nothing.
fn refusal(what: &str, done: forge::Result<()>) -> forge::Result<Option<String>> {
    match done {
        Err(forge::Error::Refused { said, .. }) => {
            Ok(Some(format!("the pull request lacks {what}: {said}")))
        }
        done => done.map(|()| None),
    }
}
