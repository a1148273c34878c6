//! Gives a run's files the checkout's line ends before they are merged into it.
//!
//! A copy of a commit has git's own line ends, and a checkout with `core.autocrlf` has others. Merged
//! byte for byte, every line of a file that the run has changed would seem to be in conflict.

use hexfleet_kernel::GitId;
use hexfleet_kernel::files::{Change, FileVersion};

use crate::Result;
use crate::store::Store;

/// A larger file is merged as it is.
const MAX_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum LineEnds {
    Lf,
    CrLf,
    /// As after an edit by a tool that knows only LF.
    Mixed,
}

impl LineEnds {
    /// `None` for a file that is binary, or has no line end.
    fn of(bytes: &[u8]) -> Option<Self> {
        let all = bytes.iter().filter(|&&byte| byte == b'\n').count();
        let with_return = bytes.windows(2).filter(|pair| pair == b"\r\n").count();
        if all == 0 || bytes.contains(&0) {
            None
        } else if with_return == 0 {
            Some(Self::Lf)
        } else if with_return == all {
            Some(Self::CrLf)
        } else {
            Some(Self::Mixed)
        }
    }

    fn given_to(self, bytes: &[u8]) -> Vec<u8> {
        let end: &[u8] = if self == Self::Lf { b"\n" } else { b"\r\n" };
        let mut converted = Vec::new();
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            match line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")) {
                Some(text) => converted.extend([text, end].concat()),
                None => converted.extend(line),
            }
        }
        converted
    }
}

impl Store {
    /// `base` and `theirs`, with the line ends that `ours` has in each file that both sides changed.
    pub(crate) async fn with_line_ends_of(
        &self,
        ours: &GitId,
        base: &GitId,
        theirs: &GitId,
    ) -> Result<[GitId; 2]> {
        let our_changes = self.changes(base, ours).await?;
        let (mut in_base, mut in_theirs) = (Vec::new(), Vec::new());
        for Change { path, old, new } in self.changes(base, theirs).await? {
            let own = our_changes.iter().find(|own| own.path == path);
            let Some(own) = own.and_then(|own| own.new.as_ref()) else { continue };
            let versions = [Some(own), old.as_ref(), new.as_ref()];
            let ids = versions.iter().flatten().map(|version| &version.id).collect();
            let blobs = self.small_blobs(ids, MAX_BYTES).await?;
            let [own, before, after] = versions.map(|version| blobs.get(&version?.id));
            let ends_of = |bytes: Option<&Vec<u8>>| LineEnds::of(bytes?);
            let Some((wanted, found)) = ends_of(own).zip(ends_of(before.or(after))) else {
                continue;
            };
            // Otherwise any change of line ends is the run's own work.
            let differs = found != wanted || ends_of(after) == Some(LineEnds::Mixed);
            if wanted == LineEnds::Mixed || !differs {
                continue;
            }
            for (side, version, bytes) in
                [(&mut in_base, &old, before), (&mut in_theirs, &new, after)]
            {
                if let Some((version, bytes)) = version.as_ref().zip(bytes) {
                    let write = self.git.call(&["hash-object", "-w", "--stdin"]);
                    let id = write.input(wanted.given_to(bytes)).id().await?;
                    let new = Some(FileVersion { id, ..version.clone() });
                    side.push(Change { path: path.clone(), old: None, new });
                }
            }
        }
        Ok([self.amend(base, &in_base).await?, self.amend(theirs, &in_theirs).await?])
    }
}
