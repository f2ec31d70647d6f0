"""Read a file that a user wrote, and report all of its mistakes at once, each with its line and key."""

import copy
import re
import tomllib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from farm.config.toml.lines import Key, key_lines
from farm.config.toml.text import PastLimit, parse_toml
from farm.errors import InputError, did_you_mean
from farm.text import decode, shortened

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

Model = TypeVar("Model", bound=BaseModel)

_MOST_SHOWN = 50
# Advice takes a while to find, and a file with more mistakes than this is not worth the wait.
_MOST_FOUND = 1000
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


class TomlFile:
    def __init__(self, path: Path, if_missing: str, most_mib: int = 1) -> None:
        self.path = path
        self.text = decode_text(path, _read(path, if_missing, most_mib))
        self._problems: dict[tuple[Key, str], None] = {}
        try:
            self.data = parse_toml(self.text, most_mib)
        except tomllib.TOMLDecodeError as error:
            raise self._syntax_error(str(error)) from None
        except PastLimit as error:
            raise InputError(f"{path}:{error.line}: {error}.", "Simplify it.") from None
        except ValueError:
            raise InputError(f"{path}: A number is too long.", "Shorten it.") from None

    def _syntax_error(self, message: str) -> InputError:
        place = re.search(r" \(at line (\d+), column \d+\)| \(at end of document\)", message)
        lines = self.text.split("\n")
        line = int(place[1]) if place and place[1] else len(self.text.rstrip().split("\n"))
        advice = "Correct the TOML there."
        if re.search("[\u201c\u201d\u2018\u2019]", lines[line - 1]):
            advice = "Replace the curly quotes with straight ones."
        elif re.search("[\u00a0\u200b\ufeff]", lines[line - 1]):
            advice = "Replace the no-break or invisible space on that line with a plain one."
        elif lines[line - 1].lstrip().startswith("```"):
            advice = "Remove the lines of backticks, which belong to Markdown."
        elif "\\" in lines[line - 1]:
            advice = "Put text that holds backslashes in single quotes."
        return InputError(f"{self.path}:{line}: {message[: place.start() if place else None]}.", advice)

    @cached_property
    def _lines(self) -> dict[Key, int]:
        return key_lines(self.text)

    def _line(self, key: Key) -> int:
        return next((self._lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self._lines), 1)

    def describe(self, key: Key, text: str) -> str:
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]
        return f"{self.path}:{self._line(key)}: {shortened(name, 200) + ': ' if name else ''}{text}"

    def complain(self, key: Key, text: str) -> None:
        self._problems[key, shortened(text, 4000)] = None
        if len(self._problems) > _MOST_FOUND:
            raise self.error()

    def has_problems(self, *under: str) -> bool:
        return any(key[: len(under)] == under for key, _ in self._problems)

    def error(self) -> InputError:
        problems = sorted(self._problems, key=lambda problem: (self._line(problem[0]), str(problem[0])))
        lines = [self.describe(key, text) for key, text in problems[:_MOST_SHOWN]]
        if len(problems) > 1:
            count = f"over {_MOST_FOUND:,}" if len(problems) > _MOST_FOUND else len(problems)
            lines.insert(0, f"{self.path} has {count} mistakes:")
        return InputError("\n".join(lines))

    def raise_problems(self) -> None:
        if self._problems:
            raise self.error()

    def validate(self, model: type[Model]) -> Model:
        """The file without its faulty values, so that later checks can add their findings too.

        Call `raise_problems` before acting on it.
        """
        try:
            return model.model_validate(self.data)
        except ValidationError as error:
            faults = [(_key_in(self.data, fault), fault) for fault in error.errors(include_url=False)]
        for key, fault in faults:
            self.complain(key, _explain(model, fault))
        rest = copy.deepcopy(self.data)
        while sum(_remove(rest, key) for key in _last_first([key for key, _ in faults])):
            try:
                return model.model_validate(rest)
            except ValidationError as error:
                faults = [(_key_in(rest, fault), fault) for fault in error.errors()]
        raise self.error()


def _read(path: Path, if_missing: str, most_mib: int) -> bytes:
    try:
        with path.open("rb") as stream:
            content = stream.read((most_mib << 20) + 1)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.", if_missing) from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.", "Name a readable file.") from None
    if len(content) > most_mib << 20:
        raise InputError(f"{path} is larger than {most_mib} MiB.", "Check that this is the right file.")
    return content


def decode_text(path: Path, content: bytes) -> str:
    try:
        return re.sub(r"\r+\n?", "\n", decode(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: This is not UTF-8 text.", "Save the file as UTF-8.") from None


def _last_first(keys: list[Key]) -> list[Key]:
    return sorted(set(keys), key=lambda key: [(isinstance(part, int), part) for part in key], reverse=True)


def _remove(data: Any, key: Key) -> bool:
    try:
        for part in key[:-1]:
            data = data[part]
        del data[key[-1]]
    except (KeyError, IndexError):
        return False
    return True


def _key_in(data: Any, fault: "ErrorDetails") -> Key:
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


def _explain(model: type[BaseModel], fault: "ErrorDetails") -> str:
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
