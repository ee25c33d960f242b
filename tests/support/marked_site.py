"""A fake Discourse site with a unique marker in every text, and its copies in each file format."""

import copy
import hashlib
import itertools
import json
import re
import time
from xml.sax.saxutils import quoteattr

from tests.support.fake_discourse import FakeDiscourse
from tests.support.fake_server import format_iso_timestamp
from threadwise.timestamps import DAY_SECONDS

USERNAMES = ["ann", "bob", "eve", "sam"]
CATEGORY_IDS = [1, 3, 4]
# The full-text index compresses prefixes, so a marker is recognized by its suffix.
MARKER_PATTERN = re.compile(r"zq[0-9a-f]{10}")
FILE_FORMATS = ["dump", "dump without authors", "thread file", "discourse file"]


def find_markers(value):
    return set(MARKER_PATTERN.findall(str(value)))


class MarkedSite(FakeDiscourse):
    """Starts with three topics of two answers each. Later changes are dated by the real clock."""

    def __init__(self):
        super().__init__()
        self.markers_by_post = {}  # every version of each post, by post id
        self._marker_indices = itertools.count()
        for index, category_id in enumerate(CATEGORY_IDS):
            self.create_category(category_id, f"category-{category_id}")
            created = time.time() - (10 - index) * DAY_SECONDS
            asker, *answerers = [
                USERNAMES[(index + offset) % len(USERNAMES)] for offset in range(3)
            ]
            topic_id = self.add_topic(asker, category_id, created)
            for offset, username in enumerate(answerers, 1):
                self.add_reply(topic_id, username, created + offset * 60)

    def create_text(self):
        digest = hashlib.sha256(str(next(self._marker_indices)).encode()).hexdigest()
        return f"The visa office closes at noon says {digest[-6:]}zq{digest[:10]}"

    def add_topic(self, username, category_id, created):
        title = self.create_text()
        topic_id = self.create_topic(
            title, username, self.create_text(), created, category_id=category_id
        )
        self.topics[topic_id]["url"] = f"{self.url}/t/{topic_id}"
        self._record_markers(self.topics[topic_id]["posts"][0], title)
        return topic_id

    def add_reply(self, topic_id, username, created):
        self._record_markers(self.create_post(topic_id, username, self.create_text(), created))

    def edit_post(self, post):
        post.update(
            cooked=f"<p>{self.create_text()}</p>", updated_at=format_iso_timestamp(time.time())
        )
        self._record_markers(post)

    def list_public_topics(self):
        return [
            topic
            for topic in self.topics.values()
            if topic["archetype"] == "regular"
            and not self.categories[topic["category_id"]]["read_restricted"]
        ]

    def list_public_replies(self):
        replies = (post for topic in self.list_public_topics() for post in topic["posts"][1:])
        return [post for post in replies if not post["hidden"]]

    def get_markers(self, posts):
        """Return the markers of every version of `posts`."""
        return set().union(*(self.markers_by_post[post["id"]] for post in posts))

    def get_public_markers(self):
        questions = [(topic["title"], topic["posts"][0]) for topic in self.list_public_topics()]
        return find_markers([questions, self.list_public_replies()])

    def capture_topics(self):
        """Return a copy of every topic, as an admin would save it."""
        return copy.deepcopy([self.export_topic(topic_id) for topic_id in self.topics])

    def _record_markers(self, post, title=""):
        markers = find_markers([title, post["cooked"]])
        self.markers_by_post.setdefault(post["id"], set()).update(markers)


def write_topics(directory, topics, file_format):
    """Write `topics`, from `capture_topics`, in one of `FILE_FORMATS`, and return the path."""
    if file_format == "discourse file":
        return _write_json_lines(directory / "topics.jsonl", topics)
    topics = [topic for topic in topics if topic["archetype"] == "regular"]
    if file_format == "thread file":
        return _write_json_lines(directory / "threads.jsonl", map(_build_thread_line, topics))
    rows = []
    for topic in topics:
        rows += _build_dump_rows(topic, has_authors=file_format == "dump")
    path = directory / "Posts.xml"
    path.write_text(f"<posts>\n{''.join(rows)}</posts>")
    return path


def _write_json_lines(path, documents):
    path.write_text("".join(json.dumps(document) + "\n" for document in documents))
    return path


def _list_visible_posts(topic):
    return [post for post in topic["post_stream"]["posts"] if not post["hidden"]]


def _build_thread_line(topic):
    posts = _list_visible_posts(topic)
    question, *answers = [
        {
            "id": str(post["id"]),
            "author": str(post["user_id"]),
            "created": post["created_at"],
            "body": post["cooked"].removeprefix("<p>").removesuffix("</p>"),
        }
        for post in posts
    ]
    return question | {
        "id": str(topic["id"]),
        "title": topic["title"],
        "url": topic["url"],
        "category": str(topic["category_id"]),
        "answers": answers,
        "members": [{"id": str(post["user_id"]), "name": post["username"]} for post in posts],
    }


def _build_dump_rows(topic, has_authors):
    rows = []
    for post in _list_visible_posts(topic):
        if post["post_number"] == 1:
            row = {"Id": topic["id"], "PostTypeId": 1, "Title": topic["title"]}
        else:
            row = {"Id": post["id"], "PostTypeId": 2, "ParentId": topic["id"]}
        row["CreationDate"] = post["created_at"]
        row["LastActivityDate"] = post.get("updated_at", post["created_at"])
        row["Body"] = post["cooked"]
        if has_authors:
            row["OwnerUserId"] = post["user_id"]
        attributes = " ".join(f"{name}={quoteattr(str(value))}" for name, value in row.items())
        rows.append(f"<row {attributes} />\n")
    return rows
