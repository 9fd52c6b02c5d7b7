"""The magics in a real kernel, which is reached through sockets in the test's own folder."""

import ast
import re
import sys
import textwrap

import pytest
from programs import MIB, line

import proflens


class Notebook:
    def __init__(self, client, folder):
        self.client, self.folder = client, folder

    def run(self, source):
        """Sets `outputs`, `errors`, `printed` and `number`."""
        messages = []
        source = textwrap.dedent(source).lstrip("\n")
        reply = self.client.execute_interactive(source, output_hook=messages.append, timeout=240)
        contents = [message["content"] for message in messages]
        self.number = reply["content"]["execution_count"]
        self.outputs = [content["data"] for content in contents if "data" in content]
        self.errors = [
            re.sub(r"\x1b\[[\d;]*m", "", "\n".join(c["traceback"])) for c in contents if "ename" in c
        ]
        self.printed = "".join(content.get("text", "") for content in contents)
        return self

    def value(self, expression):
        assert not self.run(f"print(repr(({expression})))").errors, self.errors
        return ast.literal_eval(self.printed)


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    pytest.importorskip("ipykernel")
    from jupyter_client import KernelManager

    folder = tmp_path_factory.mktemp("nb")
    manager = KernelManager(transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "k.json"))
    manager.kernel_spec.argv[0] = sys.executable
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder))
        manager.start_kernel(cwd=folder)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=240)
        found = Notebook(client, folder)
        assert not found.run("%load_ext proflens").errors
        yield found
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_cell_is_profiled_with_the_source_of_earlier_cells(notebook):
    defined = notebook.run(f"def grow():\n    return bytearray({16 * MIB})").number
    notebook.run("""
        %%proflens -o "my cell.proflens" --html page.html

        for _ in range(3):
            kept = grow()
        len(kept)
    """)
    value, report = notebook.outputs
    assert value["text/plain"] == str(16 * MIB)
    assert report["text/html"].startswith("<iframe") and f"In[{defined}]:2" in report["text/plain"]
    saved = proflens.load(notebook.folder / "my cell.proflens").to_dict()
    inner, outer = line(saved, "return bytearray"), line(saved, "kept = grow()")
    assert (inner["file"], inner["line"], inner["hits"]) == (f"In[{defined}]", 2, None)
    assert (outer["file"], outer["line"], outer["hits"]) == (f"In[{notebook.number}]", 4, None)
    assert 48 * MIB <= inner["memory"]["cpu"]["allocated"] < 50 * MIB
    assert "samples" in saved["processes"][0]["measures"]
    assert saved["memory"]["cpu"]["file"] == inner["file"] and "ipykernel_" not in str(saved["findings"])
    assert (notebook.folder / "page.html").stat().st_size > 0
    assert notebook.value("len(kept), '_proflens_value' in globals()") == (16 * MIB, False)


def test_a_statement_keeps_its_quotes_and_braces_and_returns_the_profile(notebook):
    notebook.run("""
        what = "lines"
        p = %proflens --measure {what} --flat text = f"it's {1 + 1}  $what {{what}}"
    """)
    assert (notebook.errors, notebook.outputs) == ([], [])
    assert notebook.value("text") == "it's 2  $what {what}"
    assert notebook.value("[(row['hits'], row['memory']) for row in p.to_dict()['lines']]")[0] in [
        (1, {}),
        (1, None),
    ]
    assert "image/png" in notebook.run("p.plot('lines')").outputs[0]


def test_locals_other_magics_and_quiet(notebook):
    notebook.run("def f(local):\n    %proflens -q print(local)\nf(41)")
    assert (notebook.printed, notebook.outputs) == ("41\n", [])
    notebook.run("%%proflens -q\nhere = %pwd\nhere;")
    assert (notebook.errors, notebook.outputs) == ([], [])
    assert notebook.value("here") == str(notebook.folder)


@pytest.mark.parametrize("error", ["ValueError", "KeyboardInterrupt"])
def test_a_failing_cell_shows_its_profile_and_its_error(notebook, error):
    notebook.run(f"%%proflens\nwork = bytearray(2**24)\nraise {error}('mine')")
    assert "work = bytearray" in notebook.outputs[0]["text/plain"]
    assert f"{error}: mine" in notebook.errors[0] and f"In[{notebook.number}], line 3" in notebook.errors[0]


def test_record_and_decorated_functions_in_cells(notebook):
    notebook.run("import proflens\n@proflens.profile\ndef marked():\n    return [0] * 1000")
    notebook.run("proflens.enable('time', 'memory')\nmarked()\nproflens.disable()")
    assert "return [0] * 1000" in notebook.outputs[0]["text/plain"]
    notebook.run(
        "import asyncio\nwith proflens.record('exact') as run:\n    await asyncio.sleep(0.01)\nrun.profile"
    )
    assert "await asyncio.sleep(0.01)" in notebook.outputs[0]["text/plain"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("%proflens --measure speed ran = 1", "unknown measure 'speed'"),
        ("%proflens --fast ran = 1", "unrecognized arguments"),
        ("%proflens -o no/x.proflens ran = 1", "folder does not exist"),
        ("%proflens -o x --html x ran = 1", "would replace"),
        ("%proflens --timeline", "nothing to profile"),
        ("%%proflens time\nran = 1", "only options"),
        ("%%proflens\nran = 1\nawait ran", "cannot await"),
    ],
)
def test_bad_options_get_one_line_before_anything_runs(notebook, source, cause):
    (message,) = notebook.run(source).printed.splitlines()
    assert cause in message and not notebook.errors
    assert notebook.value("'ran' in globals()") is False
