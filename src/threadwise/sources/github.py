"""Conversion of the discussions that GitHub's GraphQL API returns to records."""

from collections.abc import Iterator
from typing import Any

from threadwise.records import Answer, Member, Thread
from threadwise.sources.snapshot import HIDDEN_POST_REASON, ThreadSnapshot
from threadwise.text.html import convert_html_to_text
from threadwise.timestamps import parse_timestamp

GraphQLNode = dict[str, Any]

# The last line of the comments that threadwise posts. Such a comment is never stored as an answer.
COMMENT_FOOTER = "Suggested by threadwise from past answers."
# Quotes are removed, because they would retain the text of a comment that is later deleted.
QUOTE_SELECTOR = "blockquote, .email-hidden-reply, .email-hidden-toggle, .email-quoted-reply"


def parse_discussion(discussion: GraphQLNode) -> ThreadSnapshot:
    """Return the visible content of `discussion`.

    Both comments and their replies become answers, because either can be marked as the answer.
    """
    snapshot = ThreadSnapshot(str(discussion["number"]))
    snapshot.thread = Thread(
        id=snapshot.id,
        title=discussion["title"],
        body=convert_html_to_text(discussion["bodyHTML"]),
        tags=[label["name"] for label in get_nodes(discussion["labels"])],
        category=discussion["category"]["slug"],
        url=discussion["url"],
        author=_add_author(snapshot, discussion),
        created=parse_timestamp(discussion["createdAt"]),
        closed=discussion["closed"] or discussion["locked"],
    )
    for comment in _iterate_comments(discussion):
        if comment["deletedAt"] or comment["isMinimized"]:
            snapshot.excluded_counts[HIDDEN_POST_REASON] += 1
            continue
        answer = _parse_answer(comment, discussion)
        if not answer.body.endswith(COMMENT_FOOTER):
            answer.author = _add_author(snapshot, comment)
            snapshot.thread.answers.append(answer)
    return snapshot


def get_nodes(connection: GraphQLNode | None) -> list[GraphQLNode]:
    """Return the nodes of `connection`. In the schema, it, its list and each node are nullable."""
    if not connection:
        return []
    return [node for node in connection.get("nodes") or [] if node]


def _iterate_comments(discussion: GraphQLNode) -> Iterator[GraphQLNode]:
    """Yield each top-level comment, followed by its replies."""
    for comment in get_nodes(discussion["comments"]):
        yield comment
        yield from get_nodes(comment["replies"])


def _parse_answer(comment: GraphQLNode, discussion: GraphQLNode) -> Answer:
    """Return `comment` as an answer, without its author."""
    accepted_comment = discussion["answer"] or {}
    is_accepted = comment["id"] == accepted_comment.get("id")
    accepted_at = discussion["answerChosenAt"]
    return Answer(
        id=str(comment["databaseId"] or comment["id"]),
        thread=str(discussion["number"]),
        created=parse_timestamp(comment["createdAt"]),
        body=convert_html_to_text(comment["bodyHTML"], drop_selector=QUOTE_SELECTOR),
        url=comment["url"],
        score=comment["upvoteCount"],
        accepted=is_accepted if discussion["category"]["isAnswerable"] else None,
        accepted_at=parse_timestamp(accepted_at) if is_accepted and accepted_at else None,
    )


def _add_author(snapshot: ThreadSnapshot, post: GraphQLNode) -> str | None:
    """Add the author of `post` to `snapshot`. Return their id, or None for a deleted account."""
    actor = post["author"]
    if not actor:
        return None
    member_id = str(actor.get("databaseId") or actor["login"])
    is_bot = actor["__typename"] != "User"  # apps and placeholder accounts read no mentions
    snapshot.members.append(Member(id=member_id, name=actor["login"], url=actor["url"], bot=is_bot))
    return member_id
