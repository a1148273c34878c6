"""Starting processes in an emptied environment, waiting on conditions, and ending what is left."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Only a hang waits this long, so a slow machine does not fail the test.
PATIENCE_SECONDS = 600

Environment = Mapping[str, str]

# Set when the test is told to stop, so that every wait ends and every history cleans up.
stopping = threading.Event()


class Stopped(Exception):
    """The test was told to stop."""


class Hang(Exception):
    """Something that was waited for did not happen."""


@dataclass(frozen=True)
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def said(self) -> str:
        """The end of its output, on one line, for a report."""
        return " | ".join((self.stderr + self.stdout).strip().splitlines())[-500:]

    def json(self) -> Any:
        return json.loads(self.stdout)


def emptied(home: Path) -> dict[str, str]:
    """An environment with none of this machine's settings, in which git reaches only folders."""
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "TMPDIR": str(home),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ALLOW_PROTOCOL": "file",
    }


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        if stopping.wait(0.01):
            raise Stopped
        if time.monotonic() > deadline:
            raise Hang(f"gave up waiting for {what}")


class Process:
    """A child in a session of its own. It writes to files, since orphans would hold a pipe open."""

    def __init__(self, argv: Sequence[str], folder: Path, env: Environment) -> None:
        self.name = " ".join(argv)
        self._outputs = [tempfile.TemporaryFile(dir=env["TMPDIR"]) for _ in range(2)]  # noqa: SIM115
        self._child = subprocess.Popen(
            argv,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=self._outputs[0],
            stderr=self._outputs[1],
            start_new_session=True,
        )

    def has_ended(self) -> bool:
        return self._child.poll() is not None

    def send(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def result(self) -> Result:
        wait_until(f"`{self.name}` to end", self.has_ended)
        texts = []
        for output in self._outputs:
            with output:
                output.seek(0)
                texts.append(output.read().decode(errors="replace"))
        return Result(self._child.returncode, *texts)


def call(
    argv: Sequence[str], folder: Path, env: Environment, stdin: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    """Runs one of the test's own short commands."""
    return subprocess.run(
        argv, cwd=folder, env=env, input=stdin, capture_output=True, start_new_session=True
    )


def output_of(argv: Sequence[str], folder: Path, env: Environment, stdin: bytes = b"") -> bytes:
    """Runs one of the test's own commands, which must succeed."""
    done = call(argv, folder, env, stdin)
    if done.returncode != 0:
        raise RuntimeError(f"`{' '.join(argv)}` failed: {done.stderr.decode(errors='replace')}")
    return done.stdout


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0] != "Z"
    except OSError:
        return False


def end_processes_of(folder: Path) -> None:
    """Kills every process whose HOME lies in `folder`, a temporary folder of this test.

    Only descendants of the test have such a HOME. That also finds the orphans of a `kill -9`.
    """
    marker = f"\0HOME={folder}/".encode()
    has_found_one = True
    while has_found_one:
        has_found_one = False
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if marker in b"\0" + (entry / "environ").read_bytes():
                    os.kill(int(entry.name), signal.SIGKILL)
                    has_found_one = True
