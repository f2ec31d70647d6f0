"""The line on which each key of a valid TOML text stands, which `tomllib` does not tell."""

import re
import tomllib
from collections import Counter

Key = tuple[str | int, ...]

_TOKEN = re.compile(
    r'''\s+|\#[^\n]*|("""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|[][{}=,.]|[^][\s{}=,.\#]+)''',
    re.DOTALL,
)


def key_lines(text: str) -> dict[Key, int]:
    return _Scanner(text).document()


class _Scanner:
    def __init__(self, text: str) -> None:
        self.tokens: list[tuple[str, int]] = []
        self.lines: dict[Key, int] = {}
        line = 1
        for match in _TOKEN.finditer(text):
            if match[1]:
                self.tokens.append((match[1], line))
            line += match[0].count("\n")
        self.tokens.append(("", line + 1))
        self.tokens.reverse()

    def document(self) -> dict[Key, int]:
        table: Key = ()
        counts: Counter[Key] = Counter()
        while self.tokens[-1][0]:
            line = self.tokens[-1][1]
            if not self._take("["):
                self._pair(table)
                continue
            is_array = self._take("[")
            *parents, last = self._names()
            table = ()
            for name in parents:
                table += (name,)
                table += (counts[table] - 1,) if table in counts else ()
            table += (last,)
            if is_array:
                counts[table] += 1
                table += (counts[table] - 1,)
            self._mark(table, line)
            while self._take("]"):
                pass
        return self.lines

    def _take(self, token: str) -> bool:
        return self.tokens[-1][0] == token and bool(self.tokens.pop())

    def _names(self) -> list[str]:
        names = [self.tokens.pop()[0]]
        while self._take("."):
            names.append(self.tokens.pop()[0])
        return [tomllib.loads(f"x={name}")["x"] if name[0] in "'\"" else name for name in names]

    def _mark(self, key: Key, line: int) -> None:
        for length in range(1, len(key) + 1):
            self.lines.setdefault(key[:length], line)

    def _pair(self, table: Key) -> None:
        key = (*table, *self._names())
        self._take("=")
        self._value(key)

    def _value(self, key: Key) -> None:
        token, line = self.tokens.pop()
        self._mark(key, line)
        if token == "[":
            index = 0
            while not self._take("]"):
                self._value((*key, index))
                self._take(",")
                index += 1
        elif token == "{":
            while not self._take("}"):
                self._pair(key)
                self._take(",")
        elif token[0] not in "'\"":
            # A number or a date is several tokens.
            while self.tokens[-1][1] == line and self.tokens[-1][0] not in (",", "]", "}"):
                self.tokens.pop()
