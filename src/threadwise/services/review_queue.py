"""The review queue: the forum's answers that conflict with other answers, updated incrementally."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import batched, islice

import orjson

from threadwise.checking.checker import Checker, CheckExecutor
from threadwise.checking.evidence import ClaimAssessment
from threadwise.checking.results import Evidence, Verdict
from threadwise.checking.verdicts import build_verdict
from threadwise.progress import ProgressCallback
from threadwise.store import Store, changes, reviews, search

THREADS_PER_TRANSACTION = 100  # an interrupted run loses at most this many reviewed threads


@dataclass(frozen=True, slots=True)
class ReviewedThread:
    """The `record` to store for a thread, and the threads that its evidence is quoted from."""

    record: reviews.ThreadReview
    cited_thread_ids: set[str]


def build_review_queue(
    store: Store,
    checker: Checker,
    max_count: int,
    progress: ProgressCallback,
    cluster: CheckExecutor | None = None,
) -> list[Verdict]:
    """Review the threads that have changed, then return up to `max_count` flagged answers.

    The result has one unlabelled answer per dispute, in descending order of priority. If `cluster`
    is provided, it runs the checks instead of `checker`.
    """
    revision = changes.get_revision(store)
    search.update_search_index(store)
    reviews.set_review_model(store, checker.classifier.fingerprint)
    pending_ids = reviews.list_unreviewed_ids(store)
    if cluster and pending_ids:
        # Fill the embedding cache first; otherwise every worker that cites a thread encodes it.
        for completed_count, _ in enumerate(cluster.map(_encode_thread, pending_ids), 1):
            progress("Encoding answers", completed_count, len(pending_ids))

    executor = cluster or checker
    cited_ids = _review_threads(store, executor, pending_ids, revision, progress)
    # Evidence is symmetric: a changed thread is new evidence for each unchanged one that it cites.
    unchanged_cited_ids = sorted(cited_ids.difference(pending_ids))
    _review_threads(store, executor, unchanged_cited_ids, revision, progress)
    return read_review_queue(store, max_count)


def read_review_queue(store: Store, max_count: int) -> list[Verdict]:
    """Return up to `max_count` saved verdicts, one per dispute, without taking the write lock.

    A verdict is omitted if its thread or its evidence has changed since it was saved.
    """
    with closing(reviews.iterate_flagged_verdicts(store)) as serialized_verdicts:
        verdicts = map(_deserialize_verdict, serialized_verdicts)
        return list(islice(_deduplicate_disputes(verdicts), max_count))


def _review_threads(
    store: Store,
    executor: CheckExecutor,
    thread_ids: Sequence[str],
    revision: int,
    progress: ProgressCallback,
) -> set[str]:
    """Review `thread_ids`, save the results in batches, and return the ids of cited threads."""
    cited_ids: set[str] = set()
    if not thread_ids:
        return cited_ids  # avoids starting a cluster job

    def iterate_records() -> Iterator[reviews.ThreadReview]:
        for completed_count, reviewed in enumerate(executor.map(_review_thread, thread_ids), 1):
            cited_ids.update(reviewed.cited_thread_ids)
            progress("Reading answers", completed_count, len(thread_ids))
            yield reviewed.record

    for batch in batched(iterate_records(), THREADS_PER_TRANSACTION):
        reviews.save_reviews(store, batch, revision)
    return cited_ids


def _encode_thread(checker: Checker, thread_id: str) -> None:
    """Load a stored thread's claims, which adds their embeddings to the persistent cache."""
    checker.get_stored_claims(thread_id)


def _review_thread(checker: Checker, thread_id: str) -> ReviewedThread:
    """Flag each unlabelled answer of a stored thread that has a conflict and is not by a bot."""
    thread_assessment = checker.assess_claims(thread_id, exclude_rejected=True)
    flags = []
    cited_ids: set[str] = set()
    for assessment in thread_assessment.assessments:
        cited_ids.update(match.source.thread.id for match in assessment.matches)
        answer = assessment.claims.answer
        if assessment.conflicts and not answer.label and answer.author not in checker.bot_ids:
            verdict = build_verdict(checker.classifier, assessment)
            flags.append((answer.id, _compute_priority(assessment), orjson.dumps(verdict)))
    record = reviews.ThreadReview(thread_id, thread_assessment.related_thread_ids, flags)
    return ReviewedThread(record, cited_ids)


def _compute_priority(assessment: ClaimAssessment) -> float:
    """Return the claim probability times the smoothed fraction of the evidence that conflicts."""
    claim_probability = assessment.claims.claim_probability or 0
    conflict_count = len(assessment.conflicts)
    return claim_probability * conflict_count / (conflict_count + assessment.support_count + 1)


def _deduplicate_disputes(verdicts: Iterable[Verdict]) -> Iterator[Verdict]:
    """Skip verdicts that conflict with a yielded answer or involve one of its disputed sentences.

    A skipped answer remains flagged in the store. It enters the queue if it still has a conflict
    after a moderator labels the yielded answer.
    """
    yielded_answers: set[tuple[str, str]] = set()  # (thread id, answer id)
    disputed_sentences: set[tuple[str, str, str]] = set()  # (thread id, answer id, text)
    for verdict in verdicts:
        conflicting_answers = set()
        sentences = set()
        for evidence in verdict.evidence:
            if evidence.stance == "conflicts":
                conflicting_answers.add((evidence.thread, evidence.answer))
                sentences.add((evidence.thread, evidence.answer, evidence.passage))
                sentences.add((verdict.thread, verdict.id, evidence.claim))
        if conflicting_answers & yielded_answers or sentences & disputed_sentences:
            continue
        yielded_answers.add((verdict.thread, verdict.id))
        disputed_sentences.update(sentences)
        yield verdict


def _deserialize_verdict(serialized_verdict: bytes) -> Verdict:
    fields = orjson.loads(serialized_verdict)
    fields["evidence"] = [Evidence(**evidence) for evidence in fields["evidence"]]
    return Verdict(**fields)
