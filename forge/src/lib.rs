//! Pull requests, checks and issues at a repository's forge.

pub mod github;
