//! The README and the docs: their commands, their YAML and their links.

use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TextMergeStream};

use crate::presets::scripted;
use crate::rig::*;

struct Page {
    path: PathBuf,
    markdown: String,
}

impl Page {
    fn at(path: PathBuf) -> Self {
        Self { markdown: fs_err::read_to_string(&path).unwrap(), path }
    }

    fn all() -> impl Iterator<Item = Self> {
        let docs =
            fs_err::read_dir(in_repository("docs")).unwrap().map(|file| file.unwrap().path());
        let pages = docs.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
        pages.chain(["README.md", "ARCHITECTURE.md"].map(in_repository)).map(Self::at)
    }

    /// The text in each element that `is_wanted`.
    fn texts(&self, is_wanted: impl Fn(&Tag) -> bool) -> Vec<String> {
        let (mut events, mut texts) = (TextMergeStream::new(Parser::new(&self.markdown)), vec![]);
        while let Some(event) = events.next() {
            let Event::Start(tag) = event else { continue };
            if is_wanted(&tag) {
                let inside = events.by_ref().take_while(|event| *event != Event::End(tag.to_end()));
                let words = inside.filter_map(|event| match event {
                    Event::Text(text) | Event::Code(text) => Some(text.into_string()),
                    _ => None,
                });
                texts.push(words.collect());
            }
        }
        texts
    }

    fn blocks(&self, language: &str) -> Vec<String> {
        self.texts(|tag| *tag == Tag::CodeBlock(CodeBlockKind::Fenced(language.into())))
    }

    /// As GitHub makes them.
    fn anchors(&self) -> Vec<String> {
        let is_kept = |c: &char| c.is_alphanumeric() || "-_".contains(*c);
        let anchor = |heading: &String| {
            heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect()
        };
        self.texts(|tag| matches!(tag, Tag::Heading { .. })).iter().map(anchor).collect()
    }

    fn local_links(&self) -> impl Iterator<Item = String> {
        let links = Parser::new(&self.markdown).filter_map(|event| match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                Some(dest_url.into_string())
            }
            _ => None,
        });
        links.filter(|link| !link.starts_with("https://"))
    }
}

fn commands_in(block: &str) -> String {
    let joined = block.replace("\\\n", "");
    joined.split_inclusive('\n').filter(|line| line.starts_with("hexfleet ")).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page.local_links() {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let path =
                if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let has_anchor = |path| Page::at(path).anchors().iter().any(|found| found == anchor);
            if !(path.exists() && (anchor.is_empty() || has_anchor(path))) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_command_has_a_verb_and_flags_that_exist() {
    let _machine = shared_machine();
    let blocks = Page::all().flat_map(|page| page.blocks("sh"));
    let commands: String = blocks.map(|block| commands_in(&block)).collect();
    // A mistake before `--help` is still refused.
    let only_parse = r#"hexfleet() { "$HEXFLEET" "$@" --help >> ~/help; }"#;
    let said = Project::new().sh(&format!("{only_parse}\n{commands}grep -c ^Usage: ~/help"));
    assert_eq!(said.trim(), commands.lines().count().to_string());
}

#[test]
fn every_graph_and_config_loads() {
    let _machine = shared_machine();
    let parts_of_nodes = ["on:", "agent:", "approve:"];
    // The chart's values have tests of their own.
    for page in Page::all().filter(|page| !page.path.ends_with(Path::new("kubernetes.md"))) {
        for yaml in page.blocks("yaml") {
            let project = Project::new();
            project.write(".hex/config.yaml", "checks: {test: ['true']}");
            if yaml.starts_with("name:") {
                project.write("graph.yaml", &yaml);
                project.json(&["validate", "graph.yaml"]);
            } else if !parts_of_nodes.iter().any(|key| yaml.starts_with(key)) {
                project.write(".hex/config.yaml", &yaml);
                project.json(&["validate", "critique-loop"]);
            }
        }
    }
}

#[test]
fn the_readmes_first_runs_work_as_written() {
    let _machine = shared_machine();
    let blocks = Page::at(in_repository("README.md")).blocks("sh");
    let follow = |project: Project, words| {
        let block = blocks.iter().find(|block| block.contains(words)).unwrap();
        let commands = commands_in(block);
        project.sh(&format!("hexfleet() {{ \"$HEXFLEET\" \"$@\"; }}\n{commands}"));
        assert_eq!(project.sh("cat flag"), "dry\n");
    };
    let project = || {
        scripted(
            "implement) echo dry > flag; echo VERDICT: ready_for_review;;
             review) echo VERDICT: approved;;",
        )
    };
    follow(project(), "hexfleet run critique-loop");

    let fleet = Fleet::start();
    let _runner = fleet.quick_runner("one", "1");
    let member = project().with("HEXFLEET_SERVER", &fleet.server).with("HEXFLEET_TOKEN", TOKEN);
    follow(member, "hexfleet apply last");
}
