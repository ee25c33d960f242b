"""SQL shared by the stages of an import, during which the staging database is attached."""

from threadwise.store.merge_rules import NEW_WITH_FILE
from threadwise.store.removals import IncomingPosts

# These queries have the columns of `IncomingPosts`, and the properties of each post's file.
STAGED_THREADS_QUERY = f"""
    SELECT new.id AS thread, '' AS answer, new.author, new.created, files.seen, files.is_dated,
        files.is_snapshot, 1 AS has_global_id, 0 AS is_repeated
    FROM staged_threads {NEW_WITH_FILE}"""
STAGED_ANSWERS_QUERY = f"""
    SELECT new.thread, new.id AS answer, new.author, new.created, files.seen, files.is_dated,
        files.is_snapshot, files.is_snapshot AS has_global_id,
        EXISTS (
            SELECT 1 FROM staged_answers other CROSS JOIN files source ON source.number = other.file
            WHERE other.id = new.id AND other.thread != new.thread AND source.name = files.name
        ) AS is_repeated
    FROM staged_answers {NEW_WITH_FILE}"""
STAGED_POSTS = IncomingPosts(f"{STAGED_THREADS_QUERY} UNION ALL {STAGED_ANSWERS_QUERY}", {})
STORED_THREADS_QUERY = "SELECT id AS thread, '' AS answer, created, seen FROM main.threads"
STORED_ANSWERS_QUERY = "SELECT thread, id AS answer, created, seen FROM main.answers"


def build_stored_copy_condition(condition: str = "1") -> str:
    """Return SQL for whether a stored post `copy` has the key of `new` and meets `condition`."""
    return _build_copy_condition(STORED_THREADS_QUERY, STORED_ANSWERS_QUERY, condition)


def build_staged_copy_condition(condition: str = "1") -> str:
    """Return SQL for whether a staged post `copy` has the key of `new` and meets `condition`."""
    return _build_copy_condition(STAGED_THREADS_QUERY, STAGED_ANSWERS_QUERY, condition)


def build_any_copy_condition(condition: str = "1") -> str:
    """Return SQL for whether a stored or a staged copy of `new` meets `condition`."""
    return f"({build_stored_copy_condition(condition)} OR {build_staged_copy_condition(condition)})"


def _build_copy_condition(threads_query: str, answers_query: str, condition: str) -> str:
    match = f"copy.thread = new.thread AND copy.answer = new.answer AND ({condition})"
    return f"""iif(new.answer = '',
        EXISTS (SELECT 1 FROM ({threads_query}) copy WHERE {match}),
        EXISTS (SELECT 1 FROM ({answers_query}) copy WHERE {match}))"""
