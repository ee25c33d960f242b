"""ExpertPLM's speed on Gis, against a baseline that encodes 20 histories for each question.

Both use MiniLM on one thread, with the same length-sorted batches and the same precision.
"""

import numpy as np
import torch

from benchmarks.forums import GIS, WORK_DIRECTORY
from benchmarks.timing import measure_median_milliseconds
from threadwise import Thread
from threadwise.neural.hardware import enter_inference_mode
from threadwise.neural.training import Schedule, train
from threadwise.rankers.expertplm import ExpertPLM
from threadwise.rankers.expertplm.settings import ExpertPLMSettings, resolve_expertplm_settings
from threadwise.rankers.expertplm.training.network import TwoTowerModel
from threadwise.rankers.expertplm.training.sampling import BatchSampler, FinetuningBatch
from threadwise.routing.case import Case
from threadwise.routing.history import History
from threadwise.routing.ranker import TrainingContext
from threadwise.text.encoder import NO_ENCODER

PRESET_NAMES = ("paper-mini", "cpu")
TRAINING_STEP_COUNT = 5
# This many questions of the baseline have about as many tokens as one shared batch.
BASELINE_QUESTIONS_PER_STEP = 4
RANKED_QUESTION_COUNT = 20
LARGE_GROUP_SIZE = 32  # A value of the `questions` setting.


def measure_questions_per_second(
    model: TwoTowerModel,
    training: TrainingContext,
    settings: ExpertPLMSettings,
    batches_per_step: int = 1,
) -> float:
    """Return the fine-tuning throughput, from sampling the batches to the optimizer step."""
    input_builder = model.expert_tower.encoder.create_input_builder(training)
    input_builder.settings = settings
    sampler = BatchSampler(training, input_builder)
    question_counts: list[int] = []

    def sample_step_batches(step: int) -> list[FinetuningBatch]:
        batch_indices = range(step * batches_per_step, (step + 1) * batches_per_step)
        batches = [sampler.sample_batch(index) for index in batch_indices]
        question_counts.extend(len(batch.questions) for batch in batches)
        return batches

    schedule = Schedule(steps=TRAINING_STEP_COUNT, rate=settings.rate)
    result = train(model, sample_step_batches, schedule)
    return sum(question_counts) / result.seconds


def load_ranker(training: TrainingContext, preset: str) -> ExpertPLM:
    """Return a cached ranker that is trained for one step, since weights do not affect speed."""
    directory = WORK_DIRECTORY / f"expertplm-{preset}"
    if not directory.exists():
        ranker = ExpertPLM({"preset": preset, "pretrain_steps": 0, "head_steps": 0, "steps": 1})
        ranker.fit(TrainingContext(training.history, training.until))
        directory.mkdir()
        ranker.save(directory)
    ranker = ExpertPLM.load(directory)
    ranker.cache_directory = directory
    return ranker


def measure_cached_ranking(ranker: ExpertPLM, history: History, questions: list[Thread]) -> float:
    """Return the median milliseconds to rank all members from their cached embeddings."""

    def rank_members(question: Thread) -> None:
        case = Case(history, Thread(title=question.title, tags=question.tags))
        np.argsort(ranker.score(case, case.eligible_members))

    rank_members(questions[0])  # Fills the cache.
    return measure_median_milliseconds(rank_members, questions)


def measure_baseline_ranking(
    model: TwoTowerModel, training: TrainingContext, questions: list[Thread]
) -> float:
    """Return the median milliseconds to encode a question and its candidates' histories."""
    history = training.history
    input_builder = model.expert_tower.encoder.create_input_builder(training)

    def encode_candidates(question: Thread) -> None:
        case = Case(history, question, training.until)
        chunks = []
        for member_id in question.candidates or []:
            answer_rows = case.get_answer_rows(history.get_member_index(member_id))
            if len(answer_rows):
                chunks += input_builder.split_answers(history, answer_rows, case.cutoff_time)
        question_sequence = input_builder.build_question_sequence(question)
        chunk_sequences = [input_builder.build_chunk_sequence(history, chunk) for chunk in chunks]
        with enter_inference_mode(model):
            model.question_tower.encode_sequences([question_sequence])
            model.expert_tower.encode_sequences(chunk_sequences)

    return measure_median_milliseconds(encode_candidates, questions)


def benchmark_preset(preset: str, training: TrainingContext, questions: list[Thread]) -> None:
    """Print the ranking latency and the fine-tuning throughput of `preset`."""
    settings = resolve_expertplm_settings({"preset": preset})
    model = TwoTowerModel(settings.checkpoint, settings)
    for tower in model.towers:
        tower.unfreeze_encoder(settings.frozen)

    latency = measure_cached_ranking(load_ranker(training, preset), training.history, questions)
    baseline_latency = measure_baseline_ranking(model, training, questions)
    print(
        f"{preset}, ranking: all {training.history.member_count:,} members in {latency:.1f} ms, "
        f"against twenty in {baseline_latency:.0f} ms: {baseline_latency / latency:.0f}x"
    )

    baseline_settings = settings.model_copy(update={"winners": 1, "questions": 1})
    baseline_throughput = measure_questions_per_second(
        model, training, baseline_settings, BASELINE_QUESTIONS_PER_STEP
    )
    for group_size in (settings.questions, LARGE_GROUP_SIZE):
        group_settings = settings.model_copy(update={"questions": group_size})
        throughput = measure_questions_per_second(model, training, group_settings)
        print(
            f"{preset}, fine-tuning with questions={group_size}: {throughput:.1f} questions per "
            f"second, against {baseline_throughput:.2f}: {throughput / baseline_throughput:.0f}x"
        )


def main() -> None:
    torch.set_num_threads(1)
    with GIS.open_forum() as forum:
        training = GIS.build_split(forum, forum.indexes.get_current(NO_ENCODER)).training
        _, _, test_path = GIS.files
        questions = list(forum.read_threads(test_path))[:RANKED_QUESTION_COUNT]
        for preset in PRESET_NAMES:
            benchmark_preset(preset, training, questions)


if __name__ == "__main__":
    main()
