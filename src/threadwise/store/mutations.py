"""Adding, updating and removing a few posts at a time. Whole files go through `staging`."""

import time
from collections.abc import Collection, Iterable
from dataclasses import asdict, replace

from threadwise.records import Answer, Member, Thread, Vote
from threadwise.store import erasure, posts, redactions, removals
from threadwise.store.database import Store
from threadwise.store.removals import IncomingPosts, PostKey, Reason
from threadwise.store.rows import encode_json_array
from threadwise.store.schema import ANSWERS, MEMBERS, THREADS, Table

VOTE_UPSERT = f"""
    INSERT INTO votes (post, id, kind, created, thread)
    SELECT post, id, kind, created, {posts.VOTE_THREAD_EXPRESSION} AS answer_thread
    FROM (
        SELECT :post AS post, :id AS id, :kind AS kind, :created AS created, :thread AS thread
    ) new
    WHERE answer_thread NOT NULL
    ON CONFLICT DO UPDATE SET kind = excluded.kind, created = excluded.created"""
# A member row that only posts supplied, none of which remains. A row with a join date comes from a
# list of all users.
IS_ORPHANED_MEMBER = """
    joined IS NULL AND NOT is_manual AND NOT bot
    AND NOT EXISTS (SELECT 1 FROM main.threads WHERE author = members.id)
    AND NOT EXISTS (SELECT 1 FROM main.answers WHERE author = members.id)
    AND id NOT IN (SELECT author FROM main.stray_answers WHERE author NOT NULL)"""


def _build_upsert(table: Table) -> str:
    """Return an upsert that leaves an identical row alone, so that no change is recorded."""
    columns = ", ".join(table.columns)
    placeholders = ", ".join("?" * len(table.columns))
    new_values = ", ".join(f"excluded.{column}" for column in table.columns)
    return f"""
        INSERT INTO {table.name} ({columns}) VALUES ({placeholders})
        ON CONFLICT DO UPDATE SET ({columns}) = ({new_values})
        WHERE ({columns}) IS NOT ({new_values})"""


UPSERTS_BY_TABLE_NAME = {table.name: _build_upsert(table) for table in (THREADS, ANSWERS, MEMBERS)}


def save_records(store: Store, records: Iterable[Thread | Answer | Member | Vote]) -> None:
    """Add or update `records` atomically.

    Records of erased members are dropped, and so are votes whose post is not stored.
    """
    with store.begin_write() as connection:
        has_erasures = erasure.has_erasures(store)
        for record in records:
            if isinstance(record, Vote):
                connection.execute(VOTE_UPSERT, asdict(record))
            elif isinstance(record, Member):
                _write_member(store, record)
            else:
                new_posts = _flatten_post(record)
                if has_erasures:
                    new_posts = _filter_posts(store, new_posts, removals.ALWAYS_BLOCKED)
                _write_posts(store, new_posts)


def save_manual_member(store: Store, member: Member) -> None:
    """Save `member`, and protect their name and URL from sources that are not dated later."""
    with store.begin_write() as connection:
        _write_member(store, member)
        connection.execute("UPDATE members SET is_manual = 1 WHERE id = ?", [member.id])


def replace_thread(store: Store, thread: Thread) -> None:
    """Save the current state of `thread` on its live site, subject to the removal rule.

    Stored answers that `thread` lacks are removed, and stored labels are kept.
    """
    with store.begin_write() as connection:
        stored_thread = posts.get_threads(store, [thread.id]).get(thread.id, Thread())
        live_answer_ids = {answer.id for answer in thread.answers}
        for answer in stored_thread.answers:
            if answer.id not in live_answer_ids:
                remove_answer(store, thread.id, answer.id)

        live_posts = _flatten_post(_inherit_local_fields(thread, stored_thread))
        live_posts = _filter_posts(store, live_posts, removals.BLOCKED_IN_SYNC, has_global_ids=True)
        incoming = IncomingPosts.from_posts(live_posts, has_global_ids=True)
        removals.restore_posts(store, incoming, removals.BLOCKED_IN_SYNC)
        redactions.delete_status_edits(store, thread.id)
        protected_values = redactions.find_protected_values(store, incoming)
        _write_posts(
            store,
            [redactions.apply_protected_values(post, protected_values) for post in live_posts],
        )

        # A sync reads public categories only.
        connection.execute("DELETE FROM private_categories WHERE id = ?", [thread.category])
        connection.execute("UPDATE threads SET seen = ? WHERE id = ?", [time.time(), thread.id])
        connection.execute("UPDATE answers SET seen = ? WHERE thread = ?", [time.time(), thread.id])


def remove_thread(store: Store, thread_id: str, reason: Reason = Reason.WITHDRAWN) -> bool:
    """Remove a thread with its answers and votes, add a tombstone, and return if it existed."""
    with store.begin_write() as connection:
        removals.add_tombstone(store, (thread_id, ""), reason)
        # A site may delete a thread after moving its answers elsewhere, so the answers get their
        # own tombstones, which follow a move, only in a manual deletion.
        if reason is Reason.DELETED:
            query = "SELECT id FROM answers WHERE thread = ?"
            for (answer_id,) in connection.execute(query, [thread_id]).fetchall():
                removals.add_tombstone(store, (thread_id, answer_id), reason)
        return delete_post(store, (thread_id, ""))


def remove_answer(
    store: Store, thread_id: str, answer_id: str, reason: Reason = Reason.WITHDRAWN
) -> bool:
    """Remove an answer with its votes, add a tombstone, and return whether it existed."""
    with store.begin_write():
        removals.add_tombstone(store, (thread_id, answer_id), reason)
        return delete_post(store, (thread_id, answer_id))


def delete_post(store: Store, key: PostKey) -> bool:
    """Delete an answer or a whole thread that has a tombstone, and return whether it existed."""
    connection = store.connection
    thread_id, answer_id = key
    if answer_id:
        cursor = connection.execute("DELETE FROM main.answers WHERE thread = ? AND id = ?", key)
    else:
        for table_name in ("answers", "stray_answers"):
            connection.execute(f"DELETE FROM main.{table_name} WHERE thread = ?", [thread_id])
        cursor = connection.execute("DELETE FROM main.threads WHERE id = ?", [thread_id])
    return cursor.rowcount > 0


def delete_orphaned_members(store: Store, member_ids: Collection[str | None]) -> None:
    """Delete those of `member_ids` whose name was known only from posts that are now removed."""
    store.connection.execute(
        f"""DELETE FROM main.members
            WHERE id IN (SELECT value FROM json_each(?)) AND {IS_ORPHANED_MEMBER}""",
        [encode_json_array(member_ids)],
    )


def _flatten_post(post: Thread | Answer) -> list[Thread | Answer]:
    """Return an answer alone, or a question followed by its answers."""
    if isinstance(post, Answer):
        return [post]
    answers = [replace(answer, thread=post.id) for answer in post.answers]
    return [replace(post, closed=bool(post.closed)), *answers]


def _inherit_local_fields(live_thread: Thread, stored_thread: Thread) -> Thread:
    """Return `live_thread` with the labels and acceptance times that only the store has."""
    stored_answers = {answer.id: answer for answer in stored_thread.answers}
    answers = []
    for answer in live_thread.answers:
        stored_answer = stored_answers.get(answer.id, Answer())
        accepted_at = answer.accepted_at
        if answer.accepted and not accepted_at:
            accepted_at = stored_answer.accepted_at
        label = answer.label or stored_answer.label
        answers.append(replace(answer, label=label, accepted_at=accepted_at))
    return replace(live_thread, answers=answers, label=live_thread.label or stored_thread.label)


def _filter_posts(
    store: Store,
    new_posts: list[Thread | Answer],
    reasons: frozenset[Reason],
    *,
    has_global_ids: bool = False,
) -> list[Thread | Answer]:
    """Drop the `new_posts` that `reasons` block. An erased question becomes a placeholder."""
    incoming = IncomingPosts.from_posts(new_posts, has_global_ids=has_global_ids)
    blocked_posts = removals.find_blocked_posts(store, incoming, reasons)
    allowed_posts: list[Thread | Answer] = []
    for post in new_posts:
        key = removals.get_post_key(post)
        if key not in blocked_posts:
            allowed_posts.append(post)
        elif blocked_posts[key] is Reason.ERASED:
            erasure.erase_posts(store, [(*key, post.created)])
            if isinstance(post, Thread):
                allowed_posts.append(erasure.make_placeholder(post))
    return allowed_posts


def _write_member(store: Store, member: Member) -> None:
    if not erasure.is_member_erased(store, member.id):
        row = MEMBERS.build_row(replace(member, as_of=time.time()))
        store.connection.execute(UPSERTS_BY_TABLE_NAME[MEMBERS.name], row)


def _write_posts(store: Store, new_posts: Iterable[Thread | Answer]) -> None:
    for post in new_posts:
        table = THREADS if isinstance(post, Thread) else ANSWERS
        store.connection.execute(UPSERTS_BY_TABLE_NAME[table.name], table.build_row(post))
