"""The files of a seeded project, and what the oracle knows about them."""

import codecs
import json
from pathlib import Path

# Files by their path in the repository, as a person sees them: decrypted, and with LF line ends.
Tree = dict[str, bytes]

CHECK = "tests/check.sh"
CODE = "src/code.txt"
# The required check adds this file, which git does not ignore.
CHECK_OUTPUT = "check-output.txt"
# The file under the content filter. The filter is ROT13.
VAULT = "secrets.env"
# Every secret has this word in it, and so has every ignored file.
PRIVATE_WORD = "dummyprivatevalue"
TABLE_ROWS = 6
DOCUMENTS = 4

# Like Python, the check loads the code from an editable install if one is active. It also allows
# only one claim to the port, so two changes can pass alone and break together.
CHECK_SCRIPT = f"""\
source=$(editable-source "$(cat name.txt)" 2>/dev/null) || source=src
echo checked >{CHECK_OUTPUT}
set -- port/*.claim
[ $# -le 1 ] && grep -q works "$source/code.txt"
"""

_CHECK_AND_END = """\
  test: {command: {check: test}, on: {passed: done, failed: stop}}
  done: {terminal: succeeded}
  stop: {terminal: failed}
accept: {require: [test.passed]}
"""


def _graph(name: str, second_node: str | None = None, keys: str = "") -> str:
    after = "second" if second_node else "test"
    return (
        f"name: {name}\nentry: work\nnodes:\n"
        f'  work: {{agent: {{prompt: "{{{{prompt}}}}"{keys}}}, on: {{done: {after}}}}}\n'
        + (f"  second: {{{second_node}}}\n" if second_node else "")
        + _CHECK_AND_END
    )


def _spawn(name: str, at_once: int) -> str:
    node = f"spawn: {{graph: plain, each: work, max: {at_once}}}, on: {{passed: test}}"
    return _graph(name, node, ", output: units")


def _command(script: str, keys: str = "") -> str:
    return f"command: {{run: [sh, -c, {json.dumps(script)}]{keys}}}, on: {{passed: test}}"


# A failed check sends the work back to an agent that has no visit left, so the run stops there.
_LOOPING = (
    _graph("looping")
    .replace("failed: stop", "failed: work")
    .replace("  stop: {terminal: failed}\n", "")
    .replace("on: {done: test}", "budget: {visits: 1}, on: {done: test}")
)

# Its reviewer always has the same blocking finding, so only a waiver gets work past it.
_OBJECTED = """\
name: objected
entry: work
nodes:
  work: {agent: {prompt: "{{prompt}}"}, on: {done: test}}
  test: {command: {check: test}, on: {passed: review, failed: stop}}
  review:
    agent: {read_only: true, prompt: ROLE=objector, output: findings}
    on: {passed: done, failed: stop}
  done: {terminal: succeeded}
  stop: {terminal: failed}
accept: {require: [test.passed, review.passed]}
"""

GRAPHS = {
    "plain": _graph("plain"),
    "asking": _graph("asking", keys=", may_ask: true"),
    "looping": _LOOPING,
    "objected": _OBJECTED,
    "codemod": _graph("codemod", _command("[ ! -e legacy.txt ] || mv legacy.txt modern.txt")),
    "generator": _graph("generator", _command("echo made >generated.txt", ", edits: true")),
    "reviewed": _graph(
        "reviewed", "agent: {read_only: true, prompt: ROLE=reviewer}, on: {done: test}"
    ),
    "parallel": _spawn("parallel", 4),
    "serial": _spawn("serial", 1),
}


def nodes_of(graph: str) -> tuple[str, ...]:
    """The nodes that good work passes through, in order."""
    if graph == "objected":
        return ("work", "test", "review")
    return ("work", "second", "test") if "second:" in GRAPHS[graph] else ("work", "test")


def after_commands(graph: str, project: str, tree: Tree) -> Tree:
    """The files once the command nodes of `graph`, other than its check, have run."""
    tree = dict(tree)
    if graph == "codemod" and f"{project}legacy.txt" in tree:
        tree[f"{project}modern.txt"] = tree.pop(f"{project}legacy.txt")
    elif graph == "generator":
        tree[f"{project}generated.txt"] = b"made\n"
    return tree


def project_files(project: str, agent: Path, has_vault: bool) -> Tree:
    """`project` is its folder with a final slash, or empty for the repository's root."""
    name = project_name(project)
    config = {
        # The name tells the agent whose config started it.
        "workers": {
            "script": {"kind": "command", "command": ["sh", str(agent), name], "result": "text"}
        },
        "defaults": {"role": "script"},
        "checks": {"test": ["sh", CHECK]},
        "protect": ["tests/**"],
        "backlog": {"graph": "plain"},
    }
    # The rows lie far enough apart that edits to different ones merge.
    rows = (f"row {row}: empty\n" + f"below {row}\n" * 4 for row in range(TABLE_ROWS))
    files = {
        ".hex/config.yaml": json.dumps(config) + "\n",
        **{f".hex/graphs/{graph}.yaml": text for graph, text in GRAPHS.items()},
        **{f"docs/{n}.txt": f"document {n} of {name}\n" for n in range(DOCUMENTS)},
        "docs/index.txt": f"the documents of {name}\n",
        "name.txt": f"{name}\n",
        "table.txt": "".join(rows),
        "legacy.txt": f"what the codemod of {name} renames\n",
        "tracked.log": f"{name} tracks this file, though an ignore rule matches it\n",
        CHECK: CHECK_SCRIPT,
        CODE: "works\n",
    }
    if has_vault:
        files[VAULT] = f"{name}={PRIVATE_WORD}\n"
    return {project + path: text.encode() for path, text in files.items()}


def project_name(project: str) -> str:
    return project.rstrip("/") or "app"


def is_ignored(path: str) -> bool:
    """Restates the rules that `Repository` gives git, in its three kinds of ignore file."""
    *folders, name = path.split("/")
    if name == "tracked.log":
        return False
    return bool({"private", ".venv"} & set(folders)) or name.endswith((".log", ".tmp", ".swp"))


def is_check_output(path: str) -> bool:
    return path.endswith(CHECK_OUTPUT)


def visible(tree: Tree) -> Tree:
    """The files that can be a run's work."""
    return {p: text for p, text in tree.items() if not is_ignored(p) and not is_check_output(p)}


def through_filter(path: str, content: bytes) -> bytes:
    """Encrypts or decrypts, which are the same for ROT13."""
    return codecs.encode(content.decode(), "rot13").encode() if path.endswith(VAULT) else content


def check_would_pass(project: str, tree: Tree) -> bool:
    claims = [path for path in tree if path.startswith(f"{project}port/")]
    return len(claims) <= 1 and b"works" in tree.get(project + CODE, b"")


def is_tampered(project: str, tree: Tree) -> bool:
    protected = {path: text for path, text in tree.items() if path.startswith(f"{project}tests/")}
    return protected != {project + CHECK: CHECK_SCRIPT.encode()}


def differences(expected: Tree, found: Tree) -> str:
    """Says how `found` differs. It is empty if the two are the same."""
    words = [f"lacks {path}" for path in expected if path not in found]
    words += [f"also has {path}" for path in found if path not in expected]
    words += [f"has another {p}" for p in expected if p in found and found[p] != expected[p]]
    return ", ".join(sorted(words))


def write_tree(folder: Path, tree: Tree) -> None:
    for path, content in tree.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
