"""Makes Arrow tables of the command's JSON."""

import itertools
import json
from collections.abc import Iterable
from typing import Any

import pyarrow

ROWS_AT_ONCE = 1 << 16
ADDRESSES = {"vaddr", "paddr", "ip", "stack_end", "thread_pointer"}
TEXT = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())


def table(
    rows: Iterable[dict[str, Any]], trust: dict[str, Any], if_empty: dict[str, object]
) -> pyarrow.Table:
    """It has each field of any row. One whose values are of several types holds them as JSON.

    Without rows, it has the columns of the row `if_empty`.
    """
    rest = iter(rows)
    parts = [
        part(some)
        for some in iter(lambda: list(itertools.islice(rest, ROWS_AT_ONCE)), [])
    ]
    if not parts:
        return table([if_empty], trust, if_empty).slice(0, 0)
    names = dict.fromkeys(name for columns, _ in parts for name in columns)
    whole = {
        name: joined(
            [columns.get(name, pyarrow.nulls(length)) for columns, length in parts]
        )
        for name in names
    }
    # Unless it is told otherwise, pandas makes floats of integers of which some are missing.
    integers = [
        {"name": name, "pandas_type": "int64", "numpy_type": "Int64", "metadata": None}
        for name, column in whole.items()
        if column.type == pyarrow.int64() and column.null_count > 0
    ]
    notes = {"pandas": {"index_columns": [], "columns": integers}, "hmtt.trust": trust}
    return pyarrow.table(
        whole, metadata={key: json.dumps(note) for key, note in notes.items()}
    )


def part(rows: list[dict[str, Any]]) -> tuple[dict[str, pyarrow.Array], int]:
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    return {name: array(name, [row.get(name) for row in rows]) for name in names}, len(
        rows
    )


def array(name: str, values: list[Any]) -> pyarrow.Array:
    if name in ADDRESSES:
        values = [
            signed(value) if isinstance(value, str) else value for value in values
        ]
    try:
        made = pyarrow.array(values)
    except (pyarrow.ArrowException, OverflowError):
        return as_text(values)
    return made.dictionary_encode() if made.type == pyarrow.string() else made


def signed(address: str) -> int:
    """As the columns of accesses have it."""
    return (int(address, 16) + (1 << 63)) % (1 << 64) - (1 << 63)


def as_text(values: list[Any]) -> pyarrow.Array:
    texts = [
        it if it is None or isinstance(it, str) else json.dumps(it) for it in values
    ]
    return pyarrow.array(texts, TEXT)


def joined(arrays: list[pyarrow.Array]) -> pyarrow.ChunkedArray:
    try:
        tables = [pyarrow.table([it], names=["values"]) for it in arrays]
        return pyarrow.concat_tables(tables, promote_options="permissive")[0]
    except pyarrow.ArrowException:
        return pyarrow.chunked_array([as_text(it.to_pylist()) for it in arrays])
