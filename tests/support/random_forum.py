"""Generates random forums with simultaneous posts, late answers, dated votes and many members."""

from dataclasses import replace

from tests.support import synthetic_forum
from threadwise import Answer, Vote
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS

MEMBER_IDS = [*synthetic_forum.VOCABULARY_BY_EXPERT, *(f"member{index}" for index in range(150))]
ASKER_IDS = [None, *MEMBER_IDS[:20]]
DURATION_HOURS = 60 * 24
RESPONSE_HOURS = [0, 1, 5, 200]


def generate_random_forum(rng, thread_count):
    """Return the threads and the votes of sixty days. A thread's second answer is accepted."""
    threads = []
    votes = []
    for index in range(thread_count):
        created = synthetic_forum.START_TIME + rng.randrange(DURATION_HOURS) * HOUR_SECONDS
        topic = rng.choice(list(synthetic_forum.VOCABULARY_BY_EXPERT))
        thread = synthetic_forum.generate_question(topic, rng, id=f"q{index}", created=created)
        thread.author = rng.choice(ASKER_IDS)
        for position in range(rng.randrange(5)):
            answer = Answer(
                id=f"a{index}-{position}",
                created=created + rng.choice(RESPONSE_HOURS) * HOUR_SECONDS,
                author=rng.choice(MEMBER_IDS),
                body=rng.choice(list(synthetic_forum.VOCABULARY_BY_EXPERT.values())),
                accepted=position == 1,
            )
            thread.answers.append(answer)
            votes += _generate_votes(rng, answer, first_id=len(votes))
        threads.append(thread)
    return threads, votes


def truncate_records(threads, votes, cutoff_time):
    """Return the records that a dump taken at `cutoff_time` would hold."""
    past_votes = [vote for vote in votes if vote.created < cutoff_time]
    accepted_ids = {vote.post for vote in past_votes if vote.kind == "accept"}
    past_threads = []
    for thread in threads:
        if thread.created < cutoff_time:
            answers = [
                replace(answer, accepted=answer.id in accepted_ids)
                for answer in thread.answers
                if answer.created < cutoff_time
            ]
            past_threads.append(replace(thread, answers=answers))
    return [*past_threads, *past_votes]


def _generate_votes(rng, answer, first_id):
    kinds = ["up", "down", "up"][: rng.randrange(4)]
    if answer.accepted:
        kinds.append("accept")
    return [
        Vote(
            id=str(vote_id),
            post=answer.id,
            kind=kind,
            created=answer.created + rng.randrange(9) * DAY_SECONDS,
        )
        for vote_id, kind in enumerate(kinds, first_id)
    ]
