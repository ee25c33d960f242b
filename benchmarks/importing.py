"""Import and export throughput relative to a bare lxml pass, and peak memory.

The input is a real dump's Posts.xml, repeated with new ids until it has `--rows` rows. Each job
runs in its own process, and its time excludes interpreter start-up and library imports. The bare
pass runs before and after each job.
"""

import argparse
import csv
import shutil
import tempfile
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from statistics import fmean

from lxml import etree

from benchmarks.forums import BEER
from benchmarks.timing import measure_seconds, run_in_subprocess
from threadwise import Forum
from threadwise.sources import iterate_files, xml_reader
from threadwise.sources.limits import MEGABYTE

DEFAULT_DUMP_PATH = BEER.files[0]
DEFAULT_ROW_COUNT = 200_000
ID_COLUMNS = ("Id", "ParentId", "AcceptedAnswerId", "OwnerUserId")

PostRow = dict[str, str]


def read_post_rows(dump_path: Path) -> list[PostRow]:
    """Return the attributes of each row of the Posts table in `dump_path`."""
    rows = []
    for file in iterate_files(dump_path):
        if xml_reader.read_root_tag(file) == "posts":
            rows += [dict(element.items()) for element in xml_reader.iterate_elements(file, "row")]
    return rows


def repeat_rows(rows: list[PostRow]) -> Iterator[PostRow]:
    """Yield copies of `rows` indefinitely, each copy with its own range of ids."""
    max_id = max(int(row.get(column, 0)) for row in rows for column in ID_COLUMNS)
    for id_offset in count(step=max_id):
        for row in rows:
            id_columns = [column for column in ID_COLUMNS if column in row]
            yield row | {column: str(int(row[column]) + id_offset) for column in id_columns}


def generate_tables(dump_path: Path, row_count: int, xml_path: Path, csv_path: Path) -> None:
    """Write the same `row_count` posts to `xml_path` and `csv_path`."""
    source_rows = read_post_rows(dump_path)
    column_names = sorted({column for row in source_rows for column in row})
    with (
        xml_path.open("wb") as xml_stream,
        csv_path.open("w", encoding="utf-8", newline="") as csv_stream,
    ):
        csv_writer = csv.DictWriter(csv_stream, column_names)
        csv_writer.writeheader()
        xml_stream.write(b"<posts>\n")
        for row in islice(repeat_rows(source_rows), row_count):
            line = etree.tostring(etree.Element("row", row), encoding="utf-8")
            xml_stream.write(line.replace(b"&#10;", b"&#xA;") + b"\n")  # as in real dumps
            csv_writer.writerow(row)
        xml_stream.write(b"</posts>")


def parse_with_lxml(xml_path: Path) -> None:
    """The baseline: read the attributes of every row, and discard them."""
    for _, element in etree.iterparse(xml_path, tag="row"):
        dict(element.items())
        element.getparent().remove(element)


def import_source(forum_directory: Path, source_path: Path) -> None:
    with Forum(forum_directory) as forum:
        forum.import_(source_path)


def export_forum(forum_directory: Path, output_path: Path) -> None:
    with Forum(forum_directory) as forum:
        forum.export(output_path)


def measure(row_count: int = DEFAULT_ROW_COUNT, dump_path: Path = DEFAULT_DUMP_PATH) -> None:
    """Run every job on `row_count` rows generated from `dump_path`, and print a line for each."""
    with tempfile.TemporaryDirectory() as directory:
        xml_path = Path(directory, "Posts.xml")
        csv_path = Path(directory, "Posts.csv")
        export_path = Path(directory, "threads.jsonl")
        forum_directory = Path(directory, "forum")
        empty_forum_directory = Path(directory, "empty")
        generate_tables(dump_path, row_count, xml_path, csv_path)
        print(f"{row_count:,} rows, {xml_path.stat().st_size / MEGABYTE:,.0f} MB of XML")
        jobs = {
            "import Posts.xml": (import_source, forum_directory, xml_path),
            "import it again": (import_source, forum_directory, xml_path),
            "export": (export_forum, forum_directory, export_path),
            "import Posts.csv": (import_source, empty_forum_directory, csv_path),
            "import threads": (import_source, empty_forum_directory, export_path),
        }
        baseline_seconds = [measure_seconds(parse_with_lxml, xml_path)]
        for label, job in jobs.items():
            seconds, peak_megabytes = run_in_subprocess(measure_seconds, *job)
            shutil.rmtree(empty_forum_directory, ignore_errors=True)
            baseline_seconds.append(measure_seconds(parse_with_lxml, xml_path))
            relative_speed = fmean(baseline_seconds[-2:]) / seconds
            print(
                f"{label:18} {seconds:6.1f} s {row_count / seconds:9,.0f} rows/s  "
                f"{relative_speed:.2f} of lxml's speed  {peak_megabytes:5.0f} MB",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=DEFAULT_ROW_COUNT)
    parser.add_argument("--dump", type=Path, default=DEFAULT_DUMP_PATH)
    arguments = parser.parse_args()
    measure(arguments.rows, arguments.dump)


if __name__ == "__main__":
    main()
