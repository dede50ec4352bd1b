"""A cursor over the text. Tokens are matched on demand, so a large constant is never split up."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NoReturn, TypeVar

from tilewright.errors import Error, ParseError
from tilewright.ir.core import Location
from tilewright.mlir.limits import MAX_NESTING

T = TypeVar("T")

WORD = re.compile(r"[A-Za-z_][\w.$]*", re.ASCII)
STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"')
_SPACE = re.compile(r"(?:\s++|//[^\n]*+)*+")
_INTEGER = re.compile(r"-?\d{1,40}(?!\d)", re.ASCII)
_TOKEN = re.compile(r"[%#!@^]?[\w.$]{1,40}|.", re.DOTALL)
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
# The closing quote is optional, or a line of open ones would be scanned again from each.
_PIECE = re.compile(rf"{STRING.pattern}?|//[^\n]*+|->|[>=]=|=>|<=|[<>(){{}}\[\]]")
_WIDTH = 60


class Source:
    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text.removeprefix("\ufeff"), name

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def locate(self, position: int) -> Location:
        line = bisect_right(self._starts, position)
        return Location(self.name, line, position - self._starts[line - 1] + 1)

    def position(self, place: Location) -> int | None:
        """The inverse of `locate`, for a place that lies in this text."""
        if place.name != self.name or not 0 < place.line <= len(self._starts) or place.column < 1:
            return None
        return min(self._starts[place.line - 1] + place.column - 1, len(self.text))

    def error(self, position: int, message: str, kind: type[Error] = ParseError) -> Error:
        """An error that gives the place, and shows the line with a mark under the column."""
        place = self.locate(position)
        before = self.text[position - min(place.column - 1, _WIDTH) : position]
        after = self.text[position : position + _WIDTH].partition("\n")[0].rstrip()
        shown = f"  {_printable(before + after)}\n  {' ' * len(before)}^"
        return kind(f"{_printable(f'{place}: {message}'[:2000])}\n{shown}")


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " if c == "\t" else "?" for c in text)


class Scanner:
    """`position` is always at a token, past any space and comments."""

    def __init__(self, source: Source) -> None:
        self.source, self.text = source, source.text
        self.position = self.previous_end = self.deepest = self._depth = 0
        self.move_to(0)

    def move_to(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        assert space is not None
        self.previous_end, self.position = position, space.end()

    @property
    def finished(self) -> bool:
        return self.position == len(self.text)

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        raise self.source.error(self.position if position is None else position, message)

    def expected(self, what: str) -> NoReturn:
        token = _TOKEN.match(self.text, self.position)
        self.fail(f"expected {what}, found {repr(token[0]) if token else 'the end of the file'}")

    def peek(self, token: str) -> bool:
        if not self.text.startswith(token, self.position):
            return False
        word = token[-1].isalnum() and WORD.match(self.text, self.position)
        return not word or word[0] == token

    def accept(self, token: str) -> bool:
        if found := self.peek(token):
            self.move_to(self.position + len(token))
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.expected(repr(token))

    def sees(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.position)

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self.move_to(found.end())
        return found

    def take(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        return self.match(pattern) or self.expected(what)

    def word(self) -> str:
        return self.take(WORD, "a name")[0]

    def integer(self) -> int:
        return int(self.take(_INTEGER, "an integer")[0])

    def string(self) -> str:
        def unescape(match: re.Match[bytes]) -> bytes:
            code = match[1]
            plain = {b"n": b"\n", b"t": b"\t"}.get(code, code)
            return bytes.fromhex(code.decode()) if len(code) == 2 else plain

        text = self.take(STRING, "a string")[0][1:-1]
        if "\\" not in text:
            return text
        return _ESCAPE.sub(unescape, text.encode(errors="replace")).decode(errors="replace")

    def name(self) -> str:
        return self.string() if self.peek('"') else self.word()

    def items(self, opening: str, item: Callable[[], T], closing: str) -> list[T]:
        """A list in brackets, separated by commas, and maybe empty."""
        if opening:
            self.expect(opening)
        found: list[T] = []
        while not self.accept(closing):
            if found and not self.accept(","):
                self.expected(f"',' or {closing!r}")
            found.append(item())
        return found

    def several(self, item: Callable[[], T]) -> list[T]:
        found = [item()]
        while self.accept(","):
            found.append(item())
        return found

    def balanced(self) -> str:
        """Skip from an opening bracket to its partner, and return what lies between."""
        start, depth = self.position, 0
        for piece in _PIECE.finditer(self.text, start):
            depth += (piece[0] in "<({[") - (piece[0] in ">)}]")
            if depth <= 0:
                self.move_to(piece.end())
                return self.text[start + 1 : piece.start()].strip()
        raise self.source.error(start, "this bracket is never closed")

    @contextmanager
    def nested(self, levels: int = 1) -> Iterator[None]:
        if self._depth + levels > MAX_NESTING:
            self.fail(f"nested more than {MAX_NESTING} deep")
        self._depth += levels
        self.deepest = max(self.deepest, self._depth)
        try:
            yield
        finally:
            self._depth -= levels
