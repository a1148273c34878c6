//! Reads a Dockerfile as far as a runner has to: which images it takes, and on which line each
//! instruction stands. Docker gets the instructions as they were read here, so it takes no image
//! that `--allow-image` has not seen.

use std::collections::{BTreeMap, BTreeSet};

use hexfleet_kernel::sandbox::is_image_name;

const KEYWORDS: [&str; 18] = [
    "ADD",
    "ARG",
    "CMD",
    "COPY",
    "ENTRYPOINT",
    "ENV",
    "EXPOSE",
    "FROM",
    "HEALTHCHECK",
    "LABEL",
    "MAINTAINER",
    "ONBUILD",
    "RUN",
    "SHELL",
    "STOPSIGNAL",
    "USER",
    "VOLUME",
    "WORKDIR",
];
/// Only BuildKit knows these, and a build comes to the same without them.
const NEEDLESS_FLAGS: [&str; 4] =
    ["--link", "--link=true", "--platform=$BUILDPLATFORM", "--platform=$TARGETPLATFORM"];
const NEEDS_BUILDKIT: &str = "needs BuildKit, which runners do not use; write it without, or build the image elsewhere and name that";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Instruction {
    pub(super) line: usize,
    pub(super) text: String,
}

#[derive(Debug, Default)]
pub(super) struct Dockerfile {
    escape: char,
    pub(super) instructions: Vec<Instruction>,
    /// The images that it takes from outside, each with its line.
    pub(super) images: Vec<(usize, String)>,
    /// What its instructions copy from the build context.
    pub(super) copied: Vec<String>,
    /// The `ARG`s before the first `FROM`.
    globals: BTreeMap<String, String>,
    stages: Vec<Stage>,
}

#[derive(Debug)]
struct Stage {
    /// In lower case. It is empty for one that has none.
    name: String,
    line: usize,
    /// The stages that it starts or copies from.
    needs: Vec<usize>,
}

impl Dockerfile {
    /// Keeps the stages that `target`, or else the last one, needs. BuildKit builds no others, so
    /// they need not work. An error has a line and what is wrong with it.
    pub(super) fn parse(
        text: &str,
        args: &BTreeMap<String, String>,
        target: Option<&str>,
    ) -> Result<Self, (usize, String)> {
        let escape = escape_of(text);
        let whole = Self::read(logical_lines(text, escape), escape, args, target)?;
        let last = whole.stages.len().checked_sub(1);
        let last = last.ok_or((1, "it has no `FROM`; begin it with one".to_owned()))?;
        let mut needed = BTreeSet::from([last]);
        for (position, stage) in whole.stages.iter().enumerate().rev() {
            if needed.contains(&position) {
                needed.extend(&stage.needs);
            }
        }
        let mut lines = logical_lines(text, escape);
        lines.retain(|Instruction { line, .. }| {
            let stage = whole.stages.iter().rposition(|stage| stage.line <= *line);
            stage.is_none_or(|stage| needed.contains(&stage))
        });
        Self::read(lines, escape, args, target).map(|fewer| {
            // A stage that is named by its number must keep that.
            if whole.names_stage_by_number() { whole } else { fewer }
        })
    }

    /// Reads up to the end of the stage `target`.
    fn read(
        lines: Vec<Instruction>,
        escape: char,
        args: &BTreeMap<String, String>,
        target: Option<&str>,
    ) -> Result<Self, (usize, String)> {
        let mut file = Self { escape, globals: platform_args(), ..Self::default() };
        for Instruction { line, text } in lines {
            let is_from = first_word(&text).0.eq_ignore_ascii_case("FROM");
            let is_target = |(last, target): (&Stage, &str)| last.name.eq_ignore_ascii_case(target);
            if is_from && file.stages.last().zip(target).is_some_and(is_target) {
                break;
            }
            let text = file.take(line, &text, args).map_err(|why| (line, why))?;
            file.instructions.push(Instruction { line, text });
        }
        Ok(file)
    }

    fn names_stage_by_number(&self) -> bool {
        let words = self.instructions.iter().flat_map(|instruction| instruction.text.split(' '));
        words
            .filter_map(|word| word.strip_prefix("--from="))
            .any(|name| name.parse::<usize>().is_ok())
    }

    pub(super) fn text(&self) -> String {
        let lines = self.instructions.iter().map(|instruction| format!("{}\n", instruction.text));
        let directive = if self.escape == '`' { "# escape=`\n" } else { "" };
        [directive.to_owned()].into_iter().chain(lines).collect()
    }

    /// Returns the instruction as Docker is to get it.
    fn take(
        &mut self,
        line: usize,
        text: &str,
        args: &BTreeMap<String, String>,
    ) -> Result<String, String> {
        let (keyword, mut rest) = first_word(text);
        let keyword = keyword.to_ascii_uppercase();
        if !KEYWORDS.contains(&keyword.as_str()) {
            return Err(format!(
                "`{keyword:.40}` is no instruction; a line that goes on must end with `{}`",
                self.escape
            ));
        }
        if keyword == "ONBUILD" && !first_word(rest).0.eq_ignore_ascii_case("ONBUILD") {
            return Ok(format!("ONBUILD {}", self.take(line, rest, args)?));
        }
        let (mut words, mut is_from_stage) = (vec![keyword.clone()], false);
        let mut caches = Vec::new();
        while rest.starts_with("--") {
            let (flag, after) = first_word(rest);
            let flag = flag.replace(['"', '\'', '\\'], "");
            let bare = flag.replace(['{', '}'], "");
            rest = after;
            if let Some(source) = flag.strip_prefix("--from=") {
                is_from_stage = true;
                words.push(format!("--from={}", self.source(line, source)?));
            } else if NEEDLESS_FLAGS.contains(&bare.as_str()) {
                continue;
            } else if let Some(mount) = Mount::of(&flag) {
                match mount {
                    Mount::Cache { target } => caches.push(target.to_owned()),
                    Mount::File { source, target } => {
                        let text = self.take(line, &format!("COPY {source} {target}"), args)?;
                        self.instructions.push(Instruction { line, text });
                    }
                }
            } else if ["--mount", "--chmod", "--network"].iter().any(|name| flag.starts_with(name))
            {
                return Err(format!("`{flag}` {NEEDS_BUILDKIT}"));
            } else {
                words.push(flag);
            }
        }
        match keyword.as_str() {
            "RUN" | "COPY" | "ADD" if has_heredoc(rest) => {
                return Err(format!("a here-document {NEEDS_BUILDKIT}"));
            }
            "FROM" => {
                let (source, naming) = first_word(rest);
                self.stages.push(Stage { name: String::new(), line, needs: Vec::new() });
                words.extend([self.source(line, source)?, naming.to_owned()]);
                if let Some(stage) = self.stages.last_mut() {
                    stage.name = first_word(naming).1.to_ascii_lowercase();
                }
                return Ok(words.join(" ").trim_end().to_owned());
            }
            "ARG" if self.stages.is_empty() => {
                for word in shlex::split(rest).unwrap_or_default() {
                    let (name, default) = word.split_once('=').unzip();
                    let name = name.unwrap_or(&word);
                    let value =
                        args.get(name).cloned().or(default.map(|default| self.expand(default)));
                    self.globals.extend(value.map(|value| (name.to_owned(), value)));
                }
            }
            "COPY" | "ADD" if !is_from_stage => {
                let split = |_| rest.split_whitespace().map(str::to_owned).collect();
                let paths: Vec<String> = serde_json::from_str(rest).unwrap_or_else(split);
                self.copied
                    .extend(paths.split_last().into_iter().flat_map(|(_, all)| all).cloned());
            }
            // A user who may not make the folder has most likely no use for it.
            "RUN" if !caches.is_empty() && !rest.starts_with('[') => {
                words.push(format!("mkdir -p {} 2> /dev/null || true;", caches.join(" ")));
            }
            _ => {}
        }
        words.push(rest.to_owned());
        Ok(words.join(" "))
    }

    /// What a `FROM` or a `--from` names, with its variables replaced.
    fn source(&mut self, line: usize, written: &str) -> Result<String, String> {
        let name = self.expand(&written.replace(['"', '\''], ""));
        if !is_image_name(&name) {
            return Err(format!(
                "`{written}` comes to {name:?}, which is no image's name; give its `ARG` a value"
            ));
        }
        let named = self.stages.iter().position(|stage| stage.name.eq_ignore_ascii_case(&name));
        let numbered = name.parse().ok().filter(|number: &usize| number + 1 < self.stages.len());
        match named.or(numbered).zip(self.stages.last_mut()) {
            Some((needed, stage)) => stage.needs.push(needed),
            None if name == "scratch" => {}
            None => self.images.push((line, name.clone())),
        }
        Ok(name)
    }

    /// Replaces `$NAME`, `${NAME}`, `${NAME:-default}` and `${NAME:+other}`.
    fn expand(&self, text: &str) -> String {
        let value_of = |name: &str| {
            self.globals.get(name).map(String::as_str).filter(|value| !value.is_empty())
        };
        // From the right, so that a variable inside of another is replaced first.
        let mut expanded = text.to_owned();
        for (at, _) in text.rmatch_indices('$') {
            let piece = &expanded[at + 1..];
            let end_of_name =
                piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
            let braced = piece.strip_prefix('{').and_then(|inside| inside.split_once('}'));
            let (variable, after) = braced.unwrap_or(piece.split_at(end_of_name));
            let value = match (variable.split_once(":-"), variable.split_once(":+")) {
                (Some((name, default)), _) => value_of(name).unwrap_or(default),
                (None, Some((name, other))) => value_of(name).map_or("", |_| other),
                (None, None) => value_of(variable).unwrap_or_default(),
            };
            // The mark keeps a value from lengthening the name before it, as in `$A$B`.
            expanded = format!("{}\0{value}{after}", &text[..at]);
        }
        expanded.replace('\0', "")
    }
}

/// A `RUN --mount` that the classic builder can stand in for.
enum Mount<'a> {
    Cache {
        target: &'a str,
    },
    /// It is copied, and so stays in the image.
    File {
        source: &'a str,
        target: &'a str,
    },
}

impl<'a> Mount<'a> {
    fn of(flag: &'a str) -> Option<Self> {
        let options = flag.strip_prefix("--mount=")?.split(',');
        let options = BTreeMap::from_iter(options.filter_map(|option| option.split_once('=')));
        let any_of = |names: &[&str]| names.iter().find_map(|name| options.get(name).copied());
        let target = any_of(&["target", "dst", "destination"])?;
        match (any_of(&["type"]), any_of(&["from"])) {
            (Some("cache"), _) => Some(Self::Cache { target }),
            (Some("bind") | None, None) => {
                Some(Self::File { source: any_of(&["source", "src"]).unwrap_or("."), target })
            }
            _ => None,
        }
    }
}

/// BuildKit sets these by itself, and many Dockerfiles rely on that.
pub(super) fn platform_args() -> BTreeMap<String, String> {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let values =
        [("OS", "linux"), ("ARCH", architecture), ("PLATFORM", &format!("linux/{architecture}"))];
    let both = |(name, value): (&str, &str)| {
        ["BUILD", "TARGET"].map(|side| (format!("{side}{name}"), value.to_owned()))
    };
    values.into_iter().flat_map(both).collect()
}

/// A word such as `<<EOF`, and not a shift, a here-string or a quoted `<<`.
fn has_heredoc(arguments: &str) -> bool {
    let is_opening = |word: &str| {
        let name =
            word.strip_prefix("<<").map(|name| name.trim_start_matches(['-', ' ', '"', '\'']));
        name.is_some_and(|name| name.starts_with(|c: char| c.is_ascii_alphabetic()))
    };
    let is_in_sum = |at: usize| arguments[..at].rfind("((") > arguments[..at].rfind("))");
    let unquoted = |at: usize| {
        ['"', '\''].iter().all(|&quote| arguments[..at].matches(quote).count().is_multiple_of(2))
    };
    arguments.match_indices("<<").any(|(at, _)| {
        is_opening(&arguments[at..])
            && unquoted(at)
            && !is_in_sum(at)
            && (at == 0 || arguments[..at].ends_with(' '))
    })
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

/// Directives stand in the comments at the very top.
fn escape_of(text: &str) -> char {
    let mut directives =
        text.lines().map_while(|line| line.trim().strip_prefix('#')?.split_once('='));
    let is_backtick = directives
        .any(|(name, value)| name.trim().eq_ignore_ascii_case("escape") && value.trim() == "`");
    if is_backtick { '`' } else { '\\' }
}

/// Joins the lines that go on, and drops comments and blank lines, even between those.
fn logical_lines(text: &str, escape: char) -> Vec<Instruction> {
    let (mut all, mut goes_on) = (Vec::<Instruction>::new(), false);
    for (line, whole) in (1..).zip(text.lines()) {
        if whole.trim().is_empty() || whole.trim_start().starts_with('#') {
            continue;
        }
        let cut = whole.trim_end().strip_suffix(escape);
        let piece = cut.unwrap_or(whole.trim_end());
        match all.last_mut() {
            Some(last) if goes_on => last.text += piece,
            _ => all.push(Instruction { line, text: piece.to_owned() }),
        }
        goes_on = cut.is_some();
    }
    // An escape at the very end would join two instructions when Docker reads them again.
    let trim = |text: &str| {
        text.trim_start().trim_end_matches(|c: char| c == escape || c.is_whitespace()).to_owned()
    };
    all.into_iter()
        .map(|Instruction { line, text }| Instruction { line, text: trim(&text) })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Dockerfile, (usize, String)> {
        Dockerfile::parse(text, &[("VARIANT".to_owned(), "3.12".to_owned())].into(), None)
    }

    fn images(text: &str) -> Vec<String> {
        parse(text).unwrap().images.into_iter().map(|(_, image)| image).collect()
    }

    #[test]
    fn every_image_from_outside_is_found() {
        let text = "ARG VARIANT=3\nARG BASE=\"python:${VARIANT}-slim\"\nfrom $BASE as Build\n\
            FROM ${OTHER:-debian}:13\nCOPY --from=build /a /a\nCOPY --from=0 /b /b\n\
            COPY --chown=1 \\\n  # why\n  --fr\"om\"=ghcr.io/x/uv:1 /uv /bin\nONBUILD COPY --from=later /c /c\nFROM scratch AS later\n";
        assert_eq!(images(text), ["python:3.12-slim", "debian:13", "ghcr.io/x/uv:1", "later"]);
        assert_eq!(
            images(
                "# escape=`\r\nFROM `\r\n  debian AS first\r\nRUN a\\\r\nFROM other\r\nCOPY --from=first / /"
            ),
            ["debian", "other"]
        );
    }

    #[test]
    fn docker_gets_what_was_checked_without_the_flags_that_it_can_do_without() {
        let text = "# syntax=docker/dockerfile:1\nARG A=\"x B=evil\"\nFROM --platform=${BUILDPLATFORM} ${B:-debian} AS dev\n\n\
            RUN --mount=target=/c,type=cache make \\\n  all\nCOPY --link . .\n";
        let file = parse(text).unwrap();
        assert_eq!(
            file.text(),
            "ARG A=\"x B=evil\"\nFROM debian AS dev\nRUN mkdir -p /c 2> /dev/null || true; make   all\nCOPY . .\n"
        );
        assert_eq!(Vec::from_iter(file.instructions.iter().map(|one| one.line)), [2, 3, 5, 7]);
        assert_eq!(file.copied, ["."]);
        let no_context = "FROM a\nCOPY --from=b /x /x\nRUN echo 'a <<EOF' $((1<<2)) $(( 1 << n ))";
        assert_eq!(parse(no_context).unwrap().copied, [""; 0]);
        let bound =
            parse("FROM a\nRUN --mount=type=bind,source=uv.lock,target=uv.lock uv sync").unwrap();
        assert_eq!(bound.text(), "FROM a\nCOPY uv.lock uv.lock\nRUN uv sync\n");
    }

    #[test]
    fn variables_may_stand_in_and_beside_each_other() {
        for name in ["${R:+$R/}a:$V", "${NONE:-${R}}/a:1", "$R$S:$V", "${NONE:+x}r.io/a:${V}"] {
            assert_eq!(images(&format!("ARG R=r.io S=/a V=1\nFROM {name}")), ["r.io/a:1"]);
        }
    }

    #[test]
    fn only_the_stages_that_the_target_needs_are_built() {
        let text = "FROM a AS base\nFROM b AS prod\nCOPY dist /\nFROM c AS tool\nFROM base AS dev\n\
            COPY --from=tool /x /x\nFROM d\nCOPY . .";
        let file = Dockerfile::parse(text, &BTreeMap::new(), Some("Dev")).unwrap();
        assert_eq!(
            file.text(),
            "FROM a AS base\nFROM c AS tool\nFROM base AS dev\nCOPY --from=tool /x /x\n"
        );
        assert!(file.copied.is_empty());
        assert_eq!(images("FROM a\nFROM b\nFROM c\nCOPY --from=1 /x /x"), ["a", "b", "c"]);
    }

    #[test]
    fn what_cannot_be_built_is_named_with_its_line() {
        for (text, line, said) in [
            ("FROM a\n\nRUN <<EOF\nls\nEOF", 3, "a here-document needs BuildKit"),
            (
                "FROM a\nRUN --mount=type=secret,id=x ls",
                2,
                "`--mount=type=secret,id=x` needs BuildKit",
            ),
            ("FROM a\nRUN cat > /a << EOF\nHELLO\nEOF", 2, "a here-document needs BuildKit"),
            ("# Nothing yet", 1, "it has no `FROM`"),
            ("FROM a\nRUN ls\n  && pwd", 3, "`&&` is no instruction"),
            ("ARG BASE\nFROM $BASE", 2, "`$BASE` comes to \"\""),
        ] {
            let (at, why) = parse(text).unwrap_err();
            assert!(at == line && why.starts_with(said), "{at}: {why}");
        }
    }
}
