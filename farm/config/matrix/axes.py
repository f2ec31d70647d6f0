"""The `[matrix]` table."""

import re
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, WithJsonSchema

from farm.errors import did_you_mean
from farm.model.fields import Listed, Table, not_empty
from farm.model.interpreter import INTERPRETERS
from farm.platforms import TARGETS, here

PLATFORMS: tuple[str, ...] = tuple(TARGETS)


def native_platform() -> str:
    """Linux on this processor."""
    return here.default_target().name


def cuda_of(accelerator: str) -> str | None:
    """The version, such as `12.9`."""
    return None if accelerator == "cpu" else f"{accelerator[2:-1]}.{accelerator[-1]}"


def axis_value(axis: str, value: object) -> str:
    """A value of any axis, as text."""
    if isinstance(value, float):
        meant = "3.10" if value == 3.1 else value
        raise ValueError(
            f'TOML reads this as the number {value}, losing any last 0. Write "{meant}" in quotes.'
        )
    if not isinstance(value, str | int):
        raise ValueError(f"{repr(value)[:60]} is of the wrong type. Write text in quotes.")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if axis == "python" and text not in INTERPRETERS:
        raise ValueError(f'{text!r} is not a Python from 3.6 on. Write the version in two parts, as "3.12".')
    if axis == "accelerator" and not re.fullmatch(r"cpu|cu[1-9][0-9]{1,2}", text):
        raise ValueError(f'{text!r} is not an accelerator. Write "cpu", or for CUDA 12.9 "cu129".')
    if axis == "platform" and text not in TARGETS:
        raise ValueError(f"{text!r} is not a platform. {did_you_mean(text, TARGETS)}")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,47}", text):
        raise ValueError(
            f"{text[:60]!r} cannot be part of a cell's id. Use up to 48 letters, digits and _.+-"
        )
    return text


def _value_of(axis: str) -> BeforeValidator:
    return BeforeValidator(lambda value: axis_value(axis, value))


_SCALAR = {"type": ["string", "integer", "boolean"]}
_ONE_OR_MANY = WithJsonSchema({"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]})
_Value = Annotated[str, _value_of(""), WithJsonSchema(_SCALAR)]
_Rows = Annotated[list[dict[str, _Value]], Listed]
_Filled = not_empty("An empty axis leaves no cells. Give it a value.")


class Axes(Table):
    """One cell is built for each combination of values. Any further key is an axis too."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[list[_Value], Listed, _Filled, _ONE_OR_MANY]]

    python: Annotated[list[Annotated[str, _value_of("python")]], Listed, _Filled, _ONE_OR_MANY] = []
    """CPython versions, such as `"3.12"`."""
    accelerator: Annotated[list[Annotated[str, _value_of("accelerator")]], Listed, _Filled, _ONE_OR_MANY] = [
        "cpu"
    ]
    """`"cpu"`, or a CUDA version such as `"cu129"`."""
    platform: Annotated[list[Annotated[str, _value_of("platform")]], Listed, _Filled, _ONE_OR_MANY] = []
    """`"linux_x86_64"`, `"linux_aarch64"` or `"win_amd64"`. By default Linux on this processor."""
    exclude: _Rows = []
    """Combinations to leave out."""
    include: _Rows = []
    """Values to add to the cells that match, or else further cells."""
