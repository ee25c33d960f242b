"""Explains why a member is suggested, from their posts before the question was asked."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.case import Case
from threadwise.routing.index import list_tag_names
from threadwise.routing.index.builder import TextField
from threadwise.routing.results import Reason
from threadwise.routing.similar_threads import filter_similar_answers
from threadwise.routing.thread_reader import ThreadReader
from threadwise.text.tokenization import hash_term
from threadwise.timestamps import DAY_SECONDS, format_timestamp

MAX_SEARCHED_ANSWER_COUNT = 2000  # Only this many of a member's newest answers can be cited.
MAX_CITED_ANSWER_COUNT = 3
MAX_CITED_TAG_COUNT = 3
ACCEPTED_SIMILARITY_BONUS = 0.03  # Prefers an accepted answer among nearly equal ones.
DATE_LENGTH = len("YYYY-MM-DD")


@dataclass(frozen=True)
class MemberActivity:
    """A member's visible answers, and the time of their last question or answer."""

    member: int
    answer_rows: Indices
    last_post_time: float

    @classmethod
    def from_case(cls, case: Case, member: int) -> MemberActivity | None:
        """Return the activity of `member`, or None if they have no visible answer."""
        answer_rows = case.get_answer_rows(member)
        if not len(answer_rows):
            return None
        history = case.history
        last_post_time = float(history.answers.created[answer_rows[-1]])
        thread_rows = history.threads_by_asker.find_rows(member)
        if len(thread_rows):
            last_post_time = max(last_post_time, float(history.threads.created[thread_rows[-1]]))
        return cls(member, answer_rows, last_post_time)

    def find_similar_answers(self, case: Case) -> tuple[Indices, Floats]:
        """Return the rows of the member's answers to similar questions, and the similarities."""
        return filter_similar_answers(case, self.answer_rows[-MAX_SEARCHED_ANSWER_COUNT:])


@dataclass(frozen=True)
class CitedAnswer:
    """The reason that cites an answer, and the tags of its question."""

    reason: Reason
    tags: list[str]


def explain_members(
    case: Case, activities: Sequence[MemberActivity], thread_reader: ThreadReader
) -> list[list[Reason]]:
    """Return the reasons for each of `activities`: answers, tags, totals and last activity."""
    rows_by_member = [_select_cited_rows(case, activity) for activity in activities]
    all_rows = [row for rows in rows_by_member for row in rows]
    cited_answers = _cite_answers(case, all_rows, thread_reader)
    question_tags = list_tag_names(case.thread.tags, case.thread.category)
    list_tag_authors = cache(partial(_list_tag_authors, case))

    explanations = []
    for activity, rows in zip(activities, rows_by_member, strict=True):
        reasons = [cited_answers[row].reason for row in rows]
        # A question without tags uses those of the similar questions that the member answered.
        tags = question_tags or [tag for row in rows for tag in cited_answers[row].tags]
        tag_reason = _build_tag_reason(activity.member, tags, list_tag_authors)
        if tag_reason:
            reasons.append(tag_reason)
        reasons.append(_build_record_reason(case, activity))
        reasons.append(_build_activity_reason(case, activity))
        explanations.append(reasons)
    return explanations


def format_answer_count(answer_count: int) -> str:
    """Return a phrase such as "1 answer" or "1,024 answers"."""
    noun = "answer" if answer_count == 1 else "answers"
    return f"{answer_count:,} {noun}"


def _select_cited_rows(case: Case, activity: MemberActivity) -> list[int]:
    """Return the member's answers to the most similar questions, at most one per thread."""
    answer_rows, similarities = activity.find_similar_answers(case)
    is_accepted = case.history.get_accepted_flags(answer_rows)
    priorities = similarities + ACCEPTED_SIMILARITY_BONUS * is_accepted
    rows_by_thread: dict[int, int] = {}
    for row in answer_rows[np.argsort(-priorities)].tolist():
        rows_by_thread.setdefault(case.history.answers.thread_row.item(row), row)
        if len(rows_by_thread) == MAX_CITED_ANSWER_COUNT:
            break
    return list(rows_by_thread.values())


def _cite_answers(
    case: Case, rows: list[int], thread_reader: ThreadReader
) -> dict[int, CitedAnswer]:
    """Return the citation of each answer in `rows`, using one store query."""
    history = case.history
    thread_ids = history.get_thread_ids(history.answers.thread_row[rows])
    citations = thread_reader.read_citations(thread_ids, history.get_answer_ids(rows))
    accepted_flags = history.get_accepted_flags(rows).tolist()
    cited_answers = {}
    for row, thread_id, citation, is_accepted in zip(
        rows, thread_ids, citations, accepted_flags, strict=True
    ):
        date = format_timestamp(history.answers.created.item(row))
        action = "Gave the accepted answer to" if is_accepted else "Answered"
        reason = Reason(
            kind="answer",
            text=f"{action} “{citation.title}” ({date[:DATE_LENGTH]})",
            thread=thread_id,
            title=citation.title,
            url=citation.url,
            date=date,
            accepted=is_accepted,
        )
        cited_answers[row] = CitedAnswer(reason, list_tag_names(citation.tags, citation.category))
    return cited_answers


def _list_tag_authors(case: Case, tag: str) -> Indices:
    """Return the author of each visible answer to a question with `tag`."""
    rows = case.history.get_postings(TextField.TAGS).find_rows(hash_term(tag))
    return case.history.answers.member.take(rows)


def _build_tag_reason(
    member: int, tags: Iterable[str], list_tag_authors: Callable[[str], Indices]
) -> Reason | None:
    """Name those `tags` in which `member` has the most answers. None if they have none."""
    answer_counts = {tag: np.count_nonzero(list_tag_authors(tag) == member) for tag in tags}
    answered_tags = [tag for tag, count in answer_counts.items() if count]
    if not answered_tags:
        return None
    top_tags = sorted(answered_tags, key=lambda tag: -answer_counts[tag])[:MAX_CITED_TAG_COUNT]
    text = "Answers in " + ", ".join(f"{tag} ({answer_counts[tag]})" for tag in top_tags)
    return Reason(kind="tags", text=text, tags=top_tags)


def _build_record_reason(case: Case, activity: MemberActivity) -> Reason:
    accepted_count = np.count_nonzero(case.history.get_accepted_flags(activity.answer_rows))
    text = f"{format_answer_count(len(activity.answer_rows))} in all"
    if accepted_count:
        text += f", {accepted_count:,} accepted"
    return Reason(kind="record", text=text)


def _build_activity_reason(case: Case, activity: MemberActivity) -> Reason:
    date = format_timestamp(activity.last_post_time)
    text = f"Last posted on {date[:DATE_LENGTH]}"
    idle_days = int((case.query_time - activity.last_post_time) // DAY_SECONDS)
    if idle_days > 1:
        text += f", {idle_days:,} days earlier"
    return Reason(kind="activity", text=text, date=date)
