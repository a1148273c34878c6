//! The `.git` that an attempt is given. We write it afresh, and never run git in it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hexfleet_kernel::BlobId;
use walkdir::WalkDir;

use crate::Result;
use crate::folders::{in_background, remove_tree};
use crate::packs::PackCache;
use crate::scan::Scanner;
use crate::state::{MARKERS, State};

/// Past this, a ref or an index is not one that git wrote.
const MAX_COPIED_BYTES: u64 = 512 << 20;

/// Tells whether anything in a `.git` was touched. No attempt can set a ctime.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fingerprint(u64);

/// `scanner` has just reset the working tree, so its index lends its stat data.
pub(crate) async fn write(
    git_dir: &Path,
    state: &State,
    packs: &[BlobId],
    cache: &PackCache,
    scanner: &Scanner,
) -> Result<()> {
    let (store, repository) = (&scanner.store, &state.repository);
    remove_tree(git_dir).await?;
    store.format.init(git_dir)?;
    repository.settings.write(git_dir)?;
    for (key, value) in &repository.settings.config {
        let set = store.git.call(&["config", "--file"]).arg(git_dir.join("config"));
        set.args(["--", key, value]).run().await?;
    }
    let (cache, packs) = (cache.clone(), packs.to_vec());
    in_background(git_dir, move |git_dir| {
        packs.iter().try_for_each(|id| cache.copy_to(git_dir, id))
    })
    .await?;

    let mut refs = repository.refs.clone();
    refs.extend(state.branch.clone().zip(state.head.clone()));
    let refs: String = refs.iter().map(|(name, id)| format!("{id} {name}\n")).collect();
    fs_err::write(git_dir.join("packed-refs"), refs)?;
    match (&state.branch, &state.head) {
        (Some(branch), _) => fs_err::write(git_dir.join("HEAD"), format!("ref: {branch}\n"))?,
        (None, Some(detached)) => fs_err::write(git_dir.join("HEAD"), format!("{detached}\n"))?,
        (None, None) => {}
    }
    for (name, target) in &repository.symbolic_refs {
        let git = store.git.clone().env("GIT_DIR", git_dir);
        git.call(&["symbolic-ref", "--", name, target]).run().await?;
    }
    for name in MARKERS {
        if let Some(content) = repository.markers.get(name) {
            fs_err::write(git_dir.join(name), content)?;
        }
    }
    write_index(&git_dir.join("index"), state, scanner).await
}

async fn write_index(index: &Path, state: &State, scanner: &Scanner) -> Result<()> {
    let (git, repository) = (scanner.git.with_index(index), &state.repository);
    fs_err::copy(scanner.store.dir.join("index"), index)?;
    git.call(&["read-tree", "-i", "--reset", state.index.as_str()]).run().await?;
    if !repository.unmerged.is_empty() {
        git.call(&["update-index", "-z", "--index-info"]).paths(&repository.unmerged).run().await?;
    }
    let intended: Vec<_> =
        repository.intent_to_add.iter().filter(|path| scanner.is_file(path.as_ref())).collect();
    if !intended.is_empty() {
        let add =
            ["add", "--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul"];
        git.call(&add).paths(intended).run().await?;
    }
    Ok(())
}

/// `None` if it cannot be read.
pub(crate) async fn fingerprint(git_dir: &Path) -> Option<Fingerprint> {
    let hashed = in_background(git_dir, |git_dir| {
        let mut hasher = DefaultHasher::new();
        for entry in WalkDir::new(git_dir).follow_root_links(false).sort_by_file_name() {
            let entry = entry?;
            let found = entry.metadata()?;
            (entry.path(), found.ino(), found.size(), found.ctime(), found.ctime_nsec())
                .hash(&mut hasher);
        }
        Ok(Fingerprint(hasher.finish()))
    });
    hashed.await.ok()
}

/// Takes the plain data of an attempt's `.git` into a git folder of ours. Its config, hooks,
/// alternates and links stay behind.
pub(crate) async fn quarantine(git_dir: &Path, into: &Path) -> io::Result<()> {
    let into = into.to_owned();
    in_background(git_dir, move |git_dir| {
        let head = git_dir.join("HEAD").symlink_metadata();
        if !git_dir.symlink_metadata()?.is_dir() || !head.is_ok_and(|head| head.is_file()) {
            return Err(io::Error::other("it is not a git folder"));
        }
        for entry in WalkDir::new(git_dir) {
            let entry = entry?;
            let name = entry.path().strip_prefix(git_dir).ok().and_then(Path::to_str);
            let Some(name) = name.filter(|_| entry.file_type().is_file()) else { continue };
            let to = into.join(name);
            let make_room = || fs_err::create_dir_all(to.parent().unwrap_or(&into));
            if is_object_file(name) {
                make_room().and_then(|()| fs_err::hard_link(entry.path(), &to))?;
            } else if is_state_file(name) && entry.metadata()?.len() <= MAX_COPIED_BYTES {
                make_room().and_then(|()| fs_err::copy(entry.path(), &to))?;
            }
        }
        Ok(())
    })
    .await
}

fn is_object_file(name: &str) -> bool {
    let is_hex = |part: &str| part.bytes().all(|byte| byte.is_ascii_hexdigit());
    match name.split('/').collect::<Vec<_>>()[..] {
        ["objects", "pack", file] => file.ends_with(".pack") || file.ends_with(".idx"),
        ["objects", folder, file] => is_hex(folder) && is_hex(file),
        _ => false,
    }
}

fn is_state_file(name: &str) -> bool {
    ["HEAD", "index", "packed-refs"].contains(&name)
        || MARKERS.contains(&name)
        || name.starts_with("refs/")
        || name.starts_with("sharedindex.")
}
