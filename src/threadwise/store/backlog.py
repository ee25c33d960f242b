"""The backlog: open questions that have no answer."""

from threadwise.store.database import Store
from threadwise.store.rows import NO_LIMIT, fetch_column

# A condition on `threads`. A reply by the asker or by a bot is an answer only if it is accepted.
IS_UNANSWERED = """NOT closed AND NOT EXISTS (
    SELECT 1 FROM answers WHERE thread = threads.id AND (accepted OR author IS NULL OR (
        author IS NOT threads.author AND author NOT IN (SELECT id FROM members WHERE bot))))"""


def list_unanswered_ids(
    store: Store, since: float, until: float, limit: int = NO_LIMIT, offset: int = 0
) -> list[str]:
    """List the open, unanswered questions with `since <= created <= until`, newest first."""
    query = f"""
        SELECT id FROM threads WHERE created BETWEEN ? AND ? AND {IS_UNANSWERED}
        ORDER BY created DESC, id LIMIT ? OFFSET ?"""
    return fetch_column(store, query, [since, until, limit, offset])
