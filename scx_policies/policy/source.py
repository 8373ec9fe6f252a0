"""A policy file's text, and the line on which each of its keys stands."""

import codecs
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from scx_policies.errors import UsageError
from scx_policies.policy.values import Invalid

MAX_FILE_BYTES = 512 * 1024
MAX_DEPTH = 16

Keys = tuple[str | int, ...]  # the way to a value: ("class", 0, "match", 2, "comm")

# An unclosed string matches too, or each of its quotes would start another search to the end.
_STRING = "|".join(
    [
        r'"""(?:[^\\]|\\.?)*?(?:"{3,5}|\Z)',
        r"'''.*?(?:'{3,5}|\Z)",
        r'"(?:[^"\\\n]|\\.)*+"?',
        r"'[^'\n]*+'?",
    ]
)
_COMMENT = r"#[^\n]*"
_TOKEN = re.compile(rf"{_STRING}|{_COMMENT}|[\[\]{{}}=,.\n]|[^\s\[\]{{}}=,.#\"']+", re.DOTALL)
_QUOTED = re.compile(f"{_STRING}|{_COMMENT}", re.DOTALL)
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+[\w-]*+[ \t]*+){{{MAX_DEPTH}}}")


class PolicyError(UsageError):
    """A policy cannot be read or is not valid."""

    def __init__(
        self, problem: str, fix: str, file: str, line: int | None = None, key: str | None = None
    ) -> None:
        where = f"{file}:{line}" if line else file
        super().__init__(f"{where}: {key}: {problem}" if key else f"{where}: {problem}", fix)
        self.problem, self.file, self.line, self.key = problem, file, line, key


class Source:
    def __init__(self, text: str, file: str) -> None:
        self.text = re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))
        self.file = file

    @classmethod
    def read(cls, path: Path, file: str) -> "Source":
        try:
            with path.open("rb") as stream:
                raw = stream.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise PolicyError(str(error.strerror), "Name a readable policy file.", file) from None
        if len(raw) > MAX_FILE_BYTES:
            problem = f"the file is larger than the limit of {MAX_FILE_BYTES // 1024} KiB"
            raise PolicyError(problem, "Check that this is the policy that you meant.", file)
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            return cls(raw.decode("utf-16" if wide else "utf-8"), file)
        except UnicodeDecodeError as error:
            line = raw.count(b"\n", 0, error.start) + 1
            raise PolicyError("this is not UTF-8 text", "Save it as UTF-8.", file, line) from None

    def parse(self) -> dict[str, Any]:
        too_deep = PolicyError(
            "keys or brackets nest too deeply", "A policy needs five levels at most.", self.file
        )
        if _LONG_KEY.search(_QUOTED.sub("", self.text)):  # tomllib takes quadratic time on these
            raise too_deep
        try:
            return tomllib.loads(self.text)
        except RecursionError:
            raise too_deep from None
        except ValueError as error:
            raise self._syntax_error(str(error)) from None

    def line_of(self, keys: Keys) -> int | None:
        """Of that key, or else of the nearest table around it."""
        while keys and keys not in self._lines:
            keys = keys[:-1]
        return self._lines.get(keys)

    @cached_property
    def _lines(self) -> dict[Keys, int]:
        return _Locator(self.text).lines

    def _syntax_error(self, message: str) -> PolicyError:
        lines = self.text.rstrip().split("\n")
        found = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)$", message)
        line = min(int(found[1] or len(lines)), len(lines)) if found else None
        problem = message[: found.start()] if found else message
        fix = "Strings need straight quotes, entries need commas, and { } must stay on one line."
        if "overwrite" in problem or "twice" in problem or "Duplicate" in problem:
            fix = "Give each key once, and start each class with [[class]]."
        elif line and "\xa0" in lines[line - 1]:
            fix = "The line holds a no-break space, as copied from a web page. Type a plain one."
        return PolicyError(f"not valid TOML: {problem[:200]}", fix, self.file, line)


@dataclass(frozen=True)
class Place:
    """Where a value stands. Lines are counted only when a message needs one."""

    source: Source
    keys: Keys = ()

    def __truediv__(self, key: str | int) -> "Place":
        return Place(self.source, (*self.keys, key))

    @property
    def line(self) -> int | None:
        return self.source.line_of(self.keys)

    @property
    def key(self) -> str | None:
        return next((key[:60] for key in reversed(self.keys) if isinstance(key, str)), None)

    def error(self, problem: str, fix: str) -> PolicyError:
        return PolicyError(problem, fix, self.source.file, self.line, self.key)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except Invalid as error:
            raise self.error(error.cause, error.fix) from None


class _Locator:
    """Walks text that tomllib has accepted, since tomllib keeps no positions."""

    def __init__(self, text: str) -> None:
        self.lines: dict[Keys, int] = {}
        self._tokens = _TOKEN.finditer(text)
        self._token, self._line = "", 1
        self._latest: dict[Keys, int] = {}  # the index of the open table in each [[array]]
        table: Keys = ()
        self._advance()
        while self._token:
            if self._token == "\n":
                self._advance()
            elif self._token == "[":
                table = self._header()
            else:
                self._pair(table)

    def _advance(self) -> None:
        self._line += self._token.count("\n")
        self._token = next((t[0] for t in self._tokens if not t[0].startswith("#")), "")

    def _header(self) -> Keys:
        brackets = 0
        while self._token == "[":
            brackets += 1
            self._advance()
        keys = self._key(())
        if brackets == 2:
            self._latest[keys] = self._latest.get(keys, -1) + 1
            keys += (self._latest[keys],)
        self.lines[keys] = self._line
        while self._token == "]":
            self._advance()
        return keys

    def _key(self, keys: Keys) -> Keys:
        while self._token not in ("=", "]", ""):
            if self._token != ".":
                keys += (*tomllib.loads(f"{self._token}=0"),)
                self.lines.setdefault(keys, self._line)
            elif keys in self._latest:
                keys += (self._latest[keys],)
            self._advance()
        return keys

    def _pair(self, table: Keys) -> None:
        keys = self._key(table)
        self._advance()
        self._value(keys)

    def _value(self, keys: Keys) -> None:
        self.lines.setdefault(keys, self._line)
        closing = {"[": "]", "{": "}"}.get(self._token)
        if not closing:
            while self._token not in (",", "]", "}", "\n", ""):
                self._advance()
            return
        self._advance()
        index = 0
        while self._token not in (closing, ""):
            if self._token in (",", "\n"):
                self._advance()
            elif closing == "}":
                self._pair(keys)
            else:
                self._value((*keys, index))
                index += 1
        self._advance()
