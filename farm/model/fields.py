"""The kinds of value that the files share."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, WithJsonSchema

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}


class Table(BaseModel):
    """A TOML table, read strictly."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


def parse_duration(value: object) -> float:
    if isinstance(value, str) and re.fullmatch(r"(\s*\d{1,9}(\.\d+)?\s*[smhd])+\s*", value):
        seconds = sum(float(n) * _SECONDS[unit] for n, unit in re.findall(r"([\d.]+)\s*([smhd])", value))
        if seconds > 0:
            return seconds
    raise ValueError(f'{value!r} is not a length of time. Write one such as "90s", "20m" or "6h30m".')


def parse_size(value: object) -> int:
    if isinstance(value, str) and (
        match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([kmgt])i?b?", value.lower())
    ):
        size = int(float(match[1]) * 1024 ** _POWERS[match[2]])
        if size > 0:
            return size
    raise ValueError(f'{value!r} is not a size. Write one such as "512M" or "16G".')


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _plain(text: str) -> str:
    if "\0" in text:
        raise ValueError("Text cannot hold a NUL character. Remove it.")
    return text


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("This cannot be empty. Give a value, or remove it.")
    return text


def no_number(advice: str) -> BeforeValidator:
    """For versions, which lose a last 0 without their quotes."""

    def check(value: Any) -> Any:
        if isinstance(value, int | float):
            raise ValueError(f"TOML read this as the number {value}. {advice}")
        return value

    return BeforeValidator(check)


def matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not allowed here. {advice}")
        return text

    return AfterValidator(check)


Listed = BeforeValidator(as_list)
STRINGS = WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]})

AnyText = Annotated[str, AfterValidator(_plain)]
Text = Annotated[AnyText, AfterValidator(_filled)]
Texts = Annotated[list[Text], Listed, STRINGS]
Duration = Annotated[float, BeforeValidator(parse_duration), WithJsonSchema({"type": "string"})]
Size = Annotated[int, BeforeValidator(parse_size), WithJsonSchema({"type": "string"})]
Name = Annotated[str, matching(r"[A-Za-z0-9][\w.-]{0,62}", "Use letters, digits, '.', '_' and '-'.")]
Variable = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "Give the name of an environment variable.")]
Sha256 = Annotated[
    str, matching(r"[0-9a-fA-F]{64}", "A sha256 is 64 hexadecimal digits."), AfterValidator(str.lower)
]


def one_or_many(item: Any) -> Any:
    """The type of a list whose brackets may be left out around a single string."""
    return Annotated[list[item], Listed, STRINGS]


def not_empty(problem: str) -> AfterValidator:
    def check(values: list[Any]) -> list[Any]:
        if not values:
            raise ValueError(problem)
        return values

    return AfterValidator(check)


def path_inside(text: str) -> PurePosixPath | None:
    """A path relative to the source, written with either slash. None if it leads out."""
    path = PurePosixPath(text.replace("\\", "/"))
    return None if path.is_absolute() or ".." in path.parts else path
