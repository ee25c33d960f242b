"""The reader of saved Discourse topics, and of the site files that list the public categories.

Topics are either the lines of a JSON Lines file, or one JSON file each.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from threadwise.errors import InputError
from threadwise.records import Record, SourceMetadata, Withdrawal
from threadwise.sources import discourse, jsonlines
from threadwise.sources.discourse_categories import NON_PUBLIC, is_site_document
from threadwise.sources.field_parsers import JsonObject, parse_date, parse_identifier, parse_integer
from threadwise.sources.file import PREFIX_BYTES, File

SITE_FILE_NAME = "site.json"
PAGINATION_NOTE = (
    "Some topics were saved a page at a time. Posts on pages that were not saved are missing."
)
# The URLs of uploaded avatars are the only part of a topic that identifies its site.
AVATAR_URL_PATTERN = re.compile(
    rb'"avatar_template":\s*"(?:(?P<base_path>/[\w-]+)|https?:[^"]*?)?'
    rb"/user_avatar/(?P<host>[\w.-]+)/"
)
MAX_SEARCHED_TOPIC_COUNT = 100  # for an avatar URL

# Fields that Discourse leaves null or false for anonymous users
LOGGED_IN_TOPIC_KEYS = ("draft_sequence", "last_read_post_number")
LOGGED_IN_POST_KEYS = ("yours", "can_edit", "can_delete")


def recognises(file: File) -> bool:
    """Return whether the first JSON object of `file` is a topic or a site document."""
    document = jsonlines.read_first_object(file) or {}
    return "post_stream" in document or is_site_document(document)


def read(file: File) -> Iterator[Record]:
    """Yield the records of the public topics and posts, and a withdrawal for each of the others."""
    site_url = _detect_site_url(file)
    file.metadata.site = site_url.split("/")[2] if site_url else None
    file.metadata.is_snapshot = True
    _read_adjacent_site_file(file)
    for line_number, document in jsonlines.iterate_objects(file):
        if is_site_document(document):
            _add_site_document(file, document, line_number)
            continue
        try:
            yield from _read_topic_page(file, document, site_url)
        except (KeyError, TypeError, AttributeError, InputError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise file.make_error(
                f"this is not a valid Discourse topic: {cause}", line_number
            ) from None


def _read_topic_page(file: File, topic: JsonObject, site_url: str | None) -> Iterator[Record]:
    """Yield the records of one page of `topic` if it may be public, and otherwise withdraw it."""
    # Without `archetype`, the response could belong to a private message.
    if "post_stream" not in topic or "archetype" not in topic:
        file.count_skipped("replies that are not a topic's page")
        return
    topic_id = discourse.get_id(topic)
    posts = topic["post_stream"]["posts"]
    for post in posts:
        file.update_latest_timestamp(parse_date(post.get("updated_at") or post["created_at"]))
    if reason := discourse.get_topic_exclusion_reason(topic):
        file.count_skipped(reason)
        is_private = reason != discourse.INACCESSIBLE_TOPIC_REASON
        yield from _withdraw_topic(topic_id, posts, is_private=is_private)
        return
    category_id = parse_identifier(topic.get("category_id"))
    file.category_visibility.add_topic(topic_id, category_id)
    visibility = file.category_visibility.get_visibility(category_id)
    if visibility in NON_PUBLIC:  # counted once the import's last file has been read
        yield from _withdraw_topic(topic_id, posts, is_private=visibility == "restricted")
        return
    if not file.assume_public and _was_fetched_logged_in(topic):
        file.category_visibility.require_site_file(category_id, file.metadata.name)
    yield from _read_posts(file, topic, site_url)


def _read_posts(file: File, topic: JsonObject, site_url: str | None) -> Iterator[Record]:
    """Yield the public posts on one page of `topic` with their authors, and withdraw the others."""
    topic_id = discourse.get_id(topic)
    posts = topic["post_stream"]["posts"]
    if discourse.find_first_post(posts):
        snapshot = discourse.parse_topic(topic, posts, site_url)
        file.skipped_counts += snapshot.excluded_counts
        yield from snapshot.members
        yield snapshot.thread or Withdrawal(thread=topic_id)
    else:  # a later page
        yield from discourse.parse_members(posts, site_url)
        yield from discourse.parse_answers(topic, posts, site_url)
    for post in posts:
        if discourse.get_post_exclusion_reason(post):
            yield Withdrawal(thread=topic_id, answer=discourse.get_id(post))
    total_post_count = len(topic["post_stream"].get("stream", []))
    if len(posts) < total_post_count and PAGINATION_NOTE not in file.notes:
        file.notes.append(PAGINATION_NOTE)


def _withdraw_topic(
    topic_id: str, posts: list[JsonObject], *, is_private: bool
) -> Iterator[Withdrawal]:
    """Withdraw a topic and each of its posts, which may be stored under an earlier topic."""
    yield Withdrawal(thread=topic_id, private=is_private)
    for post in posts:
        yield Withdrawal(
            thread=topic_id,
            answer=discourse.get_id(post),
            created=parse_date(post["created_at"]),
            private=is_private,
        )


def _was_fetched_logged_in(topic: JsonObject) -> bool:
    """Return whether `topic` has a field that Discourse sets only for logged-in users."""
    if any(parse_integer(topic.get(key)) is not None for key in LOGGED_IN_TOPIC_KEYS):
        return True
    details = topic.get("details") or {}
    if any(value for key, value in details.items() if key.startswith("can_")):
        return True
    posts = topic["post_stream"]["posts"]
    return any(post.get(key) for post in posts for key in LOGGED_IN_POST_KEYS)


def _add_site_document(file: File, document: JsonObject, line_number: int | None = None) -> None:
    try:
        file.category_visibility.add_site_document(document, file.metadata.name)
    except KeyError as error:
        cause = f"a category in this site file lacks {error}"
        raise file.make_error(cause, line_number) from None
    except InputError as error:
        cause = f"this site file has an invalid category: {error}"
        raise file.make_error(cause, line_number) from None


def _read_adjacent_site_file(file: File) -> None:
    """Read the site.json in the directory of `file`, even if the import does not name it."""
    visibility = file.category_visibility
    path = file.path.with_name(SITE_FILE_NAME)
    if path.parent in visibility.checked_directories or not path.is_file():
        return
    visibility.checked_directories.add(path.parent)
    site_file = File(path, SourceMetadata(name=str(path)), category_visibility=visibility)
    document = jsonlines.read_first_object(site_file) or {}
    if not is_site_document(document):
        raise site_file.make_error(
            "this file does not list categories as Discourse's /site.json does"
        )
    _add_site_document(site_file, document)


def _detect_site_url(file: File) -> str | None:
    """Return the site's URL from `file`, its default site or its siblings, in that order."""
    topics = jsonlines.iterate_objects(file, report_progress=False)
    if site_url := _find_site_url(json.dumps(topic).encode() for _, topic in topics):
        return site_url
    if file.default_site:
        return f"https://{file.default_site}"
    return _find_site_url(_read_sibling_prefixes(file.path))


def _find_site_url(json_documents: Iterable[bytes]) -> str | None:
    for document in islice(json_documents, MAX_SEARCHED_TOPIC_COUNT):
        if match := AVATAR_URL_PATTERN.search(document):
            location = match["host"] + (match["base_path"] or b"")
            return f"https://{location.decode()}"
    return None


def _read_sibling_prefixes(path: Path) -> Iterator[bytes]:
    """If `path` is a .json file, yield the first bytes of each .json file in its directory."""
    if path.suffix != ".json":
        return
    with os.scandir(path.parent) as entries:
        for entry in entries:
            if entry.name.endswith(".json") and entry.is_file():
                with Path(entry).open("rb") as stream:
                    yield stream.read(PREFIX_BYTES)
