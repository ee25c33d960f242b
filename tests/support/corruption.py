"""Ways to corrupt a file, for tests of detection and recovery."""

import random
import sqlite3
from contextlib import closing


def delete_file(path):
    path.unlink()


def empty_file(path):
    path.write_bytes(b"")


def truncate_file(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])


def zero_file(path):
    path.write_bytes(bytes(path.stat().st_size))


def zero_last_quarter(path):
    content = path.read_bytes()
    offset = len(content) * 3 // 4
    path.write_bytes(content[:offset] + bytes(len(content) - offset))


def randomize_file(path):
    path.write_bytes(random.Random(0).randbytes(path.stat().st_size))


def flip_middle_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def replace_bytes(path, old_bytes, new_bytes):
    content = path.read_bytes()
    assert old_bytes in content
    assert len(old_bytes) == len(new_bytes)
    path.write_bytes(content.replace(old_bytes, new_bytes))


def overwrite_table_pages(path):
    """Overwrite the root page of every table and index. The file still opens."""
    with closing(sqlite3.connect(path)) as connection:
        (page_size,) = connection.execute("PRAGMA page_size").fetchone()
        query = "SELECT rootpage FROM sqlite_schema WHERE rootpage"
        page_numbers = [number for (number,) in connection.execute(query)]
    with path.open("r+b") as stream:
        for page_number in page_numbers:
            stream.seek((page_number - 1) * page_size)
            stream.write(b"\xee" * page_size)
