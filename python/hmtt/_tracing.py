"""What a traced program says about itself."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

LIBRARY = "libhmtt_api.so"
# From CPython's headers.
WITH_STRIDES = 0x18
GENERATOR_OR_COROUTINE = 0x20 | 0x80 | 0x200


class Buffer(ctypes.Structure):
    """CPython's `Py_buffer`."""

    _fields_ = (
        ("start", ctypes.c_size_t),
        ("owner", ctypes.c_void_p),
        ("size", ctypes.c_ssize_t),
        ("item_size", ctypes.c_ssize_t),
        ("is_read_only", ctypes.c_int),
        ("dimensions", ctypes.c_int),
        ("format", ctypes.c_void_p),
        ("shape", ctypes.POINTER(ctypes.c_ssize_t)),
        ("strides", ctypes.POINTER(ctypes.c_ssize_t)),
        ("private", ctypes.c_void_p * 2),
    )


def load() -> ctypes.PyDLL | None:
    """Its calls keep the interpreter's lock, so that they change no thread's turn."""
    bundled = os.path.join(os.path.dirname(__file__), LIBRARY)
    try:
        return ctypes.PyDLL(bundled if os.path.exists(bundled) else LIBRARY)
    except OSError:
        # The program must run whether or not it can be traced.
        return None


api = load()


def encoded(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"a name is a str, not {type(text).__name__}")
    return text.encode(errors="backslashreplace")


class region:
    """A named region of this thread's time, for `with` or as a decorator. Regions nest."""

    def __init__(self, name: str) -> None:
        self._name = encoded(name)

    def __enter__(self) -> None:
        if api:
            api.hmtt_region_begin(self._name)

    def __exit__(self, *exception: object) -> None:
        if api:
            api.hmtt_region_end()

    def __call__(
        self, function: Callable[Arguments, Returned]
    ) -> Callable[Arguments, Returned]:
        if (
            getattr(getattr(function, "__code__", None), "co_flags", 0)
            & GENERATOR_OR_COROUTINE
        ):
            raise TypeError(
                "a generator or coroutine runs after its call has returned: "
                "put `with hmtt.region(...)` around the code that drives it"
            )

        @functools.wraps(function)
        def within(
            *arguments: Arguments.args, **keywords: Arguments.kwargs
        ) -> Returned:
            with self:
                return function(*arguments, **keywords)

        return within


def name(buffer: object, name: str) -> None:
    """Names the memory of an array or any other buffer, until it is freed or named again.

    A view with gaps names all from its first element to its last.
    """
    text, view = encoded(name), Buffer()
    # `memoryview` has no address, and refuses NumPy's dates.
    ctypes.pythonapi.PyObject_GetBuffer(
        ctypes.py_object(buffer), ctypes.byref(view), WITH_STRIDES
    )
    start, size = extent(view)
    ctypes.pythonapi.PyBuffer_Release(ctypes.byref(view))
    if api and size > 0:
        api.hmtt_name_range(ctypes.c_size_t(start), ctypes.c_size_t(size), text)


def extent(view: Buffer) -> tuple[int, int]:
    if view.size == 0 or not view.strides:
        return view.start, view.size
    reaches = [
        (view.shape[axis] - 1) * view.strides[axis] for axis in range(view.dimensions)
    ]
    backwards = sum(reach for reach in reaches if reach < 0)
    return view.start + backwards, sum(map(abs, reaches)) + view.item_size
