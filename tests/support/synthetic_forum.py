"""The suite's thread builder and forum factory, and a forum with one known expert per topic."""

import json
import random
from dataclasses import asdict

from threadwise import Answer, Forum, Thread
from threadwise.store import mutations
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS, format_timestamp, parse_timestamp

START_TIME = parse_timestamp("2024-01-01")
# The vocabulary of each expert's topic. Its first word is the topic's tag.
VOCABULARY_BY_EXPERT = {
    "baker": "bread dough yeast oven crust flour sourdough loaf",
    "sailor": "boat sail anchor harbour mast tide keel rudder",
    "gardener": "tomato compost seedling soil greenhouse pruning weeds roses",
    "coder": "python compiler database function debugger thread variable loop",
}
TITLE_WORD_COUNT = 4
ASKER_COUNT = 9
EXTRA_REPLY_PROBABILITY = 0.4


def build_thread(thread_id, *answers, created=START_TIME, **fields):
    """Return a `Thread` with a default title, author and URL, which `fields` override.

    An `Answer` without an id gets `{thread_id}-{author}`. One without a timestamp is dated an hour
    after the question for the first answer, two hours for the second, and so on.
    """
    for position, answer in enumerate(answers, start=1):
        answer.id = answer.id or f"{thread_id}-{answer.author}"
        if answer.created is None:
            answer.created = created + position * HOUR_SECONDS
    defaults = {
        "title": f"Question {thread_id}",
        "author": "asker",
        "url": f"https://forum.example/{thread_id}",
    }
    return Thread(id=thread_id, created=created, answers=list(answers), **defaults | fields)


def generate_question(expert_id, rng, **fields):
    """Return a question without answers, with a random title on the topic of `expert_id`."""
    words = VOCABULARY_BY_EXPERT[expert_id].split()
    title = " ".join(rng.sample(words, TITLE_WORD_COUNT))
    return Thread(title=title, tags=[words[0]], **fields)


def generate_threads(count=160, *, accepted=True, seed=0):
    """Return one thread per day. Its expert answers first, and `chatty` replies on any topic."""
    rng = random.Random(seed)
    generated_threads = []
    for day in range(count):
        expert_id = rng.choice(list(VOCABULARY_BY_EXPERT))
        topic_question = generate_question(expert_id, rng)
        answers = [Answer(id=f"a{day}", author=expert_id, accepted=accepted or None)]
        if rng.random() < EXTRA_REPLY_PROBABILITY:
            answers.append(Answer(id=f"b{day}", author="chatty", body="Me too"))
        thread = build_thread(
            f"q{day}",
            *answers,
            created=START_TIME + day * DAY_SECONDS,
            title=topic_question.title,
            tags=topic_question.tags,
            author=f"asker{day % ASKER_COUNT}",
        )
        generated_threads.append(thread)
    return generated_threads


def write_threads(path, thread_records):
    """Write `Thread` records to `path` in the JSON Lines thread format, and return `path`."""
    lines = []
    for thread in thread_records:
        fields = _serialize_post(thread)
        fields["answers"] = [_serialize_post(answer) for answer in thread.answers]
        lines.append(json.dumps(fields) + "\n")
    path.write_text("".join(lines), encoding="utf-8")
    return path


def create_forum(path, records=()):
    """Return an open `Forum` in the directory `path`, with `records` saved in its store."""
    forum = Forum(path)
    mutations.save_records(forum.directory.create_store(), records)
    return forum


def _serialize_post(post):
    fields = {name: value for name, value in asdict(post).items() if value not in (None, "")}
    if post.created is not None:
        fields["created"] = format_timestamp(post.created)
    return fields
