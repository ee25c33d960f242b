"""Compares routing latency on Gis with sentence-transformers and exact nearest-neighbour search."""

from collections.abc import Callable, Sequence
from itertools import batched, islice
from statistics import median

from benchmarks.forums import GIS
from benchmarks.timing import measure_command, measure_median_milliseconds, measure_seconds
from threadwise import Forum, Thread

MAX_QUESTION_COUNT = 900
QUESTIONS_PER_ROUND = 30
NEIGHBOUR_COUNT = 100
HELP_RUN_COUNT = 5
REFERENCE_MODEL_NAME = "sentence-transformers/all-MiniLM-L6-v2"
REFERENCE_DIMENSION = 384

type QuestionHandler = Callable[[Thread], object]


def create_reference_search(stored_count: int) -> QuestionHandler:
    """Return a function that encodes a title and searches `stored_count` embeddings.

    The stored embeddings are random, because their values do not affect the time of exact search.
    """
    import torch
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(REFERENCE_MODEL_NAME, device="cpu")
    embeddings = torch.nn.functional.normalize(torch.randn(stored_count, REFERENCE_DIMENSION))

    def search_neighbours(question: Thread) -> object:
        query = model.encode(question.title, convert_to_tensor=True)
        return (embeddings @ query).topk(NEIGHBOUR_COUNT)

    return search_neighbours


def read_test_questions(forum: Forum, max_count: int = MAX_QUESTION_COUNT) -> list[Thread]:
    """Return Gis's test questions without their ids, so that no stored embedding is reused."""
    threads = islice(forum.read_threads(GIS.files[-1]), max_count)
    return [Thread(title=thread.title, tags=thread.tags) for thread in threads]


def open_trained_gis() -> Forum:
    """Open the Gis forum, and train its default ranker on first use."""
    forum = GIS.open_forum()
    if not forum.models.get_current().metadata:
        forum.train()
    return forum


def compare_latencies(questions: Sequence[Thread], *handlers: QuestionHandler) -> list[float]:
    """Return the median milliseconds of each handler.

    The handlers run in alternating rounds, so that a change in system load affects all of them.
    """
    latencies_by_round = [
        [measure_median_milliseconds(handler, round_questions) for handler in handlers]
        for round_questions in batched(questions, QUESTIONS_PER_ROUND)
    ]
    return [median(latencies) for latencies in zip(*latencies_by_round, strict=True)]


def measure_python_calls(forum: Forum) -> None:
    questions = read_test_questions(forum)
    reference_search = create_reference_search(forum.status()["questions"])
    route_milliseconds, reference_milliseconds = compare_latencies(
        questions, forum.routing.route_thread, reference_search
    )
    print(
        f"route with reasons: {route_milliseconds:.1f} ms; "
        f"reference search: {reference_milliseconds:.1f} ms; "
        f"ratio {reference_milliseconds / route_milliseconds:.1f}"
    )
    batch_seconds = measure_seconds(list, forum.route_threads(questions))
    print(f"in a batch: {1000 * batch_seconds / len(questions):.1f} ms each")


def measure_commands(forum: Forum) -> None:
    test_path = GIS.files[-1]
    thread_count = sum(1 for _ in forum.read_threads(test_path))
    seconds, _ = measure_command("route", "--threads", test_path, "--json", "--forum", forum.path)
    print(f"route --threads, on stored threads: {1000 * seconds / thread_count:.1f} ms each")
    help_seconds = median(measure_command("--help")[0] for _ in range(HELP_RUN_COUNT))
    print(f"--help: {help_seconds:.2f} s")


def main() -> None:
    with open_trained_gis() as forum:
        measure_python_calls(forum)
        measure_commands(forum)


if __name__ == "__main__":
    main()
