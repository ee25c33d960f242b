"""Erasing members, and the salted hashes ("marks") that identify them and their posts later.

Posts have their own marks, because a newer dump may contain them without their author.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from threadwise.records import Thread
from threadwise.store.database import Store
from threadwise.timestamps import DAY_SECONDS

ERASED_TITLE = "[removed]"
MAX_LEGACY_HASHES_PER_IMPORT = 2_000_000  # Takes a few seconds.
# An erased question remains as an empty placeholder, so that other members keep their answers.
PLACEHOLDER_ASSIGNMENTS = (
    f"author = NULL, closed = 1, label = NULL, url = NULL, title = '{ERASED_TITLE}', body = ''"
)
# The text that is hashed for the post `new`.
POST_KEY = (
    "iif(new.answer = '', 'thread ' || new.thread, 'answer ' || new.thread || ' ' || new.answer)"
)
# The text that is hashed for the answer `new`. It does not change when the answer moves.
MOVABLE_ANSWER_KEY = "'post ' || new.answer || ' ' || CAST(new.created AS INTEGER)"
ALL_POSTS_QUERY = """
    SELECT id AS thread, '' AS answer, author, created FROM main.threads
    UNION ALL SELECT thread, id, author, created FROM main.answers
    UNION ALL SELECT thread, id, author, created FROM main.stray_answers"""
MEMBER_ID_COLUMNS = {
    "members": "id",
    "preferences": "member",
    "requests": "member",
    "feedback": "member",
}
POST_METADATA_TABLES = ("edits", "replaced_values", "former_authors")

ErasedPost = tuple[str, str, float | None]
"""A thread id, an answer id ("" for the question) and the post's creation time."""


@dataclass(slots=True)
class ErasureCounts:
    """The number of stored questions and answers that were erased."""

    question_count: int = 0
    answer_count: int = 0

    @property
    def post_count(self) -> int:
        """The number of questions and answers together."""
        return self.question_count + self.answer_count

    def __add__(self, other: ErasureCounts) -> ErasureCounts:
        return ErasureCounts(
            self.question_count + other.question_count, self.answer_count + other.answer_count
        )


def build_mark_condition(key: str) -> str:
    """Return SQL that is true if the SQL expression `key` has a mark under any known salt."""
    return f"""EXISTS (
        SELECT 1 FROM main.salts WHERE fingerprint(salts.value || {key}) IN main.forgotten)"""


def build_member_condition(member_id: str) -> str:
    """Return SQL that is true if the non-NULL SQL expression `member_id` was erased."""
    return build_mark_condition(f"'member ' || {member_id}")


def build_author_digest(member_id: str) -> str:
    """Return SQL for the `former_authors.digest` of the SQL expression `member_id`."""
    return f"fingerprint((SELECT value FROM main.facts WHERE name = 'author_salt') || {member_id})"


def build_legacy_move_condition(max_hash_count: int, answer_count: int) -> str:
    """Return SQL that is true if the answer `new` has a legacy mark under another thread's id.

    A legacy mark hashes the id of the thread that contained the answer. Each of the `answer_count`
    answers gets an equal share of `max_hash_count` attempts among the newest threads that precede
    it, and as many among the removed threads.
    """
    max_thread_count = max(1, max_hash_count // max(1, answer_count))
    return f"""EXISTS (
        SELECT 1 FROM (
            SELECT id FROM (
                SELECT id FROM main.threads WHERE created <= new.created + {DAY_SECONDS}
                ORDER BY created DESC LIMIT {max_thread_count})
            UNION ALL
            SELECT thread FROM (
                SELECT thread FROM main.withdrawn WHERE answer = '' LIMIT {max_thread_count})
        ) previous CROSS JOIN main.salts
        WHERE is_legacy
            AND fingerprint(salts.value || 'answer ' || previous.id || ' ' || new.answer)
                IN main.forgotten)"""


def has_erasures(store: Store) -> bool:
    """Return whether any member was erased, in this forum or in one that it imported."""
    return store.connection.execute("SELECT 1 FROM main.salts").fetchone() is not None


def has_legacy_marks(store: Store) -> bool:
    """Return whether any mark was created by release 0.1.0."""
    query = "SELECT 1 FROM main.salts WHERE is_legacy"
    return store.connection.execute(query).fetchone() is not None


def count_marks(store: Store) -> int:
    """Count the marks of members and posts."""
    return int(store.connection.execute("SELECT count(*) FROM main.forgotten").fetchone()[0])


def is_member_erased(store: Store, member_id: str) -> bool:
    """Return whether `member_id` has a mark."""
    query = f"SELECT {build_member_condition('?')}"
    return bool(store.connection.execute(query, [member_id]).fetchone()[0])


def has_former_posts(store: Store, member_id: str) -> bool:
    """Return whether a post of `member_id` was deleted or has lost its author."""
    return bool(_list_former_posts(store, member_id))


def make_placeholder(thread: Thread) -> Thread:
    """Return what remains of an erased question, as `PLACEHOLDER_ASSIGNMENTS` does in SQL."""
    return replace(
        thread, author=None, closed=True, label=None, url=None, title=ERASED_TITLE, body=""
    )


def erase_member(store: Store, member_id: str) -> ErasureCounts:
    """Mark and delete a member and all of their posts, including those that lost their author."""
    with store.begin_write() as connection:
        connection.execute(
            "REPLACE INTO main.forgotten VALUES (fingerprint(? || 'member ' || ?))",
            [_get_or_create_salt(store), member_id],
        )
        query = f"SELECT thread, answer, created FROM ({ALL_POSTS_QUERY}) WHERE author = ?"
        current_posts = connection.execute(query, [member_id]).fetchall()
        counts = erase_posts(store, [*current_posts, *_list_former_posts(store, member_id)])
        for table_name, column in MEMBER_ID_COLUMNS.items():
            connection.execute(f"DELETE FROM main.{table_name} WHERE {column} = ?", [member_id])
        connection.execute(
            f"DELETE FROM main.former_authors WHERE digest = {build_author_digest('?')}",
            [member_id],
        )
        return counts


def erase_posts(store: Store, posts: Iterable[ErasedPost]) -> ErasureCounts:
    """Mark `posts`, and erase those that are stored."""
    connection = store.connection
    post_row = "(SELECT :thread AS thread, :answer AS answer, :created AS created) new"
    counts = ErasureCounts()
    for thread_id, answer_id, created in posts:
        parameters = {
            "salt": _get_or_create_salt(store),
            "thread": thread_id,
            "answer": answer_id,
            "created": created,
        }
        connection.execute(
            f"""INSERT OR IGNORE INTO main.forgotten
                SELECT fingerprint(:salt || {POST_KEY}) FROM {post_row}
                UNION ALL SELECT fingerprint(:salt || {MOVABLE_ANSWER_KEY}) FROM {post_row}
                    WHERE answer != '' AND created NOT NULL""",
            parameters,
        )
        counts.answer_count += connection.execute(
            "DELETE FROM main.answers WHERE thread = :thread AND id = :answer", parameters
        ).rowcount
        connection.execute(
            "DELETE FROM main.stray_answers WHERE thread = :thread AND id = :answer", parameters
        )
        counts.question_count += connection.execute(
            f"""UPDATE main.threads SET {PLACEHOLDER_ASSIGNMENTS}
                WHERE id = :thread AND :answer = ''
                    AND (author, title, body) IS NOT (NULL, '{ERASED_TITLE}', '')""",
            parameters,
        ).rowcount
        # This comes last, because the triggers of the statements above write to these tables.
        for table_name in POST_METADATA_TABLES:
            connection.execute(
                f"DELETE FROM main.{table_name} WHERE thread = :thread AND answer = :answer",
                parameters,
            )
    return counts


def erase_marked_rows(store: Store) -> ErasureCounts:
    """Erase every stored member and post that has a mark. This scans the whole forum."""
    connection = store.connection
    counts = ErasureCounts()
    member_rows = connection.execute(
        f"""SELECT id FROM (
                SELECT id FROM main.members UNION SELECT author FROM ({ALL_POSTS_QUERY}))
            WHERE CASE WHEN id NOT NULL THEN {build_member_condition("id")} END"""
    ).fetchall()
    for (member_id,) in member_rows:
        counts += erase_member(store, member_id)
    for table_name, column in MEMBER_ID_COLUMNS.items():
        connection.execute(f"DELETE FROM main.{table_name} WHERE {build_member_condition(column)}")
    query = f"""
        SELECT thread, answer, created FROM ({ALL_POSTS_QUERY}) new
        WHERE {build_mark_condition(POST_KEY)}
            OR {_build_moved_answer_condition(build_mark_condition(MOVABLE_ANSWER_KEY))}"""
    return counts + erase_posts(store, connection.execute(query).fetchall())


def erase_moved_legacy_answers(store: Store) -> ErasureCounts:
    """Erase the stored answers without an author that have a legacy mark under another thread."""
    if not has_legacy_marks(store):
        return ErasureCounts()
    answers = "(SELECT thread, id AS answer, author, created FROM main.answers) new"
    count_query = "SELECT count(*) FROM main.answers WHERE author IS NULL"
    (answer_count,) = store.connection.execute(count_query).fetchone()
    has_mark = build_legacy_move_condition(MAX_LEGACY_HASHES_PER_IMPORT, answer_count)
    query = f"""
        SELECT thread, answer, created FROM {answers}
        WHERE {_build_moved_answer_condition(has_mark)}"""
    return erase_posts(store, store.connection.execute(query).fetchall())


def list_threads_mentioning(store: Store, name: str) -> list[str]:
    """Return the ids of the threads whose text contains `name`."""
    query = """
        SELECT id FROM threads WHERE instr(lower(title || ' ' || body), lower(:name))
        UNION SELECT thread FROM answers WHERE instr(lower(body), lower(:name))"""
    return [thread_id for (thread_id,) in store.connection.execute(query, {"name": name})]


def _build_moved_answer_condition(mark_condition: str) -> str:
    """Return SQL that evaluates `mark_condition` only for an authorless answer with a unique id."""
    return f"""CASE WHEN new.answer != '' AND new.author IS NULL AND NOT EXISTS (
            SELECT 1 FROM main.answers WHERE id = new.answer AND thread != new.thread)
        THEN {mark_condition} END"""


def _list_former_posts(store: Store, member_id: str) -> list[ErasedPost]:
    """List the deleted or authorless posts whose last known author was `member_id`."""
    query = f"""
        SELECT thread, answer, created FROM main.former_authors former
        WHERE digest = {build_author_digest("?")} AND NOT is_reassigned AND iif(answer = '',
            (SELECT author FROM main.threads WHERE id = former.thread),
            (SELECT author FROM main.answers WHERE thread = former.thread AND id = former.answer)
        ) IS NULL"""
    return store.connection.execute(query, [member_id]).fetchall()


def _get_or_create_salt(store: Store) -> str:
    """Return the salt for new marks.

    An imported salt is reused, because each salt adds one hash to every check.
    """
    connection = store.connection
    connection.execute(
        """INSERT OR IGNORE INTO main.facts VALUES
           ('salt', coalesce((SELECT min(value) FROM main.salts), lower(hex(randomblob(16)))))"""
    )
    (salt,) = connection.execute("SELECT value FROM main.facts WHERE name = 'salt'").fetchone()
    connection.execute("INSERT OR IGNORE INTO main.salts VALUES (?, 0)", [salt])
    return str(salt)
