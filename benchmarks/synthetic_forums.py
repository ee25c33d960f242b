"""Large synthetic forums with the vocabulary, tags and activity skew of the Gis forum.

Each question is a Gis title plus one Zipf-distributed word, and each answer is another title. A
question's embedding is that of its Gis template plus noise, because encoding a million titles takes
too long. Members differ in their answer count, their tags and their period of activity.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from benchmarks.forums import GIS, WORK_DIRECTORY
from threadwise import Forum, Thread
from threadwise.atomic import write_atomically
from threadwise.routing import snapshot
from threadwise.routing.history import History
from threadwise.routing.index import build_embedding_text
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS, format_timestamp, parse_timestamp

START_TIME = parse_timestamp("2010-01-01")
DURATION_SECONDS = 3650 * DAY_SECONDS
QUESTIONS_PER_MEMBER = 10
UNANSWERED_FRACTION = 0.175
ANSWER_COUNT_GEOMETRIC_P = 0.55
ANSWER_DELAY_LOG_STD = 2  # the delay is log-normal, with a median of one hour
TOPIC_COUNT = 20  # groups of tags, each with its own regular answerers
TURNOVER_RANK_COUNT = 40  # how far the activity ranking shifts over the forum's lifetime
OCCASIONAL_ANSWER_FRACTION = 0.25  # answers by a uniformly sampled member
EMBEDDING_NOISE_RANGE = 0.1


@dataclass(frozen=True)
class SyntheticForum:
    """A deterministic synthetic forum with `question_count` questions."""

    question_count: int

    @property
    def name(self) -> str:
        return f"Generated-{self.question_count}"

    @property
    def files(self) -> list[Path]:
        """The thread file to import, which is generated on first use."""
        path = WORK_DIRECTORY / f"{self.name}.jsonl"
        if not path.exists():
            threads = self._generate_threads(_read_templates())
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                file.writelines(orjson.dumps(thread) + b"\n" for thread in threads)
        return [path]

    def build_index(self, forum: Forum) -> None:
        """Build and save the routing index of the imported `forum`, with synthetic embeddings."""
        template_texts = [
            (template.id, build_embedding_text(template)) for template in _read_templates()
        ]
        with GIS.open_forum() as gis:
            template_embeddings = gis.directory.embedding_cache.encode(
                gis.encoders.load_encoder(), template_texts
            )
        embedding_cache = _SyntheticEmbeddingCache(template_embeddings)
        history = History.create_empty(
            forum.directory.store, forum.encoders.load_encoder()
        ).apply_changes(embedding_cache)
        snapshot.save_history(history, forum.directory.cache_directory)

    def _generate_threads(self, templates: Sequence[Thread]) -> Iterator[dict[str, Any]]:
        """Yield threads in the thread format. A thread's id ends with its template's index."""
        rng = np.random.default_rng(0)
        template_indices = rng.integers(len(templates), size=self.question_count).tolist()
        for question_index, template_index in enumerate(template_indices):
            template = templates[template_index]
            question_time = START_TIME + DURATION_SECONDS * question_index / self.question_count
            author_indices = self._sample_authors(rng, question_index, template)
            delays = HOUR_SECONDS * rng.lognormal(0, ANSWER_DELAY_LOG_STD, len(author_indices))
            answer_times = np.minimum(question_time + delays, START_TIME + DURATION_SECONDS)
            rare_word = f"x{int(self.question_count ** rng.random())}"
            answers = [
                {
                    "id": f"a{question_index}-{answer_index}",
                    "author": f"u{author_index}",
                    "created": format_timestamp(answer_times[answer_index]),
                    "body": f"{templates[rng.integers(len(templates))].title}.",
                    "accepted": answer_index == 0 and question_index % 2 == 0,
                }
                for answer_index, author_index in enumerate(author_indices)
            ]
            yield {
                "id": f"q{question_index}-{template_index}",
                "title": f"{template.title} {rare_word}",
                "tags": template.tags,
                "created": format_timestamp(question_time),
                "answers": answers,
            }

    def _sample_authors(
        self, rng: np.random.Generator, question_index: int, template: Thread
    ) -> list[int]:
        """Return the member index of each answer to a question; empty if it is unanswered."""
        member_count = self.question_count // QUESTIONS_PER_MEMBER
        topic = int(template.tags[0].removeprefix("tag-")) % TOPIC_COUNT if template.tags else 0
        answer_count = int(rng.geometric(ANSWER_COUNT_GEOMETRIC_P))
        if rng.random() <= UNANSWERED_FRACTION:
            answer_count = 0
        # A topic's regulars follow Zipf's law, and the ranking shifts so that they change in time.
        zipf_ranks = (member_count / TOPIC_COUNT) ** rng.random(answer_count)
        rank_shift = TURNOVER_RANK_COUNT * question_index / self.question_count
        regular_authors = (zipf_ranks + rank_shift).astype(int) * TOPIC_COUNT + topic
        is_occasional = rng.random(answer_count) < OCCASIONAL_ANSWER_FRACTION
        occasional_authors = rng.integers(member_count, size=answer_count)
        authors = np.where(is_occasional, occasional_authors, regular_authors)
        return (authors % member_count).tolist()


class _SyntheticEmbeddingCache:
    """A fake embedding cache that returns each thread's template embedding plus uniform noise."""

    def __init__(self, template_embeddings: np.ndarray) -> None:
        self.template_embeddings = template_embeddings
        self.rng = np.random.default_rng(0)

    def encode(self, _encoder: object, texts: Sequence[tuple[str, str]]) -> np.ndarray:
        template_indices = [int(thread_id.partition("-")[2]) for thread_id, _ in texts]
        embeddings = self.template_embeddings[template_indices].astype(np.float32)
        embeddings += EMBEDDING_NOISE_RANGE * (self.rng.random(embeddings.shape, np.float32) - 0.5)
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def _read_templates() -> list[Thread]:
    """Return the threads of the Gis training split."""
    with GIS.open_forum() as forum:
        return list(forum.read_threads(GIS.files[0]))
