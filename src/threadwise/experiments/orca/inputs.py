"""Builds the text segments that each encoder receives for a post."""

from collections.abc import Collection, Mapping

from threadwise.checking.language import URL_PATTERN
from threadwise.checking.tasks import Post

Segments = tuple[str] | tuple[str, str]
"""One text, or a pair that the tokenizer joins with its separator token."""

DEFAULT_FIELDS = ("subject", "category")
FIELD_SEPARATOR = " ~ "
ANONYMOUS_USERNAME = "anonymous"


def clean_text(text: str) -> str:
    """Remove URLs and collapse whitespace. The source readers have already removed HTML."""
    return " ".join(URL_PATTERN.sub(" ", text).split())


def build_subject_input(post: Post) -> Segments:
    return (clean_text(post.thread.title),)


def build_body_input(post: Post) -> Segments:
    return (clean_text(post.thread.body),)


def build_subject_body_input(post: Post) -> Segments:
    return (clean_text(post.thread.title), clean_text(post.thread.body))


def build_answer_input(
    post: Post, fields: Collection[str], usernames_by_id: Mapping[str, str]
) -> Segments:
    """Pair the question with the answer of `post`.

    The question segment joins the selected `fields` (subject, category, username) and the body.
    """
    thread, answer = post
    assert answer is not None
    usernames = [
        usernames_by_id.get(author_id, author_id) if author_id else ANONYMOUS_USERNAME
        for author_id in (thread.author, answer.author)
    ]
    texts_by_field = {
        "subject": thread.title,
        "category": thread.category or "",
        "username": FIELD_SEPARATOR.join(usernames),
    }
    field_texts = [text for field, text in texts_by_field.items() if field in fields]
    question_text = FIELD_SEPARATOR.join([*field_texts, thread.body])
    return (clean_text(question_text), clean_text(answer.body))
