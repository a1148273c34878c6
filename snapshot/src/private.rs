//! A repository of its own for each local child. Unlike a worktree, it shares no stash, refs, config
//! or locks with the user's. It borrows its objects from its family's store, so it is as cheap.

use std::path::Path;

use hexfleet_kernel::files::Files;

use crate::dot_git::{write_index, write_refs, write_settings};
use crate::git::parse_id;
use crate::git_state::branch_for_set_aside;
use crate::scan::{Purpose, Scanner};
use crate::store::{Store, borrow_objects};
use crate::{Checkout, Result};

impl Checkout {
    /// Makes a repository at `root` that holds `files`, on the new `branch`. A tracker of this
    /// checkout has recorded them among the objects of the store `dir`.
    pub async fn make_private_copy(
        &self,
        root: &Path,
        dir: &Path,
        files: &Files,
        branch: &str,
    ) -> Result<()> {
        let store = Store::open(dir, self.format, None)?;
        let mut state = store.recorded_state(files).await?;

        state.branch = Some(format!("refs/heads/{branch}"));
        let repository = &mut state.repository;
        repository.settings = self.travelling_settings(true).await?;
        repository.settings.config.extend(self.filters_at_home().await?);
        let list = self.git.call(&["for-each-ref", "--format=%(refname) %(objectname)"]);
        let listed = list.args(["refs/heads", "refs/remotes", "refs/tags"]).text().await?;
        for (name, id) in listed.lines().filter_map(|line| line.split_once(' ')) {
            repository.refs.insert(name.to_owned(), parse_id(id)?);
        }
        store.keep_objects_of(self, None).await?;

        let git_dir = root.join(".git");
        self.format.init(&git_dir)?;
        borrow_objects(&git_dir, &fs_err::canonicalize(store.objects())?)?;
        store.configure(&state.repository.settings)?;
        let mut scanner = Scanner::new(store, root, Purpose::Track);
        scanner.reset_to(&files.tree).await?;
        write_settings(&git_dir, &state, None, &scanner).await?;
        write_refs(&git_dir, &state, &scanner).await?;
        write_index(root, Path::new(""), &state, &scanner).await?;
        for submodule in state.repository.gitlinks.keys() {
            fs_err::create_dir_all(root.join(submodule))?;
        }
        Ok(())
    }

    /// Gives this repository the branch of that name from `private`.
    pub async fn take_branch_from(&self, private: &Self, branch: &str) -> Result<()> {
        self.take_ref_from(private, &format!("refs/heads/{branch}"), branch).await
    }

    /// Makes a branch, named after `branch`, of each ref in which `files` have commits set aside.
    pub async fn take_set_aside_from(
        &self,
        private: &Self,
        files: &Files,
        branch: &str,
    ) -> Result<()> {
        for name in files.set_aside() {
            if private.commit(name).await.is_ok() {
                self.take_ref_from(private, name, &branch_for_set_aside(branch, name)).await?;
            }
        }
        Ok(())
    }

    async fn take_ref_from(&self, private: &Self, name: &str, branch: &str) -> Result<()> {
        let git = self.git.clone().without_hooks().env("GIT_ALLOW_PROTOCOL", "file");
        let fetch = git.call(&crate::origin::FETCH);
        fetch.arg(&private.git_dir).arg(format!("{name}:refs/heads/{branch}")).run().await.map(drop)
    }
}
