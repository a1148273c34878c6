//! Reads a Dockerfile as far as a runner has to: which images it takes, and on which line each
//! instruction stands. Docker gets the instructions as they were read here, so it takes no image
//! that `--allow-image` has not seen.

use std::collections::BTreeMap;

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
    /// Whether any instruction copies from the build context.
    pub(super) uses_context: bool,
    /// The `ARG`s before the first `FROM`.
    globals: BTreeMap<String, String>,
    /// The name of each stage so far, in lower case. It is empty for one that has none.
    stages: Vec<String>,
}

impl Dockerfile {
    /// Reads up to the end of the stage `target`. An error has a line and what is wrong with it.
    pub(super) fn parse(
        text: &str,
        args: &BTreeMap<String, String>,
        target: Option<&str>,
    ) -> Result<Self, (usize, String)> {
        let escape = escape_of(text);
        let mut file = Self { escape, globals: platform_args(), ..Self::default() };
        for Instruction { line, text } in logical_lines(text, escape) {
            let is_from = first_word(&text).0.eq_ignore_ascii_case("FROM");
            if is_from
                && file
                    .stages
                    .last()
                    .zip(target)
                    .is_some_and(|(last, target)| last.eq_ignore_ascii_case(target))
            {
                break;
            }
            let text = file.take(line, &text, args).map_err(|why| (line, why))?;
            file.instructions.push(Instruction { line, text });
        }
        Ok(file)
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
        while rest.starts_with("--") {
            let (flag, after) = first_word(rest);
            let flag = flag.replace(['"', '\'', '\\'], "");
            let bare = flag.replace(['{', '}'], "");
            rest = after;
            if let Some(source) = flag.strip_prefix("--from=") {
                is_from_stage = true;
                words.push(format!("--from={}", self.source(line, source)?));
            } else if NEEDLESS_FLAGS.contains(&bare.as_str()) || is_cache_mount(&flag) {
                continue;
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
                words.extend([self.source(line, source)?, naming.to_owned()]);
                self.stages.push(first_word(naming).1.to_ascii_lowercase());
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
            "COPY" | "ADD" => self.uses_context |= !is_from_stage,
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
        let is_stage = self.stages.contains(&name.to_ascii_lowercase())
            || name.parse().is_ok_and(|number: usize| number + 1 < self.stages.len());
        if !is_stage && name != "scratch" {
            self.images.push((line, name.clone()));
        }
        Ok(name)
    }

    /// Replaces `$NAME`, `${NAME}`, `${NAME:-default}` and `${NAME:+other}`.
    fn expand(&self, text: &str) -> String {
        let value_of = |name: &str| {
            self.globals.get(name).map(String::as_str).filter(|value| !value.is_empty())
        };
        let mut pieces = text.split('$');
        let mut expanded = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let end_of_name =
                piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
            let braced = piece.strip_prefix('{').and_then(|inside| inside.split_once('}'));
            let (variable, after) = braced.unwrap_or(piece.split_at(end_of_name));
            expanded += match (variable.split_once(":-"), variable.split_once(":+")) {
                (Some((name, default)), _) => value_of(name).unwrap_or(default),
                (None, Some((name, other))) => value_of(name).map_or("", |_| other),
                (None, None) => value_of(variable).unwrap_or_default(),
            };
            expanded += after;
        }
        expanded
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

fn is_cache_mount(flag: &str) -> bool {
    flag.strip_prefix("--mount=")
        .is_some_and(|options| options.split(',').any(|option| option == "type=cache"))
}

/// A word such as `<<EOF`, and not a shift, a here-string or a quoted `<<`.
fn has_heredoc(arguments: &str) -> bool {
    let is_opening = |word: &str| {
        let name = word.strip_prefix("<<").map(|name| name.trim_start_matches(['-', '"', '\'']));
        name.is_some_and(|name| name.starts_with(|c: char| c.is_ascii_alphabetic()))
    };
    let unquoted = |at: usize| {
        ['"', '\''].iter().all(|&quote| arguments[..at].matches(quote).count().is_multiple_of(2))
    };
    arguments.match_indices("<<").any(|(at, _)| {
        is_opening(&arguments[at..]) && unquoted(at) && (at == 0 || arguments[..at].ends_with(' '))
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
            images("# escape=`\r\nFROM `\r\n  debian\r\nRUN a\\\r\nFROM other\r\n"),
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
            "ARG A=\"x B=evil\"\nFROM debian AS dev\nRUN make   all\nCOPY . .\n"
        );
        assert_eq!(Vec::from_iter(file.instructions.iter().map(|one| one.line)), [2, 3, 5, 7]);
        assert!(file.uses_context);
        assert!(
            !parse("FROM a\nCOPY --from=b /x /x\nRUN echo 'a <<EOF' $((1<<2))")
                .unwrap()
                .uses_context
        );
    }

    #[test]
    fn stages_after_the_target_are_not_built() {
        let file = Dockerfile::parse(
            "FROM a AS dev\nRUN x\nFROM b\nCOPY . .",
            &BTreeMap::new(),
            Some("Dev"),
        )
        .unwrap();
        assert_eq!((file.text().as_str(), file.uses_context), ("FROM a AS dev\nRUN x\n", false));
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
            ("FROM a\nRUN ls\n  && pwd", 3, "`&&` is no instruction"),
            ("ARG BASE\nFROM $BASE", 2, "`$BASE` comes to \"\""),
        ] {
            let (at, why) = parse(text).unwrap_err();
            assert!(at == line && why.starts_with(said), "{at}: {why}");
        }
    }
}
