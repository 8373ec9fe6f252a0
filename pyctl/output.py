"""Print a service's result as JSON or as plain text."""

import dataclasses
import json
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import click

from scx_policies.text import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def plain(result: Any) -> Any:
    """Dataclasses as dicts. A field named like `class_` loses its underscore."""
    if dataclasses.is_dataclass(result):
        fields = dataclasses.fields(result)
        return {field.name.rstrip("_"): plain(getattr(result, field.name)) for field in fields}
    if isinstance(result, str) and not result.isascii():
        # A file name that is not UTF-8 holds lone surrogates, which strict JSON readers refuse.
        return result.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    if isinstance(result, dict):
        return {plain(key): plain(value) for key, value in result.items()}
    if isinstance(result, list | tuple):
        return [plain(item) for item in result]
    return result


def print_json(result: Any) -> None:
    click.echo(json.dumps(plain(result), default=str, allow_nan=False))


def warn(message: str) -> None:
    click.echo(f"warning: {printable(message)}", err=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. A heading that starts with `>` aligns its column to the right."""
    lines = [[title.lstrip(">") for title in header]]
    lines += [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, title: str, width: int) -> str:
        padding = " " * (width - _width(cell))
        return padding + cell if title.startswith(">") else cell + padding

    click.echo("\n".join("  ".join(map(padded, line, header, widths)).rstrip() for line in lines))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
