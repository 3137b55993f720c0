"""Results that pandas, Polars and DuckDB take as they are."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from . import _command

# pyarrow is imported where it is used: a traced program should not pay for it.
if TYPE_CHECKING:
    import pyarrow

Trust = dict[str, Any]


class Table:
    """A `pyarrow.Table`, all of whose attributes it has, and the `trust` figures of its accesses."""

    def __init__(self, arrow: pyarrow.Table, trust: Trust) -> None:
        self.arrow = arrow
        self.trust = trust

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.arrow.__arrow_c_stream__(requested_schema)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.arrow, name)

    def __getitem__(self, key: str | int | slice) -> Any:
        return self.arrow[key]

    def __len__(self) -> int:
        return len(self.arrow)

    def __repr__(self) -> str:
        return repr(self.arrow)


class Accesses:
    """Batches of accesses in bus order, as `pyarrow.RecordBatch`. Each use reads the capture anew."""

    def __init__(self, words: list[str], find_trust: Callable[[], Trust]) -> None:
        import pyarrow

        self._words = words
        self._find_trust = find_trust
        self._trust: Trust | None = None
        with _command.output(words, is_whole=False) as stream:
            self.schema: pyarrow.Schema = pyarrow.ipc.open_stream(stream).schema

    @property
    def trust(self) -> Trust:
        """It takes a pass of its own, unless all batches have been read."""
        self._trust = self._trust or self._find_trust()
        return self._trust

    def __iter__(self) -> Iterator[pyarrow.RecordBatch]:
        import pyarrow

        with _command.output(self._words) as stream:
            yield from pyarrow.ipc.open_stream(stream)
            notes = pyarrow.ipc.open_stream(stream).schema.metadata
            self._trust = json.loads(notes[b"hmtt.trust"])

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        import pyarrow

        reader = pyarrow.RecordBatchReader.from_batches(self.schema, self)
        return reader.__arrow_c_stream__(requested_schema)

    def read_all(self) -> Table:
        import pyarrow

        return Table(pyarrow.Table.from_batches(self, self.schema), self.trust)

    def to_pandas(self) -> Any:
        return self.read_all().to_pandas()
