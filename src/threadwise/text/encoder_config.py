"""How to compute a model's embeddings, as declared by its sentence-transformers files.

A declaration that changes the result of `SentenceTransformer.encode` is either applied or refused
with a `ValueError`.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadwise.text.encoder_graph import EncoderGraph
from threadwise.text.encoder_name import GRAPH_POOLING, EncoderName
from threadwise.text.pooling import POOLING_MODES

MODEL_CONFIG_FILE = "config_sentence_transformers.json"
TRANSFORMER_CONFIG_FILE = "sentence_bert_config.json"

_DEFAULT_POOLING_DIRECTORY = "1_Pooling"
# Older versions save one flag per mode. Active modes are concatenated in this order.
_MODES_BY_FLAG = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_SUPPORTED_MODULES = ("Transformer", "Pooling", "Normalize")
# These architectures number positions from the padding token's id plus one.
_OFFSET_POSITION_MODEL_TYPES = ("camembert", "mpnet", "roberta", "xlm-roberta", "xlm-roberta-xl")
_EXPORT_ADVICE = "Convert the original model with `threadwise export-encoder`"


@dataclass(frozen=True)
class EncoderConfig:
    """Everything apart from the graph and the tokenizer that determines an embedding."""

    output_name: str
    pooling: str  # modes joined by "+", or GRAPH_POOLING
    max_token_count: int
    prompt: str = ""
    pools_prompt: bool = True
    lowercases: bool = False
    max_dimension: int | None = None


def read_config(
    directory: Path,
    graph: EncoderGraph,
    name: EncoderName,
    max_token_count: int,
    default_pooling: str | None = None,
) -> EncoderConfig:
    """Combine the declarations in `directory` with the options in `name`, which take precedence.

    `default_pooling` applies if neither of them gives a pooling.
    """
    modules = _read_json(directory / "modules.json") or []
    model_config = _read_json(directory / MODEL_CONFIG_FILE)
    pooling_config = _read_pooling_config(directory, modules)
    transformer_config = _read_transformer_config(directory)

    prompt = _get_default_prompt(model_config) if name.prompt is None else name.prompt
    pools_prompt = not prompt or pooling_config.get("include_prompt", True)
    pooling = name.pooling
    if pooling is None and graph.sentence_output and pools_prompt:
        pooling = GRAPH_POOLING
    if pooling != GRAPH_POOLING:
        _validate_modules(modules)
    if pooling is None and not pooling_config:
        pooling = default_pooling
    if pooling is None:
        pooling = _get_declared_pooling(pooling_config, name.source)

    return EncoderConfig(
        output_name=_select_output(graph, pooling),
        pooling=pooling,
        max_token_count=min([max_token_count, *_read_token_limits(directory, transformer_config)]),
        prompt=prompt,
        pools_prompt=pools_prompt,
        lowercases=bool(transformer_config.get("do_lower_case")),
        max_dimension=model_config.get("truncate_dim"),
    )


def read_legacy_config(directory: Path, graph: EncoderGraph, max_token_count: int) -> EncoderConfig:
    """Return what threadwise 0.1.0 used: the first output, pooled by `cls` or else by `mean`."""
    pooling_config = _read_json(directory / _DEFAULT_POOLING_DIRECTORY / "config.json")
    if graph.first_output == graph.sentence_output:
        pooling = GRAPH_POOLING
    elif pooling_config.get("pooling_mode_cls_token"):
        pooling = "cls"
    else:
        pooling = "mean"
    return EncoderConfig(graph.first_output, pooling, max_token_count)


def read_first_position(directory: Path) -> int:
    """Return the value of `position_ids` for a text's first token."""
    config = _read_json(directory / "config.json")
    if config.get("model_type") in _OFFSET_POSITION_MODEL_TYPES:
        return int(config.get("pad_token_id", 1)) + 1
    return 0


def _read_pooling_config(directory: Path, modules: list[dict[str, str]]) -> dict[str, Any]:
    paths = (module["path"] for module in modules if module["type"].endswith(".Pooling"))
    pooling_directory = directory / next(paths, _DEFAULT_POOLING_DIRECTORY)
    return dict(_read_json(pooling_directory / "config.json"))


def _read_transformer_config(directory: Path) -> dict[str, Any]:
    # Early versions named this file after the architecture.
    path = min(
        directory.glob("sentence_*_config.json"), default=directory / TRANSFORMER_CONFIG_FILE
    )
    config = dict(_read_json(path))
    if config.get("processing_kwargs"):
        raise ValueError(f"{path.name} declares processing_kwargs, which are not supported")
    if "message" in (config.get("modality_config") or {}):
        raise ValueError(f"{path.name} declares a chat template, which is not supported")
    return config


def _read_token_limits(directory: Path, transformer_config: dict[str, Any]) -> list[int]:
    tokenizer_limit = _read_json(directory / "tokenizer_config.json").get("model_max_length")
    limits = [transformer_config.get("max_seq_length") or tokenizer_limit]
    position_count = _read_json(directory / "config.json").get("max_position_embeddings")
    if position_count:
        limits.append(position_count - read_first_position(directory))
    # XLNet declares -1 positions, which means that there is no limit.
    return [int(limit) for limit in limits if limit and limit > 0]


def _get_default_prompt(model_config: dict[str, Any]) -> str:
    prompt_name = model_config.get("default_prompt_name")
    if prompt_name is None:
        return ""
    prompts = model_config.get("prompts") or {}
    if prompt_name not in prompts:
        raise ValueError(f"{MODEL_CONFIG_FILE} does not define its default prompt {prompt_name!r}")
    return str(prompts[prompt_name] or "")


def _get_declared_pooling(pooling_config: dict[str, Any], source: str) -> str:
    modes = pooling_config.get("pooling_mode")
    if modes is None:
        modes = [mode for flag, mode in _MODES_BY_FLAG.items() if pooling_config.get(flag)]
    elif isinstance(modes, str):
        modes = [modes]
    if modes and set(modes) <= set(POOLING_MODES):
        return "+".join(modes)
    cause = "it does not declare its pooling"
    if modes:
        cause = f"it declares the unsupported pooling {'+'.join(modes)!r}"
    raise ValueError(f"{cause}. {format_pooling_advice(source)}")


def format_pooling_advice(source: str) -> str:
    """Explain how to name the pooling of the encoder `source`."""
    return (
        "Look up the pooling in the model's card and append it to the name, as in "
        f"'{source}#pooling=mean'. The modes are {', '.join(POOLING_MODES)}"
    )


def _validate_modules(modules: list[dict[str, str]]) -> None:
    """Refuse modules, such as Dense, that pooling the graph's token embeddings would skip."""
    for module in modules:
        package_name, _, class_name = module["type"].rpartition(".")
        is_standard = package_name.startswith("sentence_transformers")
        if not is_standard or class_name not in _SUPPORTED_MODULES:
            raise ValueError(
                f"modules.json declares {module['type']}, which is not applied to the ONNX "
                f"graph's token embeddings. {_EXPORT_ADVICE}"
            )


def _select_output(graph: EncoderGraph, pooling: str) -> str:
    output_name = graph.sentence_output if pooling == GRAPH_POOLING else graph.token_output
    if output_name is None:
        unit = "text" if pooling == GRAPH_POOLING else "token"
        raise ValueError(
            f"pooling {pooling!r} needs an output with one embedding per {unit}, and the ONNX "
            f"graph has none (its first output is {graph.first_output!r})"
        )
    return output_name


def _read_json(path: Path) -> Any:
    """Return the parsed file, or an empty dictionary if the model has no such file."""
    if not path.exists():
        return {}
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON ({error})") from error
