"""Helpers that inspect a synced forum, and drive syncing and acting in tests."""

import hmac
import json
import tempfile
import time
from typing import NamedTuple

from threadwise import Forum
from threadwise.routing.results import Expert, Reason
from threadwise.store import posts

WEBHOOK_SECRET = "It's a Secret to Everybody"  # The secret of GitHub's published example.
SIGNATURE_HEADERS = {"discourse": "X-Discourse-Event-Signature", "github": "X-Hub-Signature-256"}


class MemberRow(NamedTuple):
    id: str
    name: str
    url: str
    bot: bool


class ForumContents(NamedTuple):
    threads: dict  # By id.
    members: list  # In order of id.


def read_contents(forum):
    store = forum.directory.store
    threads = {thread.id: thread for thread in posts.iterate_threads(store)}
    rows = store.connection.execute("SELECT id, name, url, bot FROM members ORDER BY id")
    return ForumContents(threads, [MemberRow(*row) for row in rows])


def sync_new_forum(url, **options):
    """Return the contents of an empty forum after one sync with `url`."""
    with tempfile.TemporaryDirectory() as directory, Forum(directory) as forum:
        forum.sync.sync_site(url, **options)
        return read_contents(forum)


def list_answer_bodies(forum, thread_id):
    return [answer.body for answer in forum.posts.get_thread(str(thread_id)).answers]


def list_accepted_flags(forum, thread_id):
    return [answer.accepted for answer in forum.posts.get_thread(str(thread_id)).answers]


def list_thread_ids(forum):
    """List the stored threads' ids as sorted integers."""
    return sorted(map(int, read_contents(forum).threads))


def list_member_names(forum):
    return [member.name for member in read_contents(forum).members]


def list_bot_names(forum):
    return [member.name for member in read_contents(forum).members if member.bot]


def read_directory_bytes(forum):
    """Concatenate every file of the forum directory, to search it for removed text."""
    return b"".join(path.read_bytes() for path in forum.path.rglob("*") if path.is_file())


def run_round(forum, **options):
    """Run one round of acting, and return each action's outcome and recipient names."""
    actions = forum.notifications.dispatch_due_requests(**options)
    return [(action.outcome, list(action.members)) for action in actions]


def list_doctor_failures(forum, *arguments, **options):
    results = forum.notifications.run_diagnostics(*arguments, **options)
    return [result.text for result in results if result.ok is False]


def build_expert(member_id, name, answered_title=None):
    reasons = [Reason(kind="answer", text="", title=answered_title)] if answered_title else []
    return Expert(
        user=member_id,
        name=name,
        url=None,
        probability=0.5,
        answers=1,
        last_active=None,
        reasons=reasons,
    )


def sign_event(service, event, secret=WEBHOOK_SECRET):
    """Return the headers and body of a webhook delivery. `event` is a payload or raw bytes."""
    body = event if isinstance(event, bytes) else json.dumps(event).encode()
    signature = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
    return {SIGNATURE_HEADERS[service]: signature}, body


def interrupt_after(thread_count):
    """Return a progress callback that raises `KeyboardInterrupt` after `thread_count` threads."""

    def report_progress(stage, completed_count, total_count):
        if completed_count == thread_count:
            raise KeyboardInterrupt

    return report_progress


def advance_clock(monkeypatch, seconds):
    """Move `time.time` forward by `seconds`, and let it keep running."""
    get_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_time() + seconds)
