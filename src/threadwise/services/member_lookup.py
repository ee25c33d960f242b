"""Resolves a member reference (an id, a name, `@name`, `id:ID` or `name:NAME`) to a member id.

`threadwise.sources` loads lxml and every reader, so it is imported inside functions.
"""

from threadwise.errors import InputError, NotFoundError
from threadwise.store import Store, erasure, members

ID_PREFIX = "id:"
NAME_PREFIX = "name:"
MAX_LISTED_ID_COUNT = 20

type MemberReference = str | int


def resolve_member(store: Store, reference: MemberReference) -> str:
    """Return the id of the one member that `reference` denotes.

    Raises `NotFoundError` if no member matches, and `InputError` if several do.
    """
    member_ids = match_members(store, reference)
    if not member_ids:
        raise NotFoundError(f"The forum has no member {reference!r}.")
    if len(member_ids) > 1:
        choices = ", ".join(ID_PREFIX + member_id for member_id in member_ids[:MAX_LISTED_ID_COUNT])
        raise InputError(
            f"Member {reference!r} is ambiguous: it is the id or name of several members. "
            f"Use one of {choices}, or {NAME_PREFIX}NAME for a unique name."
        )
    return member_ids[0]


def match_members(store: Store, reference: MemberReference) -> list[str]:
    """Return the ids of all members that `reference` can denote. A number is always an id."""
    if not isinstance(reference, str):
        return _match_id(store, str(reference))
    from threadwise.sources import field_parsers

    text = field_parsers.normalize_text(reference)
    for prefix, match_function in ((ID_PREFIX, _match_id), (NAME_PREFIX, _match_name)):
        if text.startswith(prefix):
            member_ids = match_function(store, text.removeprefix(prefix))
            if member_ids:
                return member_ids
    member_ids = _match_id(store, reference) + _match_name(store, text)
    if member_ids:
        return list(dict.fromkeys(member_ids))
    # Many sources use the login name as the id, and store no separate name.
    return members.list_ids_ignoring_case(store, text.removeprefix("@"))


def match_author(store: Store, author: MemberReference) -> list[str]:
    """Return the ids that `Thread.author` can denote.

    The field is defined as an id, so it is read as a name only if it is neither a known id nor a
    number.
    """
    member_ids = _match_id(store, str(author))
    if member_ids or str(author).isdecimal():
        return member_ids
    return match_members(store, author)


def _match_id(store: Store, raw_id: str) -> list[str]:
    """Match the id exactly, else in the normalized form in which import stores ids."""
    if raw_id and _is_known_id(store, raw_id):
        return [raw_id]
    from threadwise.sources import field_parsers

    for member_id in (field_parsers.normalize_text(raw_id), field_parsers.parse_identifier(raw_id)):
        if member_id and _is_known_id(store, member_id):
            return [member_id]
    return []


def _is_known_id(store: Store, member_id: str) -> bool:
    """Return whether `member_id` is a current, erased or former member. `forget` takes all."""
    return (
        members.has_member(store, member_id)
        or erasure.is_member_erased(store, member_id)
        or erasure.has_former_posts(store, member_id)
    )


def _match_name(store: Store, raw_name: str) -> list[str]:
    """Match the name with and without a leading `@`, ignoring case."""
    name = raw_name.strip()
    member_ids = []
    for name_variant in dict.fromkeys([name, name.removeprefix("@")]):
        member_ids += members.list_ids_by_name(store, name_variant)
    return member_ids
