"""Builders of small Stack Exchange dumps and thread files, and helpers that import them."""

import csv
import io
import json
import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from xml.sax.saxutils import quoteattr

from threadwise import Forum

BEER_SITE = "beer.stackexchange.com"
START_TIME = datetime(2020, 1, 1, 10)


def format_day(day_offset):
    """Return the time `day_offset` days after `START_TIME`, in the format of a dump."""
    return (START_TIME + timedelta(days=day_offset)).isoformat(timespec="milliseconds")


def build_question_row(post_id, **overrides):
    """Return a Posts row for a question that was created on day `post_id`."""
    return {
        "Id": post_id,
        "PostTypeId": 1,
        "CreationDate": format_day(post_id),
        "OwnerUserId": 7,
        "Title": f"Question {post_id}",
        "Body": f"<p>Body {post_id}</p>",
        **overrides,
    }


def build_answer_row(post_id, parent_id, **overrides):
    """Return a Posts row for an answer that was created on day `post_id`."""
    return {
        "Id": post_id,
        "PostTypeId": 2,
        "ParentId": parent_id,
        "CreationDate": format_day(post_id),
        "OwnerUserId": 8,
        "Score": 0,
        "Body": f"<p>Answer {post_id}</p>",
        **overrides,
    }


def build_user_row(user_id, name, **overrides):
    """Return a Users row."""
    return {
        "Id": user_id,
        "DisplayName": name,
        "CreationDate": format_day(-9),
        "LastAccessDate": format_day(400),
        **overrides,
    }


def build_vote_row(vote_id, post_id, vote_type=2, **overrides):
    """Return a Votes row, dated the day after its post. Types 1 to 3 are accept, up and down."""
    date, _ = format_day(post_id + 1).split("T")
    return {
        "Id": vote_id,
        "PostId": post_id,
        "VoteTypeId": vote_type,
        "CreationDate": date,
        **overrides,
    }


POST_ROWS = [
    build_question_row(
        1,
        Title="Café stout?",
        Tags="<stout><c#>",
        AcceptedAnswerId=3,
        Body='<p>A, "b"</p>\n<p>c</p>',
    ),
    build_answer_row(2, 1, Score=-1),
    build_answer_row(3, 1, Score=1200, OwnerUserId=9),
    build_question_row(14, OwnerUserId=-1, ClosedDate=format_day(20)),
    build_answer_row(15, 14, OwnerUserId=None),
]
USER_ROWS = [
    build_user_row(-1, "Community"),
    build_user_row(7, "Zoë"),
    build_user_row(8, "Ben"),
    build_user_row(9, "Cy"),
]
VOTE_ROWS = [
    build_vote_row(1, 2, vote_type=3),
    build_vote_row(2, 3),
    build_vote_row(3, 3, vote_type=1),
    build_vote_row(4, 1),
]


def format_xml(rows, root_tag="posts"):
    """Return `rows` as the XML of a dump's table. Attributes that are None are omitted."""

    def format_row(row):
        attributes = [
            f"{name}={quoteattr(str(value))}" for name, value in row.items() if value is not None
        ]
        return f"  <row {' '.join(attributes)} />\n"

    content = "".join(map(format_row, rows))
    return f'<?xml version="1.0" encoding="utf-8"?>\n<{root_tag}>\n{content}</{root_tag}>'


def format_csv(rows, **dialect):
    """Return `rows` as CSV with a header. `dialect` has the options of `csv.writer`."""
    stream = io.StringIO()
    column_names = list(dict.fromkeys(name for row in rows for name in row))
    dialect.setdefault("lineterminator", "\n")
    writer = csv.DictWriter(stream, column_names, **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return stream.getvalue()


def format_json_lines(*items):
    """Return `items` as JSON Lines."""
    return "".join(json.dumps(item) + "\n" for item in items)


def build_thread_item(thread_id="1", **overrides):
    """Return a thread as an object of the thread format."""
    title = f"Question {thread_id}"
    return {"id": thread_id, "title": title, "created": "2020-01-01T10:00:00Z", **overrides}


def build_answer_item(answer_id, **overrides):
    """Return an answer as an object of the thread format."""
    return {"id": answer_id, "author": "8", "created": "2020-01-02T10:00:00Z", **overrides}


def write_file(path, content):
    """Write text or bytes to `path`, creating its directory, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_dump(directory, posts=POST_ROWS, users=USER_ROWS, votes=VOTE_ROWS):
    """Write the non-empty tables to `directory` as XML files, and return `directory`."""
    for table_name, rows in (("Posts", posts), ("Users", users), ("Votes", votes)):
        if rows:
            write_file(directory / f"{table_name}.xml", format_xml(rows, table_name.lower()))
    return directory


def export_threads(forum):
    """Return the exported threads without the `threadwise` keys, which depend on import order."""
    exported_text = json.dumps([line for line in forum.exports.iterate_lines() if "id" in line])
    return json.loads(
        exported_text,
        object_hook=lambda item: {key: item[key] for key in item if key != "threadwise"},
    )


def import_and_export(*imports):
    """Run `imports` in order on a new forum, and return its exported threads.

    Each import is a path, the content of a file, or a list of those.
    """
    with tempfile.TemporaryDirectory() as directory, Forum(Path(directory, "forum")) as forum:
        for sources in imports:
            forum.import_(*_write_sources(sources, Path(directory)))
        return export_threads(forum)


def _write_sources(sources, directory):
    """Return a path for each of `sources`. Content is written to a file in `directory`."""
    if not isinstance(sources, list):
        sources = [sources]
    return [
        source if isinstance(source, Path) else write_file(directory / f"file{index}", source)
        for index, source in enumerate(sources)
    ]
