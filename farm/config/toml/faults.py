"""pydantic's faults in the user's terms: the key, and what to do about it."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, get_args

from pydantic import BaseModel

from farm.config.toml.lines import Key
from farm.errors import did_you_mean
from farm.shorten import shortened

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

_EXPECTED = {
    "string_type": "text in quotes",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a table",
    "model_type": "a table",
    "model_attributes_type": "a table",
}


def key_in(data: Any, fault: "ErrorDetails") -> Key:
    """The fault's place, without the names that pydantic adds for the branches of a union."""
    key: list[str | int] = []
    for part in fault["loc"]:
        if (isinstance(data, dict) and part in data) or (isinstance(data, list) and isinstance(part, int)):
            key.append(part)
            data = data[part]  # type: ignore[index]
    if fault["type"] == "union_tag_invalid":
        return *key, "kind"
    return (*key, fault["loc"][-1]) if fault["type"] == "missing" else tuple(key)


def _models(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)


def _known_keys(model: type[BaseModel], place: Key) -> set[str]:
    models = [model]
    for part in place:
        fields = [m.model_fields[str(part)] for m in models if part in m.model_fields]
        of_kind = [
            m for m in models if (kind := m.model_fields.get("kind")) and part in get_args(kind.annotation)
        ]
        models = [found for field in fields for found in _models(field.annotation)] or of_kind or models
    return {field.alias or name for m in models for name, field in m.model_fields.items()}


def explain(model: type[BaseModel], fault: "ErrorDetails") -> str:
    kind, value, context = fault["type"], fault["input"], fault.get("ctx", {})
    if kind == "extra_forbidden":
        return f"Unknown key. {did_you_mean(str(fault['loc'][-1]), _known_keys(model, fault['loc'][:-1]))}"
    if kind == "missing":
        return "This is missing. Add it."
    if kind == "value_error":
        return str(context["error"])
    if kind == "union_tag_not_found":
        return 'This has no kind. Add one, such as kind = "local".'
    if kind in ("literal_error", "union_tag_invalid"):
        word = str(context.get("tag", value))
        choices = re.findall(r"'([^']*)'", context.get("expected") or context["expected_tags"])
        return f"{word!r} is not known. {did_you_mean(word, choices)}"
    if kind in _EXPECTED:
        return f"{shortened(repr(value), 60)} is of the wrong type. Write {_EXPECTED[kind]}."
    return f"{fault['msg'].replace('Input', 'This')}. Correct it."
