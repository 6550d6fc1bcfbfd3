"""Reads the files that people have: rows of any kind, facts and transcripts."""

from .dates import to_time
from .rows import Row, read_rows
from .values import to_list

__all__ = ["Row", "read_rows", "to_list", "to_time"]
