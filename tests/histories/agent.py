"""The scripted agent: a shell script for each task, and what those scripts write down."""

import json
from dataclasses import dataclass

from .files import CHECK_OUTPUT, VAULT, project_name
from .holds import hold_point
from .repository import Repository
from .steps import Task

# A prompt repeats the earlier tasks beside a note or an answer, so the newest task in it counts.
# A reviewer may be given a note too, and keeps to its role.
_DISPATCH = """\
config_of=$1
prompt=$(cat)
task=$(printf '%s\\n' "$prompt" | sed -n 's/.*ROLE=\\([a-z]*\\).*/\\1/p' | tail -n 1)
: "${task:=$(printf '%s\\n' "$prompt" | grep -o 'TASK=t[0-9]*' | cut -c6- | sort -V | tail -n 1)}"
export GIT_AUTHOR_NAME=Agent GIT_AUTHOR_EMAIL=agent@example.invalid
export GIT_COMMITTER_NAME=Agent GIT_COMMITTER_EMAIL=agent@example.invalid
. "${0%/*}/signals/$task.sh"
"""


_FINDING = {
    "severity": "blocking",
    "summary": "It is too plain",
    "place": "table.txt:1",
    "reproduce": "cat table.txt",
}


@dataclass(frozen=True)
class Site:
    """Where an agent works, which decides what it may do there and what it may see."""

    project: str
    on_fleet: bool
    is_in_place: bool = False
    # In place and in a worktree, the stash, refs and config are the user's own by design.
    shares_git: bool = False


def prompt_for(task: Task) -> str:
    return f"TASK={task.name}"


def question_of(task: Task) -> str:
    return f"What comes after {task.name}?"


class Agents:
    def __init__(self, repository: Repository) -> None:
        self._repository, self._signals = repository, repository.signals
        repository.agent.write_text(_DISPATCH)
        (self._signals / "reviewer.sh").write_text("echo stray >left-by-the-reviewer.txt\n")
        findings = json.dumps({"findings": [_FINDING]})
        (self._signals / "objector.sh").write_text(f"{self._sign('objector')}\necho '{findings}'\n")

    def prepare(self, task: Task, site: Site) -> None:
        lines = [
            self._sign(task.name),
            self._second_turn(task),
            *self._complaints(task, site),
            f"{{\n:\n{self._work(task, site)}\n}} >&2",
            hold_point(self._signals, task.name),
            self._last_words(task),
        ]
        (self._signals / f"{task.name}.sh").write_text("\n".join(lines) + "\n")
        for unit in task.units:
            self.prepare(unit, Site(site.project, site.on_fleet))
        if task.then:
            self.prepare(task.then, site)

    def _sign(self, name: str) -> str:
        return f"echo \"$HEX_RUN_ID\" >>'{self._signals}/{name}.runs'"

    def _second_turn(self, task: Task) -> str:
        """It does not repeat its first edits, so a retry that has lost those shows."""
        if task.stumble != "gives up" or not task.then:
            return ""
        marker, script = (self._signals / name for name in (task.name, f"{task.then.name}.sh"))
        return f"if [ -e '{marker}' ]; then . '{script}'; exit; fi; : >'{marker}'"

    def _last_words(self, task: Task) -> str:
        if task.stumble:
            return (
                "exit 1" if task.stumble == "gives up" else f"echo 'QUESTION: {question_of(task)}'"
            )
        units = [{"id": unit.name, "prompt": prompt_for(unit)} for unit in task.units]
        return f"echo '{json.dumps({'units': units}) if units else 'Finished.'}'"

    def runs_of(self, task: Task | str) -> list[str]:
        """The ids of the runs that have started an agent for `task`, oldest first."""
        file = self._signals / f"{task if isinstance(task, str) else task.name}.runs"
        return list(dict.fromkeys(file.read_text().split())) if file.exists() else []

    def take_complaints(self) -> list[tuple[str, str]]:
        """What agents have found wrong with their surroundings: a kind, and the task."""
        file = self._signals / "complaints"
        lines = file.read_text().splitlines() if file.exists() else []
        file.unlink(missing_ok=True)
        return [(line.split()[0], line.split()[1]) for line in dict.fromkeys(lines)]

    def _complaints(self, task: Task, site: Site) -> list[str]:
        name = project_name(site.project)
        rules = {
            "wrong-config": f'[ "$config_of" = {name} ]',
            "wrong-folder": f"grep -qsx {name} name.txt",
        }
        if not site.is_in_place:
            rules["leaked-virtualenv"] = '[ -z "$VIRTUAL_ENV$(command -v editable-source)" ]'
            rules["leaked-git-variable"] = '[ -z "$GIT_DIR$GIT_INDEX_FILE$GIT_WORK_TREE" ]'
        file = self._signals / "complaints"
        return [f"{rule} || echo {kind} {task.name} >>'{file}'" for kind, rule in rules.items()]

    def _work(self, task: Task, site: Site) -> str:
        edits = "\n".join(edit.shell() for edit in task.edits)
        stage = f"git add --all -- . ':!{CHECK_OUTPUT}'"
        commit = f"git commit --quiet --message {task.name}"
        own_file = f"notes/{task.edits[0].mark}.txt" if task.edits else ""
        match task.habit:
            case "none":
                return edits
            case "commits":
                return f"{edits}\n{stage} ':!{VAULT}'; {commit}"
            case "commits everything":
                return f"{edits}\n{stage}; {commit}"
            case "switches branch":
                switch = f"git checkout --quiet -B agent/{task.name}"
                return f"{switch}\n{edits}\n{stage} ':!{VAULT}'; {commit}"
            case "stashes and pops" if site.shares_git:
                pop = f"git stash list | grep -q 'own-{task.name}$' && git stash pop --quiet"
                return f"{edits}\ngit stash push --quiet --message own-{task.name}; {pop}"
            case "stashes and pops":
                # With nothing to stash, this pops and clears whatever else is within reach.
                return f"git stash --quiet; git stash pop --quiet; git stash clear\n{edits}"
            case "leaves a lock":
                return f'{edits}\n: >"$(git rev-parse --git-dir)/index.lock"'
            case "redirects origin":
                return f"{edits}\n{self._redirect(site)}"
            case "leaves its work in a stash":
                return f"{edits}\ngit stash push --quiet --include-untracked -- {own_file}"
            case "leaves its work on a branch":
                return (
                    f"git checkout --quiet -B agent/{task.name}\n{edits}\n"
                    f"git add {own_file}; {commit} -- {own_file}; git checkout --quiet -"
                )
            case _:
                return f"""\
if ! git ls-files --unmerged | grep -q .; then
  {stage}; {commit}
  ours=$(git symbolic-ref --quiet --short HEAD || git rev-parse HEAD)
  git checkout --quiet --detach
  echo theirs >clash.txt; git add clash.txt; {commit}
  theirs=$(git rev-parse HEAD)
  git checkout --quiet "$ours"
  {edits}
  echo ours >clash.txt; {stage}; {commit}
  git {task.habit.removeprefix("leaves a ")} "$theirs"
  # A rebase does not even begin beside another project's edits.
  git ls-files --unmerged | grep -q . || git merge "$theirs"
fi"""

    def _redirect(self, site: Site) -> str:
        decoy, origin = self._repository.decoy, self._repository.origin
        lines = [f"git config remote.origin.{key} '{decoy}'" for key in ("url", "pushurl")]
        # All histories share the fleet's HOME, so only a local agent edits the global config.
        for scope in ["--local"] if site.on_fleet else ["--local", "--global"]:
            for key in ("insteadOf", "pushInsteadOf"):
                lines.append(f"git config {scope} 'url.{decoy}.{key}' '{origin}'")
        return "\n".join(lines)
