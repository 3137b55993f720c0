"""A capture, and the questions that it answers."""

import json
import os
from collections.abc import Iterable, Sequence
from typing import Any

from . import _command
from ._tables import Accesses, Table, Trust


class Result(dict[str, Any]):
    """The command's JSON."""

    @property
    def trust(self) -> Trust:
        trust: Trust = self["trust"]
        return trust


class Capture:
    """Each method takes its command's flags as keywords, such as `pid=412` or `from_="1.5s"`."""

    def __init__(self, path: str | os.PathLike[str], **filters: object) -> None:
        self.path = os.path.abspath(os.path.expanduser(path))
        self._filters = filters

    def __repr__(self) -> str:
        return f"hmtt.open({self.path!r})"

    def info(self, **filters: object) -> Result:
        """What the capture holds, and how far to trust it."""
        return Result(_command.answer(self._words(["info", "--json"], filters)))

    def report(self, by: str | Sequence[str] = "process", **filters: object) -> Table:
        """The traffic of each row. By several keys, each has a column beside `name`."""
        found = _command.answer(
            self._words(["report", "--json"], {**filters, "by": by})
        )
        rows = ({**(row.pop("names", None) or {}), **row} for row in found["rows"])
        return make_table(
            rows, found["trust"], {"name": "", "pid": 0, "reads": 0, "writes": 0}
        )

    def analyze(self, question: str, **options: object) -> Result:
        """The answer to a question such as `cache`. Each of its lists of rows is a `Table`."""
        if not question.isalpha() or question == "help":
            raise _command.Error(
                f"{question!r} is no question: see `hmtt analyze --help`"
            )
        found = Result(
            _command.answer(self._words(["analyze", question, "--json"], options))
        )
        for key, value in found.items():
            if isinstance(value, list) and all(isinstance(row, dict) for row in value):
                found[key] = make_table(value, found.trust, {})
        return found

    def events(
        self, kind: str | Sequence[str] | None = None, **filters: object
    ) -> Table:
        """A row for each event, or for each of these kinds, with a column for each of their fields."""
        kinds = [kind] if isinstance(kind, str) else kind
        trust = self._trust(filters)
        with _command.output(self._words(["events"], filters)) as lines:
            rows = (
                row
                for row in map(json.loads, lines)
                if kinds is None or row["kind"] in kinds
            )
            return make_table(
                rows, trust, {"time_ns": 0, "kind": "", "pid": 0, "tid": 0}
            )

    def accesses(
        self, columns: str | Sequence[str] | None = None, **filters: object
    ) -> Accesses:
        """A stream with a row for each access. The columns are those of `hmtt export`."""
        words = self._words(
            ["export", "--format=arrow"], {**filters, "columns": columns}
        )
        return Accesses(words, lambda: self._trust(filters))

    def _trust(self, filters: dict[str, object]) -> Trust:
        return self.info(**filters).trust

    def _words(self, command: list[str], keywords: dict[str, object]) -> list[str]:
        return [
            *command,
            *_command.flags({**self._filters, **keywords}),
            "--",
            self.path,
        ]


def open(path: str | os.PathLike[str], **filters: object) -> Capture:
    """Opens a capture's directory, a classic trace or a `perf.data`. The filters apply to all results."""
    capture = Capture(path, **filters)
    # The first event shows that it can be read, and leaves the index for later.
    with _command.output(capture._words(["events"], {}), is_whole=False) as stream:
        if not stream.peek(1):
            capture.info()
    return capture


def make_table(
    rows: Iterable[dict[str, Any]], trust: Trust, if_empty: dict[str, object]
) -> Table:
    from . import _rows

    return Table(_rows.table(rows, trust, if_empty), trust)
