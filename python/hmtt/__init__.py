"""Regions and names for a program that HMTT traces, and its captures as Arrow tables."""

from ._capture import Capture, Result, open
from ._command import Error
from ._tables import Accesses, Table
from ._tracing import name, region

__all__ = ["Accesses", "Capture", "Error", "Result", "Table", "name", "open", "region"]
