"""Allocates objects of sizes that are used once, and prints where Python itself says each was asked for."""

import copy
import ctypes
import json
import mmap
import os
import sys
import threading

import layers

sizes = iter(range(int(sys.argv[1]), 200_000, 8))
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p


def size():
    frame, own = sys._getframe(1), next(sizes)
    place = [own, frame.f_code.co_qualname, frame.f_code.co_filename, frame.f_lineno]
    os.write(1, json.dumps(place).encode() + b"\n")
    return own


class Table:
    def __init__(self):
        self.cells = bytearray(size() - 1)


def rows():
    for _ in range(2):
        yield bytearray(size() - 1)


def größe_表(_):
    return len(bytearray(size() - 1))


def work():
    # The call of `malloc` is made without the interpreter's lock.
    libc.malloc(size())


def never_ending():
    while True:
        libc.free(ctypes.c_void_p(libc.malloc(700)))


# Often enough for the interpreter to call `__init__` in its quick way.
for _ in range(40):
    Table()
list(rows())
sorted([1], key=größe_表)
mmap.mmap(-1, size())
layers.descend(40, size() - 1)
copy.copy(layers.Copied(size() - 1))
nested = [
    0,
    bytearray(size() - 1),
]
thread = threading.Thread(target=work)
thread.start()
thread.join()
if os.fork() == 0:
    work()
    os._exit(0)
os.wait()
next(sizes)
# Each of these code objects is given the address of the one before.
for number in range(300):
    text = "\n" * number + "bytearray(size() - 1)"
    exec(compile(text, f"/é/😀{number:03}.py", "exec"))  # noqa: S102
for _ in range(3):
    threading.Thread(target=never_ending, daemon=True).start()
