//! Gives the sandbox's user a name, without which ssh, initdb, Node and Python fail.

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
