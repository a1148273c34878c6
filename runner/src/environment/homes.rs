//! Opens the home folders of a built image. People and features install tools there for the image's
//! own user, and the sandbox has another.

use std::collections::BTreeMap;

use hexfleet_kernel::attempt::End;
use serde_json::json;

use super::build::{Job, Workshop};
use crate::executor::Image;

pub(super) const OPEN_HOMES: &str = r#"RUN ["/bin/sh", "-c", "chmod go+rx /root /home/* || true"]"#;

impl Workshop<'_> {
    /// Returns the name of `image` with its homes open, if its variables or `others` lead into one.
    pub(super) async fn open_homes<'v>(
        &mut self,
        image: String,
        mut others: impl Iterator<Item = &'v String>,
    ) -> Result<String, End> {
        let Image { digest, user, env, .. } = self.host.executor.image(&image).await?;
        let names_home = |value: &String| value.contains("/root/") || value.contains("/home/");
        let is_needed = env.iter().any(names_home) || others.any(names_home);
        let Some(builder) = self.host.executor.builder().filter(|_| is_needed) else {
            return Ok(image);
        };
        let (tag, turn) = self.look_for(builder, &json!([digest, OPEN_HOMES])).await?;
        if let Some(turn) = turn {
            let job = Job {
                root: turn.folder.path().to_owned(),
                paths: Vec::new(),
                dockerfile: as_root(&digest, &user, [OPEN_HOMES.to_owned()]),
                places: Vec::new(),
                args: BTreeMap::new(),
                target: None,
                labels: BTreeMap::new(),
            };
            self.build(builder, &tag, Ok(job), turn).await?;
        }
        Ok(tag)
    }
}

/// A Dockerfile that runs `instructions` as root on `base`, and gives that its `user` back.
pub(super) fn as_root(
    base: &str,
    user: &str,
    instructions: impl IntoIterator<Item = String>,
) -> String {
    let mut lines = vec![format!("FROM {base}"), "USER 0".to_owned()];
    lines.extend(instructions);
    if !user.is_empty() {
        lines.push(format!("USER {}", json!(user)));
    }
    lines.join("\n")
}
