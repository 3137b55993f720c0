"""Runs the `hmtt` command, which does all the work."""

import datetime
import functools
import io
import json
import os
import subprocess
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

WARNING = "hmtt: warning: "
PIPE_SIZE = 1 << 20


class Error(Exception):
    """The command has failed. The text is its message."""


@functools.cache
def executable() -> str:
    """The one that was installed with this package, whose folder need not be on the `PATH`."""
    from importlib import metadata

    own = metadata.distributions(
        name="hmtt", path=[os.path.dirname(os.path.dirname(__file__))]
    )
    files = [
        str(file.locate())
        for it in own
        for file in it.files or ()
        if file.name == "hmtt"
    ]
    return next(filter(os.path.isfile, files), "hmtt")


def flags(keywords: Mapping[str, object]) -> list[str]:
    """`from_="1s"` becomes `--from=1s`. A value is joined to its flag, so it cannot be one itself."""
    words = []
    for keyword, value in keywords.items():
        flag = "--" + keyword.rstrip("_").replace("_", "-")
        if value is True:
            words.append(flag)
        elif isinstance(value, Iterable) and not isinstance(value, str):
            texts = [spelled(item) for item in value] or [""]
            # A process may have a comma in its name.
            texts = texts if keyword == "process" else [",".join(texts)]
            words += [f"{flag}={text}" for text in texts]
        elif value is not None and value is not False:
            words.append(f"{flag}={spelled(value)}")
    return words


def spelled(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        return f"{value // datetime.timedelta(microseconds=1)}us"
    return str(value)


@contextmanager
def output(words: list[str], *, is_whole: bool = True) -> Iterator[io.BufferedReader]:
    """What the command writes. Unless all of it `is_whole` and read, the command is ended."""
    # A file never fills up while the output is being read.
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as messages:
        command = subprocess.Popen(
            [executable(), *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=messages,
            env={**os.environ, "HMTT_LOG": "warn"},
            pipesize=PIPE_SIZE,
        )
        stream = cast(io.BufferedReader, command.stdout)

        def finish() -> None:
            status = command.wait()
            messages.seek(0)
            if status != 0:
                raise Error(
                    cause(messages.read()) or f"hmtt has ended with {status}"
                ) from None
            for line in messages:
                warnings.warn(line.strip().removeprefix(WARNING), stacklevel=2)

        with command:
            try:
                yield stream
                if is_whole:
                    stream.read()
                    finish()
            except Exception:
                # An output that breaks off is the command's failure, and its message says more.
                if command.returncode is None and not stream.peek(1):
                    finish()
                raise
            finally:
                command.kill()


def cause(messages: str) -> str:
    """Without the warnings before it, or the advice for a terminal after it."""
    return (
        messages.split("error: ", 1)[-1]
        .split("\n\nUsage:")[0]
        .split("\n\nFor more")[0]
        .strip()
    )


def answer(words: list[str]) -> dict[str, Any]:
    with output(words) as stream:
        return cast(dict[str, Any], json.load(stream))
