"""What torch.compile compiles, how long that takes, and why. All but the time is from Dynamo's own books."""

from __future__ import annotations

import re
import sys
from _thread import get_ident
from collections import Counter
from types import CodeType
from typing import TYPE_CHECKING, Any

from proflens.base import notices
from proflens.recorder import _native, imports
from proflens.recorder.settings import OWN_FOLDER

if TYPE_CHECKING:
    from proflens.recorder.context import Context

_DYNAMO = "torch._dynamo.convert_frame"
_WRAPPERS = "/torch/_dynamo/external_utils.py"  # where Dynamo has the frames that it puts around a module
_MOST_FUNCTIONS, _MOST_SPANS, _MOST_REASONS = 1000, 64, 16
_LONGEST_REASON = 200
# A string as a subscript, unless it names a variable or a part of a module; and any other string.
_KEY = r"""(?<!\bL)(?<!\bG)(?<!_modules)(?<!_parameters)(?<!_buffers)\[b?['"].*?['"]\]"""
_STRING = r"""(?<![\w\[])b?(['"])(?:\\.|(?!\1).)*\1?"""

Key = tuple[str, str, int]  # a function's name, file and first line


class _Function:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()  # for each piece that graph breaks have cut it into
        self.time_ns = 0
        self.spans: list[list[int]] = []
        self.reasons: dict[str, None] = {}
        self.breaks: dict[tuple[str | None, int | None], str] = {}
        self.hit_limit = False

    def add_time(self, start_ns: int, end_ns: int) -> None:
        self.time_ns += end_ns - start_ns
        if len(self.spans) < _MOST_SPANS:
            self.spans.append([start_ns, end_ns - start_ns])

    def row(self) -> dict[str, Any]:
        return {
            "count": max(self.counts.values(), default=0),
            "time_ns": self.time_ns,
            "reasons": list(self.reasons),
            "graph_breaks": [
                {"file": file, "line": line, "reason": reason} for (file, line), reason in self.breaks.items()
            ],
            "hit_limit": self.hit_limit,
            "spans": self.spans,
        }


class _Attempt:
    """One frame that Dynamo looks at. It passes most of them over."""

    def __init__(self, frame: Any, start_ns: int) -> None:
        books = sys.modules["torch._dynamo.utils"]
        self.key, self.piece, self.start_ns = _key_of(frame), frame.f_code.co_name, start_ns
        self._books = books
        self._last_entry = self._latest_entry()
        self._known_breaks = len(books.graph_break_reasons)

    def _latest_entry(self) -> Any:
        entries = self._books._compilation_metrics
        return entries[-1] if entries else None

    def entry(self) -> Any:
        """None if it was passed over."""
        entry = self._latest_entry()
        return None if entry is self._last_entry else entry

    def breaks(self) -> list[Any]:
        return list(self._books.graph_break_reasons[self._known_breaks :])


class Compiles:
    def __init__(self, watch: _native.TorchWatch, context: Context) -> None:
        self._watch, self._context = watch, context
        self._functions: dict[Key, _Function] = {}
        self._by_frame: dict[str, _Function] = {}  # by Dynamo's number for a frame
        self._attempts: dict[int, list[_Attempt]] = {}  # by thread, the outermost first
        self._late: tuple[_Function | None, int] | None = None
        self._callbacks: Any = None
        imports.when_imported(_DYNAMO, self._attach)

    def _attach(self, dynamo: Any) -> None:
        try:
            books = sys.modules["torch._dynamo.utils"]
            len(books._compilation_metrics), len(books.graph_break_reasons)
            self._watch.follow_compiler(dynamo.CatchErrorsWrapper.__call__)
        except (AttributeError, KeyError, TypeError) as error:
            self._context.notice(notices.COMPILES_UNSUPPORTED(error=error))

    def stop(self) -> None:
        imports.stop_waiting(_DYNAMO, self._attach)
        for callbacks, own in self._own_callbacks():
            if own in callbacks:
                callbacks.remove(own)

    def has_optimizer(self) -> bool:
        """A compiled one, whose steps are not seen."""
        return any("/torch/optim/" in file for _, file, _ in self._functions)

    def begins(self, frame: Any) -> None:
        self._attempts.setdefault(get_ident(), []).append(_Attempt(frame, self._watch.elapsed_ns()))

    def ends(self) -> None:
        attempts = self._attempts.get(get_ident())
        if not attempts:
            return
        attempt = attempts.pop()
        if attempts:  # inside another, whose time it is
            return
        del self._attempts[get_ident()]
        entry = attempt.entry()
        if entry is None or attempt.key[1].startswith(f"{OWN_FOLDER}/recorder/"):
            return
        key = attempt.key
        if key not in self._functions and len(self._functions) >= _MOST_FUNCTIONS:
            key = "(other functions)", "", 0
        function = self._functions.setdefault(key, _Function())
        function.add_time(attempt.start_ns, self._watch.elapsed_ns())
        _note(function, attempt, entry)
        if len(self._by_frame) < _MOST_FUNCTIONS:
            self._by_frame[_frame_of(entry.compile_id)] = function
        self._follow_late_work()
        self._publish()

    def _own_callbacks(self) -> list[tuple[list[Any], Any]]:
        handler = self._callbacks
        if not handler:
            return []
        return [(handler.start_callbacks, self._late_begins), (handler.end_callbacks, self._late_ends)]

    def _follow_late_work(self) -> None:
        """A backward graph is compiled when it first runs. `torch.compiler.reset` drops these callbacks."""
        self._callbacks = getattr(sys.modules.get("torch._dynamo.callback"), "callback_handler", None)
        for callbacks, own in self._own_callbacks():
            if own not in callbacks:
                callbacks.append(own)

    def _late_begins(self, event: Any = None) -> None:
        self._watch.run_untracked(self._begin_late, event)

    def _late_ends(self, event: Any = None) -> None:
        self._watch.run_untracked(self._end_late)

    def _begin_late(self, event: Any) -> None:
        if get_ident() not in self._attempts:
            function = self._by_frame.get(_frame_of(getattr(event, "compile_id", None)))
            self._late = function, self._watch.elapsed_ns()
            self._watch.set_compiling(True)

    def _end_late(self) -> None:
        if self._late:
            (function, start_ns), self._late = self._late, None
            self._watch.set_compiling(False)
            if function:
                function.add_time(start_ns, self._watch.elapsed_ns())
                self._publish()

    def _publish(self) -> None:
        rows = [
            {"name": name, "file": file or None, "line": line or None, **function.row()}
            for (name, file, line), function in self._functions.items()
        ]
        self._context.add_rows("compiles", rows)


def _note(function: _Function, attempt: _Attempt, entry: Any) -> None:
    reason = getattr(entry, "recompile_reason", None)
    if reason and len(function.reasons) < _MOST_REASONS:
        function.reasons[_without_data(_first_line(re.sub(r"^!?[\d/_]+: ", "", reason)))] = None
    if reason and getattr(entry, "co_name", None) is None:  # Dynamo gave up before it began
        function.hit_limit = True
        return
    function.counts[attempt.piece] += 1
    places = [
        (found.user_stack[-1].filename, found.user_stack[-1].lineno, found.reason)
        for found in attempt.breaks()
        if found.user_stack
    ]
    if failure := getattr(entry, "fail_reason", None):  # the whole frame then runs uncompiled
        kind = str(entry.fail_type)  # only Dynamo's own refusals have a message that holds no data
        why = failure if "Unsupported" in kind else kind
        places.append((entry.fail_user_frame_filename, entry.fail_user_frame_lineno, why))
    for file, line, why in places:
        if len(function.breaks) < _MOST_REASONS:
            function.breaks.setdefault((file, line), _first_line(why))


def _first_line(text: str) -> str:
    """Dynamo follows a guard with a comment on where it came from."""
    return text.strip().partition("\n")[0].partition("  # ")[0].strip()[:_LONGEST_REASON]


def _without_data(guard: str) -> str:
    """A guard spells out the keys and values that the function was compiled for. Sizes may stay."""
    if mismatch := re.fullmatch(r"(\w+ ')(.*)(' \w[^']* mismatch[^']*)", guard):
        return mismatch[1] + re.sub(_KEY, "[...]", mismatch[2]) + mismatch[3]
    subject, equals, value = re.sub(_KEY, "[...]", guard).partition(" == ")
    if equals and not re.search(r"\blen\(|\.(size|stride)\(\)", subject):
        value = "<number>" if re.match(r"-?\d", value) else "..."
    return re.sub(_STRING, "...", subject + equals + value)


def _frame_of(compile_id: object) -> str:
    return str(compile_id).rpartition("/")[0]


def _key_of(frame: Any) -> Key:
    """The function that the user knows: not a wrapper around it, nor its rest after a graph break."""
    code: CodeType = frame.f_code
    resumed = getattr(sys.modules.get("torch._dynamo.resume_execution"), "ContinueExecutionCache", None)
    if resumed and code in resumed.generated_code_metadata:
        code = resumed.generated_code_metadata[code].code
    if code.co_filename.endswith(_WRAPPERS) and "fn" in code.co_freevars:
        wrapped = frame.f_locals.get("fn")
        owner = getattr(wrapped, "__self__", wrapped)
        is_module = isinstance(owner, sys.modules["torch"].nn.Module)
        inner = getattr(type(owner).forward if is_module else wrapped, "__code__", None)
        code = inner if isinstance(inner, CodeType) else code
    return code.co_qualname, code.co_filename, code.co_firstlineno
