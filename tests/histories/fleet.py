"""The one fleet that all histories share. It starts when the first of them needs it.

Nothing of it is kept, so it ends with the test's other processes, by `end_processes_of`.
"""

import shlex
import threading
from pathlib import Path

from .processes import Process, emptied, wait_until


class Fleet:
    def __init__(self, binary: Path, folder: Path, jobs: int) -> None:
        self._binary, self._folder, self._jobs = binary, folder, jobs
        self._lock = threading.Lock()
        self._variables: dict[str, str] = {}

    def variables(self) -> dict[str, str]:
        """The variables that send a command to the fleet."""
        with self._lock:
            if not self._variables:
                self._variables = self._start()
            return self._variables

    def _start(self) -> dict[str, str]:
        home, file = self._folder / "home", self._folder / "state/env"
        home.mkdir(parents=True, exist_ok=True)
        argv = [str(self._binary), "up", "--dir", str(file.parent), "--executor", "process"]
        # A held attempt keeps its slot, so each history needs spare ones. The long lease keeps a
        # slow machine from losing attempts.
        argv += ["--runners", "2", "--slots", str(2 * self._jobs), "--lease", "10m"]
        process = Process(argv, home, emptied(home))
        wait_until(
            "the fleet to start",
            lambda: process.has_ended() or (file.exists() and "TOKEN" in file.read_text()),
        )
        if process.has_ended():
            raise RuntimeError(f"`hexfleet up` failed: {process.result().said}")
        words = shlex.split(file.read_text(), comments=True)
        return dict(word.split("=", 1) for word in words if "=" in word)
