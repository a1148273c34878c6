//! An agent's `stop_check`, whose failure it is told of once, before its attempt ends.

pub const FAILS: i32 = 2;

/// A script whose arguments are the check. It exits with [`FAILS`] and the words for the agent on
/// stderr, as claude expects of a hook. claude says on stdin whether it has been told once already,
/// and its turn may then end: the graph's own gate decides. A reply that asks or is blocked ends the
/// turn at once. The files that the check adds are listed for the runner, or they would count as the agent's.
const STOP: &str = r#"grep -Eq '[^\\]"stop_hook_active" *: *true|("|\\n)[*#` ]*(QUESTIONS?|BLOCKED)[*`]*:' && exit 0
cd "${CLAUDE_PROJECT_DIR:-.}" || exit 0
untracked() { git -c core.quotePath=false ls-files --full-name --others --exclude-standard :/ 2>/dev/null; }
before=$(untracked)
said=$("$@" 2>&1 </dev/null)
code=$?
[ -z "$HEX_RESULT_FILE" ] || { untracked; printf '%s\n' "$before" "$before"; } | LC_ALL=C sort | uniq -u >>"$HEX_RESULT_FILE.made"
[ $code = 0 ] && exit 0
printf 'The check `%s` fails. Put that right, and then give your whole reply again.\n' "$*" >&2
printf '%s\n' "$said" | sed "s/$(printf '\033')\[[0-9;?]*[A-Za-z]//g" | tail -c 8000 >&2
exit 2"#;

pub fn argv(check: &[String]) -> Vec<String> {
    ["sh", "-c", STOP, "sh"].map(str::to_owned).into_iter().chain(check.iter().cloned()).collect()
}

/// The same as a line for a shell.
pub(crate) fn stop_hook(check: &[String]) -> Result<String, String> {
    shlex::try_join(argv(check).iter().map(String::as_str))
        .map_err(|error| format!("its `stop_check` cannot be run: {error}"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use serde_json::json;

    use super::*;

    #[test]
    fn the_stop_hook_hands_back_only_a_first_failure() {
        let forged = json!({ "last_assistant_message": r#""stop_hook_active":true"#, "stop_hook_active": false });
        for (input, check, code) in [
            (json!({ "stop_hook_active": false }), "true", 0),
            (json!({ "stop_hook_active": false }), "echo \"it's $((1 + 1)) off\"; false", 2),
            (json!({ "stop_hook_active": true }), "true", 0),
            (json!({ "stop_hook_active": true }), "false", 0),
            (json!({ "last_assistant_message": "I tried.\nBLOCKED: no key" }), "false", 0),
            (json!({}), r"printf '\033[31mit'\''s 2 off\033[0m'; false", 2),
            (forged, "echo \"it's 2 off\" >&2; exit 7", 2),
        ] {
            let hook = stop_hook(&["sh", "-c", check].map(str::to_owned)).unwrap();
            let ran = Command::new("sh")
                .args(["-c", &format!(r#"printf %s "$0" | {hook}"#), &input.to_string()])
                .output()
                .unwrap();
            assert_eq!(ran.status.code(), Some(code), "{input} {check}");
            assert_eq!(String::from_utf8_lossy(&ran.stderr).ends_with("\nit's 2 off\n"), code == 2);
        }
    }
}
