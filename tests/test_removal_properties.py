"""Removed text stays out of the forum directory, exports and backups, whatever happens next.

A state machine changes a fake Discourse site, keeps stale copies of it, and feeds the site and the
copies to a forum through every source. Each text holds a unique marker. After every step, the
directory's bytes must hold no removed marker, and no cached embedding of a text with one.
"""

import hmac
import json
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from tests.support.fake_discourse import API_KEY
from tests.support.fake_server import format_iso_timestamp
from tests.support.marked_site import (
    CATEGORY_IDS,
    FILE_FORMATS,
    USERNAMES,
    MarkedSite,
    find_markers,
    write_topics,
)
from threadwise import Answer, Forum, Thread, ThreadwiseError
from threadwise.text.encoder import Encoder
from threadwise.timestamps import parse_timestamp

WEBHOOK_SECRET = "webhook secret"
UNLIMITED_REQUESTS_PER_MINUTE = 1e9

# An index is taken modulo the length of a list that only exists at run time.
indices = st.integers(0, 11)
file_formats = st.sampled_from(FILE_FORMATS)
notifications = st.sampled_from([None, "webhook", "saved topic"])
usernames = st.sampled_from(USERNAMES)


def select_item(items, index):
    return items[index % len(items)] if items else None


class RemovalMachine(RuleBasedStateMachine):
    def __init__(self, embeddings_by_marker):
        super().__init__()
        self.resources = ExitStack()
        self.root = Path(self.resources.enter_context(tempfile.TemporaryDirectory()))
        self.site = self.resources.enter_context(MarkedSite())
        self.forum = self.resources.enter_context(Forum(self.create_directory() / "forum"))
        self.embeddings_by_marker = embeddings_by_marker
        self.site_copies = [self.site.capture_topics()]
        self.export_paths = []
        self.removed_markers = set()
        # Posts that were edited or deleted in the forum, and so need not equal the site's.
        self.overridden_post_ids = set()
        self.overridden_topic_ids = set()
        self.forgotten_usernames = set()
        self.opted_out_ids = set()

    def teardown(self):
        """End each passing run by importing stale copies, so that no removal goes untested."""
        with self.resources:
            if self.removed_markers and sys.exception() is None:
                self.import_in_every_format(len(self.site_copies) // 2)
                self.export_forum(switches_forum=True)
                self.import_in_every_format(0)

    def import_in_every_format(self, copy_index):
        for file_format in FILE_FORMATS:
            self.import_site_copy(copy_index, file_format)
            self.check_forum_directory()

    def create_directory(self):
        return Path(tempfile.mkdtemp(dir=self.root))

    def list_threads(self):
        return [line for line in self.forum.exports.iterate_lines() if "id" in line]

    def list_answers(self):
        return [
            (thread, answer)
            for thread in self.list_threads()
            for answer in thread.get("answers", [])
        ]

    def get_stale_markers(self, topic_id=None):
        """Return the stored markers, of one topic or of all, that the site no longer shows."""
        threads = [
            thread for thread in self.list_threads() if topic_id in (None, int(thread["id"]))
        ]
        site_markers = set().union(*self.site.markers_by_post.values())
        stale_markers = (find_markers(threads) & site_markers) - self.site.get_public_markers()
        for topic in self.site.list_public_topics():
            for post in topic["posts"]:
                if post["id"] in self.overridden_post_ids and not post["hidden"]:
                    stale_markers -= self.site.markers_by_post[post["id"]]
        return stale_markers

    def find_member_id(self, username):
        """Return the id of `username` if they have a post in the forum."""
        member_id = str(self.site.users[username]["id"])
        posts = [*self.list_threads(), *(answer for _, answer in self.list_answers())]
        return member_id if any(post.get("author") == member_id for post in posts) else None

    def assert_no_removed_text(self, paths):
        for path in paths:
            if not path.is_file():
                continue
            content = path.read_bytes()
            for marker in sorted(self.removed_markers):
                assert marker.encode() not in content, f"{path.name} holds {marker}"
                for embedding in self.embeddings_by_marker[marker]:
                    assert embedding not in content, f"{path.name} holds an embedding of {marker}"

    @initialize(source=st.sampled_from(["sync", "dump", "thread file", "discourse file"]))
    def load_forum(self, source):
        if source == "sync":
            self.sync_site(is_quick=False)
        else:
            self.import_site_copy(0, source)
        self.route_and_review()

    # Changes on the site. The forum learns of them from a notification now, or from a later rule.

    @rule(index=indices, username=usernames, is_new_topic=st.booleans())
    def post_on_site(self, index, username, is_new_topic):
        if not (topic := select_item(self.site.list_public_topics(), index)):
            return
        if is_new_topic:
            self.site.add_topic(username, topic["category_id"], time.time())
        else:
            self.site.add_reply(topic["id"], username, time.time())
        self.site_copies.append(self.site.capture_topics())

    @rule(
        index=indices,
        change=st.sampled_from(["edit", "hide", "delete", "move"]),
        notification=notifications,
    )
    def change_reply_on_site(self, index, change, notification):
        if not (post := select_item(self.site.list_public_replies(), index)):
            return
        topic_id = post["topic_id"]
        if change == "edit":
            self.site.edit_post(post)
        elif change == "hide":
            post.update(hidden=True, updated_at=format_iso_timestamp(time.time()))
        elif change == "delete":
            self.site.topics[topic_id]["posts"].remove(post)
        else:
            self.site.move_post(post, select_item(self.site.list_public_topics(), index + 1)["id"])
            post["updated_at"] = format_iso_timestamp(time.time())
        self.finish_site_change(
            topic_id, notification, [post] if change in ("edit", "hide") else []
        )

    @rule(
        index=indices,
        change=st.sampled_from(["edit", "delete", "convert"]),
        notification=notifications,
    )
    def change_topic_on_site(self, index, change, notification):
        if not (topic := select_item(self.site.list_public_topics(), index)):
            return
        if change == "edit":
            self.site.edit_post(topic["posts"][0])
        elif change == "delete":
            self.site.delete_topic(topic["id"])
        else:
            topic["archetype"] = "private_message"
        changed_posts = {"edit": topic["posts"][:1], "delete": [], "convert": topic["posts"]}[
            change
        ]
        self.finish_site_change(topic["id"], notification, changed_posts)

    def finish_site_change(self, topic_id, notification, changed_posts):
        """`changed_posts` are those whose change a saved topic shows, which excludes deletions."""
        self.site_copies.append(self.site.capture_topics())
        stale_markers = self.get_stale_markers(topic_id)
        if notification == "webhook" and self.forum.sync.get_connection():
            self.send_webhook(topic_id)
            self.removed_markers |= stale_markers
        elif notification == "saved topic" and changed_posts:
            self.import_topics([self.site.export_topic(topic_id)], "discourse file")
            self.removed_markers |= stale_markers & self.site.get_markers(changed_posts)

    def import_topics(self, topics, file_format):
        path = write_topics(self.create_directory(), topics, file_format)
        self.forum.import_(path, site=self.site.url)

    def send_webhook(self, topic_id):
        body = json.dumps({"post": {"topic_id": topic_id}}).encode()
        signature = hmac.digest(WEBHOOK_SECRET.encode(), body, "sha256").hex()
        self.forum.sync.receive_event(
            "discourse", {"X-Discourse-Event-Signature": f"sha256={signature}"}, body
        )
        self.forum.sync.process_events()

    @rule(category_id=st.sampled_from(CATEGORY_IDS[1:]), imports_site_file=st.booleans())
    def restrict_category(self, category_id, imports_site_file):
        self.site.categories[category_id]["read_restricted"] = True
        if not imports_site_file:
            return
        threads = [
            thread for thread in self.list_threads() if thread.get("category") == str(category_id)
        ]
        path = self.create_directory() / "categories.json"
        path.write_text(json.dumps({"categories": list(self.site.categories.values())}))
        self.forum.import_(path)
        # A reply that has since moved to a public topic may return from there.
        self.removed_markers |= find_markers(threads) - self.site.get_markers(
            self.site.list_public_replies()
        )

    # Sources.

    @rule(is_quick=st.booleans())
    def sync_site(self, is_quick):
        stale_markers = self.get_stale_markers() if self.forum.directory.exists else set()
        self.forum.sync.sync_site(
            self.site.url, quick=is_quick, per_minute=UNLIMITED_REQUESTS_PER_MINUTE
        )
        if not is_quick:
            self.removed_markers |= stale_markers
            self.assert_public_posts_are_stored()

    def assert_public_posts_are_stored(self):
        """Check that removals took nothing else, since an empty forum would leak nothing."""
        expected_markers = set()
        for topic in self.site.list_public_topics():
            for post in topic["posts"]:
                is_overridden = post["id"] in self.overridden_post_ids
                is_overridden |= topic["id"] in self.overridden_topic_ids
                if not (
                    is_overridden or post["hidden"] or post["username"] in self.forgotten_usernames
                ):
                    expected_markers |= find_markers(post["cooked"])
        assert expected_markers - find_markers(self.list_threads()) == set()

    @rule(index=indices, file_format=file_formats)
    def import_site_copy(self, index, file_format):
        topics = select_item(self.site_copies, index)
        if any(topic["archetype"] == "regular" for topic in topics):
            self.import_topics(topics, file_format)

    @rule(index=indices)
    def import_earlier_export(self, index):
        if path := select_item(self.export_paths, index):
            self.forum.import_(path)

    # Edits in the forum, through the methods behind the HTTP API.

    @rule(index=indices, change=st.sampled_from(["title", "body", "delete"]))
    def change_thread(self, index, change):
        threads = [thread for thread in self.list_threads() if find_markers(thread["title"])]
        if not (thread := select_item(threads, index)):
            return
        if change == "delete":
            self.forum.posts.remove_thread(thread["id"])
            self.removed_markers |= find_markers(thread)
            self.overridden_topic_ids.add(int(thread["id"]))
            self.overridden_post_ids |= {int(answer["id"]) for answer in thread.get("answers", [])}
        else:
            self.forum.posts.edit_thread(thread["id"], **{change: self.site.create_text()})
            self.removed_markers |= find_markers(thread[change])
            if topic := self.site.topics.get(int(thread["id"])):
                self.overridden_post_ids.add(topic["posts"][0]["id"])

    @rule(index=indices, is_deletion=st.booleans())
    def change_answer(self, index, is_deletion):
        if not (answers := self.list_answers()):
            return
        thread, answer = select_item(answers, index)
        if is_deletion:
            self.forum.posts.remove_answer(thread["id"], answer["id"])
        else:
            self.forum.posts.edit_answer(thread["id"], answer["id"], body=self.site.create_text())
        self.removed_markers |= find_markers(answer)
        self.overridden_post_ids.add(int(answer["id"]))

    @rule(index=indices)
    def add_removed_posts_again(self, index):
        """An integration replays the site's first state through the API, which may refuse it."""
        topic = select_item(self.site_copies[0], index)
        question, *replies = topic["post_stream"]["posts"]
        thread_id = str(topic["id"])
        with suppress(ThreadwiseError):
            self.forum.posts.add_thread(
                Thread(title=topic["title"], **build_post_fields(question) | {"id": thread_id})
            )
        for reply in replies:
            with suppress(ThreadwiseError):
                self.forum.posts.add_answer(thread_id, Answer(**build_post_fields(reply)))

    @rule(username=usernames)
    def forget_member(self, username):
        if not (member_id := self.find_member_id(username)):
            return
        posts = [
            (thread["title"], thread.get("body"), thread.get("author"))
            for thread in self.list_threads()
        ]
        posts += [(answer["body"], answer.get("author")) for _, answer in self.list_answers()]
        self.forum.erasure.erase_member(member_id)
        self.forgotten_usernames.add(username)
        self.opted_out_ids.discard(member_id)
        self.removed_markers |= find_markers([post for post in posts if post[-1] == member_id])

    @rule(username=usernames)
    def opt_out(self, username):
        if member_id := self.find_member_id(username):
            self.forum.members.update_preferences(member_id, opted_out=True)
            self.opted_out_ids.add(member_id)

    # Readers, which fill the indexes and caches, and copies.

    @rule()
    def route_and_review(self):
        if not self.list_answers():
            return
        suggestions = self.forum.route("When does the visa office close?")
        assert self.opted_out_ids.isdisjoint(expert.user for expert in suggestions.experts)
        verdicts = self.forum.review()
        assert self.removed_markers.isdisjoint(find_markers([suggestions, verdicts]))

    @rule(switches_forum=st.booleans())
    def export_forum(self, switches_forum):
        path = self.create_directory() / "export.jsonl"
        self.forum.export(path)
        self.assert_no_removed_text([path])
        self.export_paths.append(path)
        if switches_forum:
            expected_markers = find_markers(self.list_threads())
            self.forum = self.resources.enter_context(Forum(path.with_name("forum")))
            self.forum.import_(path)
            assert find_markers(self.list_threads()) == expected_markers

    @rule(switches_forum=st.booleans())
    def create_backup(self, switches_forum):
        path = self.forum.backups.create_backup(self.create_directory())
        self.assert_no_removed_text(path.rglob("*"))
        if switches_forum:
            self.forum = self.resources.enter_context(Forum(path))

    @invariant()
    def check_forum_directory(self):
        self.assert_no_removed_text(self.forum.path.rglob("*"))


def build_post_fields(post):
    return {
        "id": str(post["id"]),
        "author": str(post["user_id"]),
        "created": parse_timestamp(post["created_at"]),
        "body": post["cooked"].removeprefix("<p>").removesuffix("</p>"),
    }


@pytest.fixture
def embeddings_by_marker(monkeypatch):
    """Load the encoder once, memoize it, and record the cached form of each marker's embeddings."""
    embeddings = defaultdict(set)
    encode = Encoder.encode

    @cache
    def encode_text(encoder, text):
        [embedding] = encode(encoder, [text])
        for marker in find_markers(text):
            embeddings[marker].add(embedding.astype(np.float16).tobytes())
        return embedding

    def encode_texts(encoder, texts):
        return (
            np.array([encode_text(encoder, text) for text in texts])
            if texts
            else encode(encoder, [])
        )

    monkeypatch.setattr(Encoder, "load", cache(Encoder.load))
    monkeypatch.setattr(Encoder, "encode", encode_texts)
    return embeddings


@pytest.mark.slow
def test_removed_text_never_returns(embeddings_by_marker, monkeypatch):
    monkeypatch.setenv("DISCOURSE_API_KEY", API_KEY)
    monkeypatch.setenv("DISCOURSE_API_USERNAME", "helper")
    monkeypatch.setenv("DISCOURSE_WEBHOOK_SECRET", WEBHOOK_SECRET)
    run_state_machine_as_test(
        lambda: RemovalMachine(embeddings_by_marker),
        settings=settings(
            max_examples=25, stateful_step_count=25, suppress_health_check=list(HealthCheck)
        ),
    )
    assert any(embeddings_by_marker.values())
