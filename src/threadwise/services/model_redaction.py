"""Removing erased members' hashed ids and words from the saved published baselines.

Only those rankers learn a vocabulary from the forum. The redaction drops every entry that no stored
post uses, so it needs no record of what was erased, and the remaining posts' inputs do not change.
"""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from threadwise.artifacts import MANIFEST_FILENAME, ModelRegistry, read_manifest, write_manifest
from threadwise.rankers.published.base import ARRAYS_FILENAME, TOKENIZER_FILENAME
from threadwise.rankers.published.vocabulary import (
    HashedVocabulary,
    build_question_text,
    tokenize_texts,
)
from threadwise.store import Store, members, posts

MEMBER_DIGEST_ARRAYS = ("members", "askers")
TOKENIZATION_BATCH_SIZE = 1000


def redact_saved_baseline(registry: ModelRegistry, store: Store) -> None:
    """Replace all versions in `registry` by a redacted copy of the current version."""
    previous_versions = registry.list_versions()
    current_version = previous_versions[-1]
    manifest = read_manifest(current_version)
    with registry.create_version() as new_version:
        ignore_manifest = shutil.ignore_patterns(MANIFEST_FILENAME)
        shutil.copytree(current_version, new_version, ignore=ignore_manifest, dirs_exist_ok=True)
        _redact_member_digests(new_version / ARRAYS_FILENAME, store)
        _redact_tokenizer(new_version / TOKENIZER_FILENAME, store)
        write_manifest(new_version, manifest)
    with registry.lock_versions():
        for version in set(previous_versions).intersection(registry.list_versions()):
            shutil.rmtree(version)


def _redact_member_digests(path: Path, store: Store) -> None:
    """Overwrite the digests of members without posts, keeping the sort order and the row count."""
    author_ids = members.list_author_ids(store)
    author_digests = HashedVocabulary.from_names(author_ids, min_frequency=1).digests
    arrays = load_file(path)
    for name in arrays.keys() & MEMBER_DIGEST_ARRAYS:
        digests = arrays[name].copy()
        for row in np.flatnonzero(~np.isin(digests, author_digests)):
            digests[row] = digests[row - 1] + 1 if row else np.iinfo(digests.dtype).min
        arrays[name] = digests
    save_file(arrays, path)


def _redact_tokenizer(path: Path, store: Store) -> None:
    """Remove the BPE merges that no stored post uses, keeping every token id in place."""
    tokenizer = Tokenizer.from_file(str(path))
    used_ids: set[int] = set()
    for texts in batched(_iterate_texts(store), TOKENIZATION_BATCH_SIZE):
        used_ids.update(*tokenize_texts(tokenizer, texts))

    document = json.loads(path.read_bytes())
    model = document["model"]
    parts_by_token: dict[str, list[str]] = defaultdict(list)
    for left, right in model["merges"]:
        parts_by_token[left + right] += [left, right]
    # A token is also needed if it is an intermediate step towards a used token.
    needed_tokens = set()
    pending_tokens = [token for token, token_id in model["vocab"].items() if token_id in used_ids]
    while pending_tokens:
        token = pending_tokens.pop()
        if token not in needed_tokens:
            needed_tokens.add(token)
            pending_tokens += parts_by_token.get(token, ())

    model["merges"] = [pair for pair in model["merges"] if "".join(pair) in needed_tokens]
    for token in parts_by_token.keys() - needed_tokens:
        token_id = model["vocab"].pop(token)
        model["vocab"][f"[UNUSED{token_id}]"] = token_id
    path.write_text(json.dumps(document), encoding="utf-8")


def _iterate_texts(store: Store) -> Iterator[str]:
    for thread in posts.iterate_threads(store):
        yield build_question_text(thread)
        yield thread.body
        yield from thread.tags
        for answer in thread.answers:
            yield answer.body
