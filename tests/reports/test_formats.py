import csv
import dataclasses
import io
import json
import math
import os
import random
import subprocess
import sys

import handmade
import pytest
from handmade import FILE, MIB, MS, built, call, job, line, report, spread, together
from markdown_it import MarkdownIt

import proflens
from proflens.cli import main
from proflens.model.tables import Tables
from proflens.reporters import FORMATS, markdown, save_report, write_report
from proflens.views import findings, overview
from proflens.views.parts import Code, Column, Heading, Paragraph, Row, Table
from proflens.views.time import hot_lines
from proflens.wording.labels import quoted

HOSTILE = "=[red]a|b[/] <i>*c* `d` :smile: \x1b[2J"
SHOWN = HOSTILE.replace("\x1b", "\\x1b")


def named(text):
    found = built(line(1, text, 1, source=text, time_ns=MS), call(1, None, text, time_ns=MS), command=text)
    return dataclasses.replace(found, notices=(text,))


@pytest.mark.parametrize("tables", [Tables(), job()])
def test_json_always_has_every_key(tables):
    keys = "schema complete notices processes functions lines calls modules steps memory gpus operators"
    found = json.loads(report(tables, format="json"))
    assert found.keys() >= {*keys.split(), "allocator_stats", "communication", "findings"}
    assert found == proflens.Profile(tables).to_dict()
    assert (found["schema"], found["steps"], found["modules"]) == (2, None, [])


def test_json_holds_figures_as_measured():
    found = json.loads(report(job(), format="json"))
    loop = next(row for row in found["lines"] if row["line"] == 6)
    assert (loop["time_ns"], loop["overhead_ns"], loop["gpu_time_ns"]) == (700 * MS, 700 * MS, None)
    peak = found["memory"]["cpu"]
    assert (peak["peak"], peak["pid"], peak["file"], peak["line"]) == (2**30, 41, FILE, 7)
    assert [block["bytes"] for block in peak["blocks"]] == [576 * MIB, 128 * MIB]
    assert (found["findings"][0]["kind"], found["findings"][0]["line"]) == ("hot_line", 7)


def test_a_component_that_is_not_a_number_is_null():
    tables = built(call(1, None, "f", metrics={"loss": spread(math.nan, math.inf, unit="")}))
    assert json.loads(report(tables, format="json"))["calls"][0]["metrics"]["loss"]["sum"] is None
    assert "nan" in report(tables, "calls")


def test_csv_has_a_column_per_device_figure():
    found = {row["line"]: row for row in csv.DictReader(io.StringIO(report(job(), "lines", "csv")))}
    assert (found["7"]["memory.cpu.rise"], found["7"]["wait_ns"]) == (str(576 * MIB), "")


def test_users_text_stays_text():
    tables = named(HOSTILE)
    assert json.loads(report(tables, format="json"))["calls"][0]["name"] == HOSTILE
    assert next(csv.DictReader(io.StringIO(report(tables, "calls", "csv"))))["name"] == f"'{SHOWN}"
    assert report(tables, "calls").count(SHOWN) == report(tables, "lines").count(SHOWN) - 1 == 3


@pytest.mark.parametrize("view", ["lines", "calls"])
def test_a_markdown_parser_reads_users_text_back(view):
    tokens = MarkdownIt().enable("table").parse(report(named(HOSTILE), view, "markdown"))
    cells = [tokens[n + 1].children for n, token in enumerate(tokens) if token.type == "td_open"]
    assert SHOWN in ["".join(piece.content for piece in cell) for cell in cells]
    pieces = {piece.type for token in tokens for piece in token.children or ()}
    assert not pieces & {"html_inline", "em_open", "link_open"}


def markdown_pieces(parts):
    stream = io.StringIO()
    markdown.write_parts(parts, stream)
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(stream.getvalue())
    return [[(p.type, p.content) for p in token.children if p.content] for token in tokens if token.children]


def test_any_text_survives_every_part_of_markdown():
    rng = random.Random(0)
    letters = [*"``` \\|*_[]()<>#~&!-+=.a", "``", "12. ", "&amp;"]
    for text in filter(
        None, ("".join(rng.choices(letters, k=rng.randint(1, 7))).strip() for _ in range(500))
    ):
        plain, code = ("text", text), ("code_inline", text)
        table = Table([Column("A", "name"), Column("B", "code")], [Row([text, Code.alone(text)])])
        parts = [Heading(text), Paragraph(text, quotes=()), table, Paragraph(f"in {quoted(text)}, `b`")]
        assert markdown_pieces(parts) == [
            *([plain], [plain], [("text", "A")], [("text", "B")], [plain], [code]),
            [("text", "in "), code, ("text", ", "), ("code_inline", "b")],
        ], text


def test_backticks_in_a_key_a_file_name_and_a_source_line_stay():
    tables = handmade.leak_with_backticks()
    message, source, _ = markdown_pieces(findings.parts(tables))[1:]
    assert [text for kind, text in message if kind == "code_inline"] == ["kept['a`b']", "kept['a`b'][0]"]
    assert "`a` `job.py:1 keeps it in " in message[0][1]
    assert source == [("text", f"`a` `job.py:1  {tables.lines[0].source}")]


def test_a_notice_quotes_measures_and_nothing_of_the_users():
    notice = "The range 'a `b` c' was open. Add the `gpu_time` measure."
    blocks = markdown_pieces(overview.notices(dataclasses.replace(built(), notices=(notice,))))
    assert [text for kind, text in blocks[-1] if kind == "code_inline"] == ["gpu_time"]
    assert "'a `b` c'" in blocks[-1][0][1]


def test_a_slow_import_is_quoted_with_its_backticks():
    source = "import a # for `b`"
    row = line(1, "<module>", 1, file="/project/`c`.py", source=source, time_ns=MS)
    pieces = markdown_pieces(hot_lines.parts(built(row)))[-1]
    assert [text for kind, text in pieces if kind == "code_inline"] == [source]


@pytest.mark.parametrize("format", [name for name in FORMATS if name != "html"])  # its data is compressed
def test_an_ascii_stream_gets_placeholders_and_a_file_gets_utf8(tmp_path, format):
    tables = named("größe\udcff" * 3)
    stream = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    write_report(tables, stream, format=format)
    path = tmp_path / f"report{FORMATS[format]}"
    save_report(tables, path)
    escaped = "gr\\u00f6\\u00dfe" if format == "json" else None
    assert (escaped or "gr??e") in stream.buffer.getvalue().decode("ascii")
    assert (escaped or "größe") in path.read_text("utf-8")


def test_the_extension_chooses_the_format(tmp_path):
    for name, format in {"a.JSON": "json", "a.csv": "csv", "a.md": "markdown", "a.log": "text"}.items():
        save_report(job(), tmp_path / name)
        assert (tmp_path / name).read_text("utf-8") == report(job(), format=format)


@pytest.fixture
def ranks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_report(together(job(rank=0), job(rank=1), job(rank=1, role="worker")), "job.proflens")
    return "job.proflens"


def test_a_rank_comes_with_its_workers(ranks, capsys):
    assert main(["report", ranks, "--rank", "1", "--format", "json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [(p["rank"], p["role"]) for p in found["processes"]] == [(1, "main"), (1, "worker")]
    assert found["lines"][0]["hits"] == 1


def test_the_command_writes_the_view_to_a_file(ranks, capsys):
    assert main(["report", ranks, "--view", "calls", "-o", "calls.csv"]) == 0
    with open("calls.csv") as stream:
        assert [row["count"] for row in csv.DictReader(stream)] == ["2", "2", "1", "1"]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rank", "5"], "no rank 5; it has ranks 0, 1"),
        (["--view", "line"], "summary"),
        (["-o", "no/report.txt"], "its folder does not exist"),
        (["-o", "./job.proflens"], "would replace"),
        (["missing.proflens"], "missing.proflens"),
    ],
)
def test_bad_input_gets_one_line(ranks, capsys, options, message):
    assert main(["report", ranks, *options]) == 2
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1) and message in error


def test_a_closed_pipe_ends_the_command_quietly(ranks):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "proflens", "report", ranks]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
