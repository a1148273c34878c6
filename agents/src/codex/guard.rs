//! The hook that holds codex to its level of trust. A hook is a command in the sandbox, which cannot
//! ask the runner, so this is the gate as a script. codex's requests for approval would not do: the
//! user's own rules skip them, and an approved command may leave codex's sandbox.

use hexfleet_kernel::run::Trust;

use crate::gate::{COMMAND_RULES, Gate, ONLY_FILES};

/// Begins each refusal, before the name of the tool.
const MARK: &str = "Refused ";

/// Leaves the tool's name in `$tool`, and a shell's command on one line in `$command`.
const READ_CALL: &str = r#"refuse() { printf '%s%s: %s\n' "$mark" "$tool" "$1" >&2; exit 2; }
call=$(cat)
call=${call#*\"tool_name\":\"}
tool=${call%%\"*}
command=
[ "$tool" != Bash ] || command=$(printf '%s\n' "$call" |
  sed -E 's/^Bash","tool_input":\{"command":"(([^"\\]|\\.)*)".*/\1/; s/\\[nr]/;/g; s/\\t/ /g; s/\\"/"/g') ||
  refuse 'Its command cannot be read.'
matches() { printf '%s\n' "$command" | grep -Eq "$1"; case $? in 0) ;; 1) return 1 ;; *) refuse 'Its command cannot be read.' ;; esac; }
"#;

/// codex reads files only through its shell. None of these can write, or start another program.
const PLAIN_READ: &str = r#"^((cat|grep|head|ls|nl|pwd|tail|wc)( [-A-Za-z0-9_./,:=*+@ '"]*)?|sed -n '?[0-9,]+p'?( [A-Za-z0-9_./][-A-Za-z0-9_./]*)+)$"#;

/// Absent if the level withholds nothing.
pub(super) fn hook(gate: &Gate) -> Option<String> {
    let quoted = |text: &str| shlex::try_quote(text).expect("it has no NUL").into_owned();
    let rules: String = if gate.withholds(Trust::RUNS) {
        format!(
            "case $tool in apply_patch | update_plan | view_image) ;; *) matches {} || refuse {} ;; esac\n",
            quoted(PLAIN_READ),
            quoted(ONLY_FILES)
        )
    } else {
        let rules = COMMAND_RULES.iter().filter(|rule| gate.withholds(rule.level));
        rules
            .map(|rule| {
                format!(
                    "! matches {} || refuse {}\n",
                    quoted(rule.pattern.as_str()),
                    quoted(rule.reason)
                )
            })
            .collect()
    };
    let script = format!("mark={}\n{READ_CALL}{rules}", quoted(MARK));
    // codex hands a hook to the user's own shell, whichever that is.
    if rules.is_empty() { None } else { Some(format!("sh -c {}", quoted(&script))) }
}

/// The tool and the reason, in what the hook has said.
pub(super) fn read_refusal(said: &str) -> Option<(&str, &str)> {
    said.strip_prefix(MARK)?.split_once(": ")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use hexfleet_kernel::attempt::AgentWork;
    use serde_json::{Value, json};

    use super::*;
    use crate::gate::tests::COMMANDS;
    use crate::testing::turn;

    fn allows(level: u8, tool: &str, input: &Value) -> bool {
        let work = AgentWork { trust: Some(level), ..AgentWork::default() };
        let Some(hook) = hook(&Gate::of_trust(&turn(&work, "", &Default::default()))) else {
            return true;
        };
        let call =
            json!({ "cwd": "/w", "tool_name": tool, "tool_input": input, "tool_use_id": "1" });
        let script = format!(r#"printf %s "$0" | {hook}"#);
        let ran = Command::new("sh").args(["-c", &script, &call.to_string()]).output().unwrap();
        let said = String::from_utf8_lossy(&ran.stderr);
        assert_eq!(
            read_refusal(&said).map(|(tool, _)| tool),
            (ran.status.code() == Some(2)).then_some(tool),
            "{said}"
        );
        ran.status.success()
    }

    #[test]
    fn the_hook_agrees_with_the_gate() {
        for (command, needs) in COMMANDS {
            for level in 1..=4 {
                assert_eq!(
                    allows(level, "Bash", &json!({ "command": command })),
                    level >= needs,
                    "{command} at {level}"
                );
            }
        }
    }

    #[test]
    fn at_level_one_it_allows_edits_and_plain_reads() {
        for (command, is_allowed) in [
            ("cat src/a.rs", true),
            ("grep -rn \"two words\" .", true),
            ("sed -n '1,40p' a.txt", true),
            ("cat a > b", false),
            ("cat $(id)", false),
            ("ls\nid", false),
            ("sed -n '1p' -e '1e id' a", false),
            ("lsof", false),
        ] {
            assert_eq!(allows(1, "Bash", &json!({ "command": command })), is_allowed, "{command}");
        }
        assert!(allows(1, "apply_patch", &json!({ "command": "*** Begin Patch\n+git push" })));
        assert!(!allows(1, "mcp__s__t", &json!({ "tool_name": "apply_patch", "command": "ls" })));
    }
}
