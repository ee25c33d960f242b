"""Fixtures for the tests of the published baselines."""

import pytest

from tests.support import synthetic_forum
from tests.support.published_baselines import limit_blas_threads  # noqa: F401
from tests.support.torch_overhead import reduce_training_overhead  # noqa: F401
from threadwise import Answer
from threadwise.text.encoder import NO_ENCODER
from threadwise.timestamps import HOUR_SECONDS

GUEST_COUNT = 100


@pytest.fixture(scope="package")
def long_tail_history(tmp_path_factory):
    """The history of the synthetic forum, plus `GUEST_COUNT` members with one answer each."""
    threads = synthetic_forum.generate_threads()
    for index, thread in enumerate(threads[:GUEST_COUNT]):
        answer_time = thread.created + HOUR_SECONDS
        thread.answers.append(Answer(id=f"c{index}", author=f"guest{index}", created=answer_time))
    with synthetic_forum.create_forum(tmp_path_factory.mktemp("long_tail"), threads) as forum:
        yield forum.indexes.get_current(NO_ENCODER)
