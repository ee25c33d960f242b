"""Conversion of the topics that Discourse's `/t/{id}.json` returns to records."""

import re
from collections import Counter
from urllib.parse import quote

from threadwise.errors import InputError
from threadwise.records import Answer, Member, Thread
from threadwise.sources.field_parsers import (
    JsonObject,
    normalize_text,
    parse_boolean,
    parse_date,
    parse_identifier,
    parse_integer,
    read_field,
)
from threadwise.sources.snapshot import HIDDEN_POST_REASON, ThreadSnapshot
from threadwise.text.html import convert_html_to_text
from threadwise.validation import MAX_FILE_YEAR, MIN_YEAR

# Values of `post_type`. Type 3 is a small action, such as "closed this topic".
REGULAR_POST_TYPE = 1
MODERATOR_POST_TYPE = 2  # a post with staff colour, or a notice if it has an `action_code`
WHISPER_POST_TYPE = 4
LIKE_ACTION_ID = 2
FIRST_POST_NUMBER = 1
INACCESSIBLE_TOPIC_REASON = "deleted or inaccessible topics"

# Quotes and link previews are removed, because they would retain the text of a post that is later
# hidden or made private.
QUESTION_QUOTE_SELECTOR = (
    "aside.quote[data-username], aside.quote[data-topic], .onebox-body, .lightbox .meta"
)
REPLY_QUOTE_SELECTOR = f"{QUESTION_QUOTE_SELECTOR}, aside.quote, blockquote"
BBCODE_QUOTE_TAG_PATTERN = re.compile(r"(\[quote(?:=[^\[\]]*)?\]|\[/quote\])", re.IGNORECASE)


def parse_topic(topic: JsonObject, posts: list[JsonObject], site_url: str | None) -> ThreadSnapshot:
    """Return the public content of `topic`. The caller must check that its category is public."""
    topic_id = get_id(topic)
    first_post = find_first_post(posts)
    if reason := get_topic_exclusion_reason(topic):
        return ThreadSnapshot.from_exclusion(topic_id, reason)
    if first_post is None or get_post_exclusion_reason(first_post):
        return ThreadSnapshot.from_exclusion(topic_id, "topics whose first post is hidden")
    html = first_post["cooked"] or ""
    thread = Thread(
        id=topic_id,
        title=normalize_text(topic["title"]),
        body=convert_html_to_text(html, drop_selector=QUESTION_QUOTE_SELECTOR),
        tags=sorted(map(_get_tag_name, topic.get("tags") or [])),
        category=parse_identifier(topic.get("category_id")),
        url=f"{site_url}/t/{topic_id}" if site_url else None,
        author=_get_author_id(first_post),
        created=_get_creation_time(first_post),
        closed=bool(topic.get("closed") or topic.get("archived")),
        answers=parse_answers(topic, posts, site_url),
    )
    excluded_counts = Counter(filter(None, map(get_post_exclusion_reason, posts)))
    return ThreadSnapshot(topic_id, thread, parse_members(posts, site_url), excluded_counts)


def parse_answers(topic: JsonObject, posts: list[JsonObject], site_url: str | None) -> list[Answer]:
    """Return every public reply in `posts`, since Discourse does not distinguish answers."""
    topic_id = get_id(topic)
    solution_post_numbers = _get_solution_post_numbers(topic)
    answers = []
    for post in sorted(posts, key=_get_post_number):
        if _get_post_number(post) == FIRST_POST_NUMBER or get_post_exclusion_reason(post):
            continue
        post_id = get_id(post)
        body = convert_html_to_text(post["cooked"] or "", drop_selector=REPLY_QUOTE_SELECTOR)
        answer = Answer(
            id=post_id,
            thread=topic_id,
            author=_get_author_id(post),
            created=_get_creation_time(post),
            body=_remove_bbcode_quotes(body),
            url=f"{site_url}/p/{post_id}" if site_url else None,
            score=_count_likes(post),
            accepted=_is_accepted(post, solution_post_numbers),
        )
        answers.append(answer)
    return answers


def parse_members(posts: list[JsonObject], site_url: str | None) -> list[Member]:
    """Return the authors of the public `posts`, identified by user id since usernames change."""
    public_posts = [post for post in posts if not get_post_exclusion_reason(post)]
    newest_posts_by_author = {}
    for post in sorted(public_posts, key=_get_creation_time):
        if author_id := _get_author_id(post):
            newest_posts_by_author[author_id] = post
    return [
        _build_member(author_id, post, site_url)
        for author_id, post in sorted(newest_posts_by_author.items())
    ]


def get_id(topic_or_post: JsonObject) -> str:
    """Return the id of a topic or a post as text."""
    return parse_identifier(topic_or_post["id"]) or ""


def find_first_post(posts: list[JsonObject]) -> JsonObject | None:
    """Return the topic's opening post, or None if `posts` is a later page."""
    return next((post for post in posts if _get_post_number(post) == FIRST_POST_NUMBER), None)


def get_topic_exclusion_reason(topic: JsonObject) -> str | None:
    """Return the reason to exclude `topic` whatever its category, or None if there is none."""
    if topic.get("archetype") == "private_message":
        return "private messages"
    if topic.get("deleted_at"):
        return INACCESSIBLE_TOPIC_REASON
    if not topic.get("visible", True):
        return "unlisted topics"
    return None


def get_post_exclusion_reason(post: JsonObject) -> str | None:
    """Return the reason to exclude `post`, or None if it is public text that a member wrote."""
    post_type = parse_integer(post.get("post_type", REGULAR_POST_TYPE))
    if post_type == WHISPER_POST_TYPE:
        return "whispers"
    if post_type not in (REGULAR_POST_TYPE, MODERATOR_POST_TYPE) or post.get("action_code"):
        return "moderators' notices"
    if post.get("hidden") or post.get("deleted_at") or post.get("user_deleted"):
        return HIDDEN_POST_REASON
    return None


def _build_member(member_id: str, newest_post: JsonObject, site_url: str | None) -> Member:
    username = normalize_text(newest_post["username"])
    return Member(
        id=member_id,
        name=username,
        url=f"{site_url}/u/{quote(username)}" if site_url else None,
        bot=member_id.startswith("-"),
        as_of=_get_creation_time(newest_post),
    )


def _get_tag_name(tag: object) -> str:
    """Return the name of a tag, which is a string or an object, depending on the version."""
    return normalize_text(tag["name"] if isinstance(tag, dict) else tag)


def _get_solution_post_numbers(topic: JsonObject) -> set[int | None]:
    solutions = [*(topic.get("accepted_answers") or []), topic.get("accepted_answer")]
    return {
        parse_integer(solution.get("post_number"))
        for solution in solutions
        if isinstance(solution, dict)
    }


def _is_accepted(post: JsonObject, solution_post_numbers: set[int | None]) -> bool | None:
    """Return whether `post` is a solution, or None if neither it nor its topic specifies that."""
    if "accepted_answer" in post:
        return parse_boolean(post["accepted_answer"])
    if solution_post_numbers:
        return _get_post_number(post) in solution_post_numbers
    return None


def _get_author_id(post: JsonObject) -> str | None:
    return parse_identifier(post.get("user_id")) if post.get("username") else None


def _get_creation_time(post: JsonObject) -> float:
    created = read_field(post, "created_at", parse_date)
    if created is None:
        raise InputError(f"post {get_id(post)} has no date between {MIN_YEAR} and {MAX_FILE_YEAR}")
    return created


def _get_post_number(post: JsonObject) -> int:
    return parse_integer(post["post_number"]) or 0


def _count_likes(post: JsonObject) -> int:
    return sum(
        parse_integer(action.get("count")) or 0
        for action in post.get("actions_summary") or []
        if parse_integer(action["id"]) == LIKE_ACTION_ID
    )


def _remove_bbcode_quotes(body: str) -> str:
    """Remove balanced [quote] blocks, which stay unrendered in posts from other software."""
    retained_segments: list[str] = []
    open_tag_indices: list[int] = []
    for segment in BBCODE_QUOTE_TAG_PATTERN.split(body):
        is_closing_tag = segment.lower() == "[/quote]"
        if is_closing_tag and open_tag_indices:
            del retained_segments[open_tag_indices.pop() :]
            continue
        if not is_closing_tag and BBCODE_QUOTE_TAG_PATTERN.fullmatch(segment):
            open_tag_indices.append(len(retained_segments))
        retained_segments.append(segment)
    return "".join(retained_segments).strip()
