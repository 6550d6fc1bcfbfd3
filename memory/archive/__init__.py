"""The archive of one user: all that a store holds on them, in one file."""

from .exporting import archive_lines, export_user
from .format import Archive, is_archive
from .restoring import Restored, restore, restore_user

__all__ = ["Archive", "Restored", "archive_lines", "export_user", "is_archive", "restore", "restore_user"]
