"""Holding an agent or a push at a known point, so that something else can happen meanwhile."""

import os
import shlex
from pathlib import Path

from .processes import is_running, wait_until


def hold_point(signals: Path, name: str) -> str:
    """Shell code that waits for the release of the `Hold` of that name, if there is one.

    Only the first process to arrive is held, since only one can rename the marker.
    """
    path = shlex.quote(str(signals / name))
    return f"""
if [ -e {path}.armed ] && mv {path}.armed {path}.taken 2>/dev/null; then
  (echo $PPID >{path}.parent && : >{path}.reached && read -r _) <{path}.fifo || true
fi
"""


class Hold:
    """The held process reads a FIFO that only the test has open for writing.

    So it also goes on, and ends, if the test dies.
    """

    def __init__(self, signals: Path, name: str) -> None:
        self._path = signals / name
        self._file("reached").unlink(missing_ok=True)
        os.mkfifo(self._file("fifo"))
        self._writer: int | None = os.open(self._file("fifo"), os.O_RDWR)
        self._file("armed").touch()

    def _file(self, kind: str) -> Path:
        return self._path.with_suffix(f".{kind}")

    def is_reached(self) -> bool:
        return self._file("reached").exists()

    def release(self) -> None:
        if self._writer is not None:
            self._file("armed").unlink(missing_ok=True)
            self._file("fifo").unlink()
            os.close(self._writer)
            self._writer = None

    def wait_for_parent(self) -> None:
        """Waits until the parent of the held process has ended. A hook's is `git receive-pack`."""
        parent = int(self._file("parent").read_text())
        wait_until("a push that lost its hexfleet to end", lambda: not is_running(parent))
