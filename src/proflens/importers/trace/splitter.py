"""Cuts the text of a trace into batches of whole events for the JSON parser.

A batch ends where one event seems to end and the next to begin. If the guess is wrong, or the text is
invalid, the batch does not parse, and only then is it taken apart event by event.
"""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from proflens.base.errors import ProflensError
from proflens.importers.trace.repair import repair
from proflens.importers.trace.schema import Event, Header

MAX_EVENT = 16 << 20  # bytes; also the most that may stand before or after the list of events
MAX_DEPTH = 200

_OPENING = re.compile(rb'"traceEvents"\s*+:\s*+\[')
_NEXT_EVENT = rb'\s*+,?\s*+\{\s*+"[^"\\\n]{1,64}"\s*+:'  # cannot stand inside a valid string
_BOUNDARY = re.compile(rb"\}(?=%s)" % _NEXT_EVENT)
_POSSIBLE_END = re.compile(rb'\}(?=%s|\s*+,?\s*+(?:\]\s*+(?:[}"]|,\s*+"|\Z)|\Z))' % _NEXT_EVENT)
_GAP = re.compile(rb"[\s,]*+")
_SCALARS = rb'(?:[-+.,:\s\deE]++|"(?:[^"\\]++|\\.)*+"|true|false|null)*+'
_BRACKET = re.compile(rb"%s([\[\]{}])" % _SCALARS, re.DOTALL)
_UNFINISHED = re.compile(rb'%s(?:"|[a-z]{0,4}\Z)' % _SCALARS, re.DOTALL)
_ARGS = re.compile(rb',\s*+"args"\s*+:')
_LAST_COMMA = re.compile(rb",\s*+\}\s*+\Z")
_STEPS = bytes(1 if byte in b"[{" else 255 for byte in range(256))
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))

_INVALID = (msgspec.MsgspecError, UnicodeDecodeError)
_decode_batch = msgspec.json.Decoder(list[Event], strict=False).decode
_decode_event = msgspec.json.Decoder(Event, strict=False).decode


class Batch(NamedTuple):
    events: list[Event]
    text: bytes  # the same events as valid JSON


class Splitter:
    """`header`, `closed` and the counts are final once `batches` has run out."""

    def __init__(self, pieces: Iterator[bytes], path: str) -> None:
        self.header = Header()
        self.closed = False  # the list of events had its end
        self.header_lost = False
        self.unread: list[str] = []  # members of the header
        self.repaired = 0
        self.skipped = 0
        self._pieces, self._path = pieces, path
        self._buffer = b""
        self._more = True

    def batches(self) -> Iterator[Batch]:
        try:
            bare_list = self._open()
            while not self.closed and (self._buffer or self._more):
                self._read()
                if cut := self._last_boundary():
                    yield self._all_at_once(cut) or self._one_by_one(cut)
                elif not self._more or len(self._buffer) > MAX_EVENT:
                    yield self._one_by_one(len(self._buffer))
            if self.closed:
                self._close(bare_list)
        except RecursionError:
            raise self._too_deep() from None

    def _read(self) -> None:
        """Adds a piece, or doubles a long buffer, so that searching it again and again stays linear."""
        parts, wanted = [self._buffer], min(len(self._buffer), MAX_EVENT // 4) or 1
        while wanted > 0 and self._more:
            if (piece := next(self._pieces, None)) is None:
                self._more = False
            else:
                parts.append(piece)
                wanted -= len(piece)
        self._buffer = b"".join(parts)

    def _open(self) -> bool:
        """Consumes all that precedes the first event. True for a list without an object around it."""
        while self._more and len(self._buffer) <= MAX_EVENT:
            self._read()
            self._buffer = self._buffer.lstrip()
            if self._buffer.startswith(b"["):
                self._buffer = self._buffer[1:]
                return True
            if self._buffer[:1] not in (b"{", b""):
                raise ProflensError(f"{self._path} is not a PyTorch trace: it does not hold JSON")
            if opening := _OPENING.search(self._buffer):
                self._read_header(self._buffer[: opening.end()] + b"]}")
                self._buffer = self._buffer[opening.end() :]
                return False
        if not self._buffer:
            raise ProflensError(f"{self._path} is empty")
        if _depth(self._buffer) > MAX_DEPTH:
            raise self._too_deep()
        if re.match(rb'{\s*"schema":\s*\d+,\s*"complete"', self._buffer):
            raise ProflensError(
                f"{self._path} is a JSON report, which cannot be reopened; save a .proflens file"
            )
        raise ProflensError(f"{self._path} is not a PyTorch trace: it has no list of traceEvents")

    def _close(self, bare_list: bool) -> None:
        while self._more and len(self._buffer) <= MAX_EVENT:
            self._read()
        if not bare_list:
            self._read_header(b'{"traceEvents":[]' + _LAST_COMMA.sub(b"}", self._buffer))

    def _read_header(self, text: bytes) -> None:
        """Takes each member on its own, so that a bad one does not lose the others."""
        if _depth(text) > MAX_DEPTH:
            raise self._too_deep()
        for mend in (bytes, repair):
            with suppress(*_INVALID):
                members = msgspec.json.decode(mend(text), type=dict[str, msgspec.Raw])
                self.repaired += mend is repair
                break
        else:
            self.header_lost = True
            return
        for field in msgspec.structs.fields(Header):
            if field.encode_name in members:
                try:
                    value: Any = msgspec.json.decode(
                        members[field.encode_name], type=field.type, strict=False
                    )
                    setattr(self.header, field.name, value)
                except _INVALID:
                    if bytes(members[field.encode_name]) != b"null":
                        self.unread.append(field.encode_name)

    def _last_boundary(self) -> int:
        for start in (max(len(self._buffer) - 4096, 0), 0):
            if ends := [found.end() for found in _BOUNDARY.finditer(self._buffer, start)]:
                return ends[-1]
        return 0

    def _all_at_once(self, cut: int) -> Batch | None:
        text = b"".join((b"[", memoryview(self._buffer)[_skip_gap(self._buffer, 0) : cut], b"]"))
        if len(text) > MAX_EVENT or _depth(text) > MAX_DEPTH:
            return None
        try:
            events = _decode_batch(text)
        except _INVALID:
            return None
        self._buffer = self._buffer[cut:]
        return Batch(events, text)

    def _one_by_one(self, cut: int) -> Batch:
        buffer, events, texts = self._buffer, [], []
        at = _skip_gap(buffer, 0)
        while at < cut:
            if buffer[at] == ord("]"):
                self.closed, at = True, at + 1
                break
            end, found = self._event_at(at)
            if (end or len(buffer)) - at > MAX_EVENT:
                raise ProflensError(
                    f"{self._path} has an event of more than {MAX_EVENT >> 20} MiB, the limit"
                )
            if not end:  # its end is yet to be read, or was cut off
                at = at if self._more else len(buffer)
                break
            if found:
                events.append(found[0])
                texts.append(found[1])
            else:
                self.skipped += 1
            at = _skip_gap(buffer, end)
        self._buffer = buffer[at:]
        return Batch(events, b"[%b]" % b",".join(texts))

    def _event_at(self, start: int) -> tuple[int, tuple[Event, bytes] | None]:
        """Where the event ends, or 0; and the event, unless it is beyond repair."""
        buffer = self._buffer
        ends = (end.end() for end in _POSSIBLE_END.finditer(buffer, start))
        first = next(ends, 0)
        text = buffer[start:first]
        if text.count(b"[") + text.count(b"{") < MAX_DEPTH and (found := _parsed(text)):
            return first, found
        balanced = self._balanced_end(start)
        if balanced is None:
            return 0, None
        if balanced and (found := _parsed(buffer[start:balanced])):
            return balanced, found
        if self._more and not _BOUNDARY.search(buffer, max(start, balanced - 1)):
            return 0, None
        # With stray quotes, brackets cannot be counted. An open list suggests that the event goes on.
        goes_on = text.count(b"[") > text.count(b"]")
        for end in [balanced] if balanced else [first, *itertools.islice(ends, 16 * goes_on)]:
            if found := self._repaired(buffer[start:end]):
                return end, found
        end = balanced or first
        if not balanced and _skip_gap(buffer, end) == len(buffer):
            return 0, None  # cut off just after an inner object
        args = _ARGS.search(buffer, start, end)
        return end, self._repaired(buffer[start : args.start()] + b"}") if args else None

    def _repaired(self, text: bytes) -> tuple[Event, bytes] | None:
        if len(text) > MAX_EVENT:
            return None
        found = _parsed(repair(text))
        self.repaired += found is not None
        return found

    def _balanced_end(self, at: int) -> int | None:
        """The end of the value at `at`: 0 if it holds something that JSON lacks; None if it is cut off."""
        depth = 0
        while bracket := _BRACKET.match(self._buffer, at):
            depth += 1 if bracket[1] in b"[{" else -1
            at = bracket.end()
            if depth > MAX_DEPTH:
                raise self._too_deep()
            if depth <= 0:
                return at - (depth < 0 and bracket[1] == b"]")  # that one closes the list of events
        return None if _UNFINISHED.match(self._buffer, at) else 0

    def _too_deep(self) -> ProflensError:
        return ProflensError(f"{self._path} nests its values more than {MAX_DEPTH} deep, the limit")


def _parsed(text: bytes) -> tuple[Event, bytes] | None:
    try:
        return _decode_event(text), text
    except _INVALID:
        return None


def _skip_gap(buffer: bytes, at: int) -> int:
    gap = _GAP.match(buffer, at)
    return gap.end() if gap else at


def _depth(text: bytes) -> int:
    """An estimate that takes brackets inside strings for real ones."""
    steps = np.frombuffer(text.translate(_STEPS, _NOT_BRACKETS), np.int8)
    return int(steps.cumsum(dtype=np.int32).max(initial=0))
