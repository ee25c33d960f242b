"""Measure which features predict that an answer is false: `python -m benchmarks.evidence`.

Each feature group is evaluated with logistic regression, cross-validated by thread on the train and
dev splits of SemEval-2019 Task 8. The Qatar Living corpus provides the related threads. Requires
the `neural` extra.
"""

import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModelForSequenceClassification

from threadwise import Forum
from threadwise.checking.checker import Checker
from threadwise.checking.claims import AnswerClaims
from threadwise.checking.evidence import ClaimAssessment
from threadwise.checking.folds import split_folds
from threadwise.checking.stance import MIN_TOPIC_SIMILARITY
from threadwise.checking.tasks import Post, Task
from threadwise.checking.training import FOLD_COUNT
from threadwise.evaluation.bootstrap import Estimate
from threadwise.neural.pretrained import load_pretrained
from threadwise.store.posts import iterate_threads
from threadwise.timestamps import DAY_SECONDS
from training.examples import FORUM_PATHS, load_relevance_threads, load_unfiltered_answer_threads
from training.rebuild import open_untrained_checker

NLI_MODEL_NAME = "cross-encoder/nli-deberta-v3-xsmall"
NLI_LABELS = ("contradiction", "entailment")
MAX_NLI_PAIR_COUNT = 4  # per answer
CROSS_VALIDATION_REPEAT_COUNT = 5
AUC_RESAMPLE_COUNT = 300
# With otherwise zero weights, this bias classifies every reply as a factual claim.
ALWAYS_CLAIM_BIAS = np.array([1, -1], np.float32)


@dataclass(frozen=True, slots=True)
class LabelledClaim:
    """An answer labelled true or false. `nli_pairs` holds (evidence, claim) sentence pairs."""

    post: Post
    assessment: ClaimAssessment
    nli_pairs: list[tuple[str, str]]


def evaluate_feature_groups() -> None:
    """Print the AUC of each feature group, alone and combined with the agreement features."""
    with open_untrained_checker(Task.ANSWERS) as untrained_checker:
        # Bypass claim detection, so that its errors do not affect the comparison.
        classifier = replace(untrained_checker.classifier, bias=ALWAYS_CLAIM_BIAS)
        checker = untrained_checker.replace_classifier(classifier)
        labelled_claims = _collect_labelled_claims(checker)
        posts = [claim.post for claim in labelled_claims]
        embeddings = checker.encode([("", post.text) for post in posts]).astype(float)
    feature_groups = _compute_feature_groups(labelled_claims)

    is_false = np.array([post.label == "false" for post in posts])
    has_conflict = np.array([bool(claim.assessment.conflicts) for claim in labelled_claims])
    print(f"{len(posts)} claims, {is_false.sum()} false")
    print(
        f"{has_conflict.sum()} have a conflict, of which {is_false[has_conflict].sum()} are false"
    )

    # Without balanced class weights, each fold's class ratio would shift its scores.
    regression = LogisticRegression(class_weight="balanced")
    _print_auc("text", regression, embeddings, posts, is_false)
    for name, features in feature_groups.items():
        _print_auc(name, make_pipeline(StandardScaler(), regression), features, posts, is_false)


def compare_vote_scores() -> None:
    """Print Beer's vote scores by finding. No dataset has both votes and veracity labels."""
    scores_by_finding = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory, Forum(directory) as forum:
        forum.import_(FORUM_PATHS["beer"])
        threads = list(iterate_threads(forum.directory.store))
        verdicts = forum.check_threads(thread.id for thread in threads)
        for post, verdict in zip(Task.ANSWERS.list_posts(threads), verdicts, strict=True):
            scores_by_finding[verdict.finding].append(post.answer.score)
    for finding, scores in scores_by_finding.items():
        negative_count = np.less(scores, 0).sum()
        print(
            f"Beer, {finding}: {len(scores)} answers, mean score {np.mean(scores):.1f}, "
            f"{negative_count} below 0"
        )


def _collect_labelled_claims(checker: Checker) -> list[LabelledClaim]:
    """Retrieve the evidence for each answer that is labelled true or false."""
    labelled_claims = []
    for thread in load_unfiltered_answer_threads():
        thread_assessment = checker.assess_claims(thread)
        candidates = [assessment.claims for assessment in thread_assessment.assessments]
        for thread_id in thread_assessment.related_thread_ids:
            candidates.extend(checker.get_stored_claims(thread_id))
        for assessment in thread_assessment.assessments:
            post = Post(thread, assessment.claims.answer)
            if post.label != "nonfactual":
                nli_pairs = _select_nli_pairs(assessment.claims, candidates)
                labelled_claims.append(LabelledClaim(post, assessment, nli_pairs))
    return labelled_claims


def _select_nli_pairs(
    claims: AnswerClaims, candidates: Sequence[AnswerClaims]
) -> list[tuple[str, str]]:
    """Return the most similar (evidence, claim) sentence pairs from independent `candidates`."""
    scored_pairs = set()
    for candidate in candidates:
        if not candidate.is_independent_of(claims):
            continue
        similarities = claims.embeddings @ candidate.embeddings.T
        for row, column in np.argwhere(similarities >= MIN_TOPIC_SIMILARITY):
            pair = (candidate.sentences[column].text, claims.sentences[row].text)
            scored_pairs.add((similarities[row, column], pair))
    return [pair for _, pair in sorted(scored_pairs, reverse=True)[:MAX_NLI_PAIR_COUNT]]


def _compute_feature_groups(labelled_claims: Sequence[LabelledClaim]) -> dict[str, np.ndarray]:
    """Return feature matrices with one row per claim, by group name."""
    posts = [claim.post for claim in labelled_claims]
    agreement_features = _compute_agreement_features(labelled_claims)
    other_groups = {
        "entailment": _compute_nli_features(labelled_claims),
        "author history": _compute_author_features(posts),
        "age": _compute_time_features(posts),
    }
    combined_groups = {
        f"agreement and {name}": np.hstack([agreement_features, features])
        for name, features in other_groups.items()
    }
    return {"agreement": agreement_features, **other_groups, **combined_groups}


def _compute_agreement_features(labelled_claims: Sequence[LabelledClaim]) -> np.ndarray:
    """Return log1p of each claim's conflict count, agreement count and conflict score."""
    assessments = [claim.assessment for claim in labelled_claims]
    rows = [[len(a.conflicts), len(a.agreements), a.conflict_score] for a in assessments]
    return np.log1p(rows)


def _compute_nli_features(labelled_claims: Sequence[LabelledClaim]) -> np.ndarray:
    """Return each claim's maximum probability of each of `NLI_LABELS` over its sentence pairs."""
    model, tokenizer = load_pretrained(NLI_MODEL_NAME, AutoModelForSequenceClassification)
    label_indices = [model.config.label2id[label] for label in NLI_LABELS]
    features = np.zeros((len(labelled_claims), len(NLI_LABELS)))
    start_time = time.process_time()
    for index, claim in enumerate(labelled_claims):
        if not claim.nli_pairs:
            continue
        inputs = tokenizer(claim.nli_pairs, padding=True, return_tensors="pt")
        with torch.no_grad():
            probabilities = model(**inputs).logits.softmax(dim=1)
        features[index] = probabilities.amax(dim=0)[label_indices]
    seconds_per_claim = (time.process_time() - start_time) / len(labelled_claims)
    print(f"Entailment: {seconds_per_claim:.2f} CPU seconds per answer")
    return features


def _compute_author_features(posts: Sequence[Post]) -> np.ndarray:
    """Return for each author: is anonymous, log count of earlier replies, fraction relevant."""
    replies_by_author = defaultdict(list)
    for relevance_thread in load_relevance_threads():
        for answer, is_relevant in relevance_thread.labelled_answers:
            if answer.author and answer.created:
                replies_by_author[answer.author].append((answer.created, is_relevant))
    rows = []
    for post in posts:
        earlier_relevance = [
            is_relevant
            for created, is_relevant in replies_by_author[post.answer.author]
            if created < post.answer.created
        ]
        reply_count = len(earlier_relevance)
        relevant_fraction = (sum(earlier_relevance) + 1) / (reply_count + 2)  # Laplace smoothing
        rows.append([post.answer.author is None, np.log1p(reply_count), relevant_fraction])
    return np.array(rows)


def _compute_time_features(posts: Sequence[Post]) -> np.ndarray:
    """Return each answer's timestamp, and log1p of its delay after the question in days."""
    rows = []
    for post in posts:
        delay_days = (post.answer.created - post.thread.created) / DAY_SECONDS
        rows.append([post.answer.created, np.log1p(delay_days)])
    return np.array(rows)


def _print_auc(
    name: str,
    model: BaseEstimator,
    features: np.ndarray,
    posts: Sequence[Post],
    is_false: np.ndarray,
) -> None:
    """Print the AUC of the out-of-fold log odds, averaged over repeated cross-validation."""
    log_odds_by_repeat = []
    for seed in range(CROSS_VALIDATION_REPEAT_COUNT):
        splits = split_folds(posts, FOLD_COUNT, seed)
        log_odds_by_repeat.append(
            cross_val_predict(model, features, is_false, cv=splits, method="decision_function")
        )
    auc = _estimate_auc(posts, is_false, np.mean(log_odds_by_repeat, axis=0))
    print(f"{name}: AUC {auc.value:.2f} ({auc.low:.2f}-{auc.high:.2f})")


def _estimate_auc(posts: Sequence[Post], is_false: np.ndarray, log_odds: np.ndarray) -> Estimate:
    """Return the AUC with a 95% bootstrap interval that resamples whole threads."""
    thread_ids, thread_indices = np.unique([post.thread.id for post in posts], return_inverse=True)
    thread_count = len(thread_ids)
    uniform_probabilities = np.full(thread_count, 1 / thread_count)
    rng = np.random.default_rng(0)
    resampled_aucs = [
        roc_auc_score(is_false, log_odds, sample_weight=thread_weights[thread_indices])
        for thread_weights in rng.multinomial(
            thread_count, uniform_probabilities, AUC_RESAMPLE_COUNT
        )
    ]
    return Estimate.from_resamples(roc_auc_score(is_false, log_odds), np.array(resampled_aucs))


def main() -> None:
    evaluate_feature_groups()
    compare_vote_scores()


if __name__ == "__main__":
    main()
