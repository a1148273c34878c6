//! Gives the sandbox's user a name, without which ssh, initdb, Node and Python fail.

use std::collections::BTreeSet;

pub(crate) const USER: &str = "hexfleet";
pub(crate) const HOME: &str = "/hexfleet/home";
/// The two files of /etc that [`with_user`] makes.
pub(crate) const USER_FILES: [&str; 2] = ["passwd", "group"];

/// The image's file `name`, with the user in it. The first line for an id counts, so the user has
/// this name and HOME even where the image has someone else with that id.
pub(crate) fn with_user(name: &str, own: &str, uid: u32, gid: u32) -> String {
    let line = match name {
        "passwd" => format!("{USER}:x:{uid}:{gid}::{HOME}:/bin/sh"),
        _ => format!("{USER}:x:{gid}:"),
    };
    format!("{line}\n{own}")
}

/// The groups through which an image lets its own user at its tools, as a dev container's features
/// do. Those of the system, such as `sudo` and `shadow`, are not among them.
pub(crate) fn groups_of_people(passwd: &str, group: &str) -> BTreeSet<u32> {
    let number = |line: &str, field: usize| line.split(':').nth(field)?.parse::<u32>().ok();
    let is_person = |line: &&str| number(line, 2).is_some_and(|uid| (1000..60000).contains(&uid));
    let has_members = |line: &&str| line.split(':').nth(3).is_some_and(|names| !names.is_empty());
    let own = passwd.lines().filter(is_person).filter_map(|line| number(line, 3));
    let joined = group.lines().filter(has_members).filter_map(|line| number(line, 2));
    own.chain(joined).filter(|gid| (100..60000).contains(gid)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_groups_of_the_images_people_are_joined_and_the_systems_are_not() {
        let passwd =
            "root:x:0:0::/root:\nvscode:x:1000:1001::/home/vscode:\nnobody:x:65534:65534::/:";
        let group = "sudo:x:27:vscode\nrustlang:x:999:vscode\nssh:x:101:\nvscode:x:1001:";
        assert_eq!(groups_of_people(passwd, group), [999, 1001].into());
    }
}
