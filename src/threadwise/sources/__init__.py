"""Readers of forum files. Each yields records and is independent of the store."""

from threadwise.sources.discovery import iterate_files
from threadwise.sources.file import File, Source
from threadwise.sources.loader import filter_valid_records, read_records, read_threads

__all__ = [
    "File",
    "Source",
    "filter_valid_records",
    "iterate_files",
    "read_records",
    "read_threads",
]
