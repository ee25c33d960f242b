"""Resolves a model's settings from a preset and overrides: `--set preset=paper --set seed=1`."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from threadwise.errors import InputError

PositiveFiniteFloat = Annotated[float, Field(gt=0, allow_inf_nan=False)]
"""A finite float above zero."""

Presets = Mapping[str, Mapping[str, object]]
"""Setting values by preset name."""


def resolve_settings[SettingsT: BaseModel](
    model_name: str,
    settings_class: type[SettingsT],
    presets: Presets,
    overrides: Mapping[str, object],
    default_preset: str,
) -> SettingsT:
    """Apply `overrides` to a preset, and validate the result as `settings_class`.

    The override named "preset" selects the preset. `model_name` is used in error messages.
    """
    values = {_normalize_name(name): value for name, value in overrides.items()}
    preset = str(values.pop("preset", default_preset))
    if preset not in presets:
        raise InputError(
            f"{model_name} has no preset {preset!r}. Choose from {', '.join(presets)}."
        )
    for name in values:
        if name not in settings_class.model_fields:
            valid_names = ", ".join(["preset", *settings_class.model_fields])
            raise InputError(f"{model_name} has no setting {name!r}. Choose from {valid_names}.")
    try:
        return settings_class.model_validate({**presets[preset], **values})
    except ValidationError as error:
        raise InputError(f"Invalid settings for {model_name}: {_format_errors(error)}.") from None


def _normalize_name(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _format_errors(error: ValidationError) -> str:
    messages = []
    for detail in error.errors():
        location = detail["loc"]  # empty when a validator rejects a combination of settings
        messages.append(f"{location[0]}: {detail['msg']}" if location else detail["msg"])
    return "; ".join(messages)
