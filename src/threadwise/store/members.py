"""Looking up members by id or name."""

from typing import NamedTuple

from threadwise.store.database import Store
from threadwise.store.rows import fetch_column, fetch_value

MAX_NAME_LENGTH = 1000  # Keeps a GLOB pattern within SQLite's limit of 50,000 bytes.
GLOB_METACHARACTERS = "*?["


class MemberRow(NamedTuple):
    """A search result. `name` is the id for a member without a name."""

    member_id: str
    name: str
    answer_count: int


def list_author_ids(store: Store) -> list[str]:
    """List the ids of the members who wrote a stored question or answer."""
    query = """
        SELECT author FROM threads WHERE author NOT NULL
        UNION SELECT author FROM answers WHERE author NOT NULL"""
    return fetch_column(store, query)


def has_member(store: Store, member_id: str) -> bool:
    """Return whether `member_id` has a member record, a post or stored preferences."""
    query = """
        SELECT 1 FROM members WHERE id = ?1
        UNION ALL SELECT 1 FROM answers WHERE author = ?1
        UNION ALL SELECT 1 FROM threads WHERE author = ?1
        UNION ALL SELECT 1 FROM stray_answers WHERE author = ?1
        UNION ALL SELECT 1 FROM preferences WHERE member = ?1
        LIMIT 1"""
    return fetch_value(store, query, [member_id]) is not None


def search_members(store: Store, text: str, limit: int, offset: int) -> list[MemberRow]:
    """List the member whose id is `text`, then those whose name contains it, by answer count."""
    query = """
        SELECT member_id, coalesce(name, member_id), answer_count FROM (
            SELECT member_id, sum(answer_count) AS answer_count FROM (
                SELECT author AS member_id, count(*) AS answer_count FROM answers GROUP BY author
                UNION ALL SELECT author, 0 FROM threads GROUP BY author
                UNION ALL SELECT id, 0 FROM members
            ) WHERE member_id IS NOT NULL GROUP BY member_id
        ) LEFT JOIN members ON id = member_id
        WHERE member_id = :text OR instr(lower(coalesce(name, member_id)), lower(:text))
        ORDER BY member_id = :text DESC, answer_count DESC, member_id
        LIMIT :limit OFFSET :offset"""
    rows = store.connection.execute(query, {"text": text, "limit": limit, "offset": offset})
    return [MemberRow(*row) for row in rows]


def list_ids_by_name(store: Store, name: str) -> list[str]:
    """Return the ids of the members whose name equals `name`, ignoring case."""
    return _match_ignoring_case(store, "SELECT id FROM members WHERE name GLOB ? ORDER BY id", name)


def list_ids_ignoring_case(store: Store, member_id: str) -> list[str]:
    """Return the member ids that equal `member_id`, ignoring case."""
    query = """
        SELECT id FROM members WHERE id GLOB ?1
        UNION SELECT author FROM answers WHERE author GLOB ?1
        UNION SELECT author FROM threads WHERE author GLOB ?1"""
    return _match_ignoring_case(store, query, member_id)


def _match_ignoring_case(store: Store, query: str, text: str) -> list[str]:
    """Run `query` with a GLOB pattern for `text`. SQLite's NOCASE would fold ASCII only."""
    if len(text) > MAX_NAME_LENGTH:
        return []
    pattern = "".join(map(_build_character_pattern, text))
    return fetch_column(store, query, [pattern])


def _build_character_pattern(character: str) -> str:
    """Return a GLOB pattern that matches `character` in either case."""
    cased_forms = {character, character.lower(), character.upper()}
    variants = sorted(form for form in cased_forms if len(form) == 1)
    if len(variants) == 1 and character not in GLOB_METACHARACTERS:
        return character
    return f"[{''.join(variants)}]"
