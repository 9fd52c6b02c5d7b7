"""After `%load_ext proflens`, `%proflens STATEMENT` profiles a statement, and `%%proflens` a cell.

Both return the `Profile`, and show it even after an exception or an interrupt. Functions from other cells are
measured too: `In[7]:3` is line 3 of cell 7. The options are those of `proflens run`, and may use variables,
as in `-o {name}.proflens`; `--` ends them. Nothing is saved without `-o` or `--html`. A magic cannot `await`:
use `record` for that. The kernel's own threads are recorded too.
"""

import argparse
import ast
import os
import re
import shlex
from types import CodeType
from typing import Any, NoReturn

from IPython.core.error import UsageError
from IPython.core.magic import needs_local_scope, no_var_expand
from IPython.display import display

from proflens import reporters
from proflens.analysis.renaming import with_command, with_files_renamed
from proflens.api.options import add_recording_options, request_from
from proflens.api.profile import Profile
from proflens.api.recording import Recording
from proflens.base.errors import ProflensError
from proflens.base.files import check_writable

_WORD = re.compile(r"""\s*((?:[^\s'"]|'[^']*'|"[^"]*")+)""")
_VALUE = "_proflens_value"  # holds a cell's last expression while the cell runs


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ProflensError(f"{message} (see `%proflens?`)")


def _parser() -> _Parser:
    usage = "%%proflens [options] STATEMENT\n       %%%%proflens [options]"
    parser = _Parser(prog="%proflens", usage=usage, add_help=False, allow_abbrev=False)
    parser.description = __doc__
    add_recording_options(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="also save the profile")
    parser.add_argument("--html", metavar="FILE", help="also write the report as a page that opens offline")
    parser.add_argument("-q", "--quiet", action="store_true", help="show and return nothing")
    return parser


def register(shell: Any) -> None:
    def proflens(
        line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None
    ) -> Profile | None:
        try:
            arguments, statement = _parse(shell, line)
            if statement and cell is not None:
                raise ProflensError(f"%%proflens takes only options on its own line, not {statement!r}")
            if not statement and not (cell or "").strip():
                raise ProflensError(
                    "nothing to profile: write `%proflens STATEMENT`, or `%%proflens` above code"
                )
            run = _Run(shell, arguments, statement or cell or "", is_cell=cell is not None)
        except ProflensError as error:
            raise UsageError(str(error)) from None
        profile = run.execute(local_ns)
        return None if arguments.quiet else profile

    proflens.__doc__ = _parser().format_help()
    shell.register_magic_function(no_var_expand(needs_local_scope(proflens)), "line_cell")


def _parse(shell: Any, line: str) -> tuple[argparse.Namespace, str]:
    """Options may hold `{variables}`. The statement after them stays exactly as it was typed."""
    parser, words, position = _parser(), list[str](), 0
    switches = {f"--{name}" for name, value in vars(parser.parse_args([])).items() if value is False}
    wants_value = False
    while found := _WORD.match(line, position):
        word = found[1]
        if not (wants_value or word.startswith("--") or word in ("-o", "-q")):
            break
        position = found.end()
        if word == "--":
            break
        words.append(shell.var_expand("".join(shlex.split(word))))
        wants_value = not wants_value and "=" not in word and word not in {*switches, "-q"}
    return parser.parse_args(words), line[position:].strip()


class _Run:
    """Whatever can be wrong with the request shows before any of the code runs."""

    def __init__(self, shell: Any, arguments: argparse.Namespace, source: str, *, is_cell: bool) -> None:
        self._shell, self._quiet = shell, arguments.quiet
        self._request = request_from(arguments)
        self._outputs: dict[str, str] = {}  # the format of each
        for given, format in ((arguments.output, None), (arguments.html, "html")):
            if given is not None:
                check_writable(os.path.expanduser(given))
                path = os.path.abspath(os.path.expanduser(given))  # the code may change the folder
                if path in self._outputs:
                    raise ProflensError(f"--html {given} would replace the profile; name another file")
                self._outputs[path] = format or reporters.format_of(path) or reporters.PROFILE
        self._number = len(shell.history_manager.input_hist_raw) - 1
        self._code = self._compile(source, is_cell)

    def _compile(self, source: str, is_cell: bool) -> CodeType:
        shell = self._shell
        # Blank lines stand for the magic's own and for those that IPython strips, so that numbers match.
        skipped = is_cell + source[: len(source) - len(source.lstrip())].count("\n")
        text = "\n" * skipped + shell.transform_cell(source)
        name = shell.compile.cache(text, self._number, raw_code=text)
        module = shell.transform_ast(shell.compile.ast_parse(text, name))
        last = module.body[-1] if module.body else None
        if is_cell and isinstance(last, ast.Expr) and not text.rstrip().endswith(";"):
            keep = ast.Assign([ast.Name(_VALUE, ast.Store())], last.value)
            module.body[-1] = ast.fix_missing_locations(ast.copy_location(keep, last))
        try:
            code: CodeType = shell.compile(module, name, "exec")
        except SyntaxError as error:
            if re.search(r"'await'|'async |asynchronous", error.msg):
                raise ProflensError("a magic cannot await; use `with proflens.record() as run:`") from None
            raise
        return code

    def execute(self, local_names: dict[str, Any] | None) -> Profile:
        names = self._shell.user_global_ns
        local_names = names if local_names is None else local_names
        recording = Recording(self._request)
        try:
            recording.start()
        except ProflensError as error:
            raise UsageError(str(error)) from None
        try:
            try:
                exec(self._code, names, local_names)
            finally:
                recording.__exit__()
        except BaseException:  # an interrupted cell's profile is the one that is wanted most
            profile = self._finish(recording)
            if not self._quiet:
                display(profile)
            raise
        if (value := local_names.pop(_VALUE, None)) is not None:
            display(value)
        return self._finish(recording)

    def _finish(self, recording: Recording) -> Profile:
        tables = recording.profile._tables
        files = {row.file for row in tables.lines} | {row.file for row in tables.calls if row.file}
        describe = getattr(self._shell.compile, "format_code_name", lambda file: None)  # new in IPython 8
        cells = {file: found[1] for file in files if (found := describe(file))}
        tables = with_command(with_files_renamed(tables, cells), f"In[{self._number}]")
        for path, format in self._outputs.items():
            try:
                reporters.save_report(tables, path, format=format)
            except ProflensError as error:  # the profile is still shown
                self._shell.show_usage_error(UsageError(str(error)))
        return Profile(tables)
