import os
import subprocess
import sys

import pytest

from proflens import ProflensError
from proflens.base.files import check_writable, replace_whole


def write(path, content=b"new"):
    with replace_whole(path) as stream:
        stream.write(content)


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    return path


def test_the_old_file_stands_until_the_new_one_is_whole(old):
    old.chmod(0o640)
    with replace_whole(old) as stream:
        stream.write(b"new")
        stream.flush()
        assert old.read_bytes() == b"old"
    assert (old.read_bytes(), old.stat().st_mode & 0o777) == (b"new", 0o640)
    assert os.listdir(old.parent) == ["out"]


def test_an_interrupted_write_leaves_only_the_old_file(old):
    with pytest.raises(KeyboardInterrupt), replace_whole(old) as stream:
        stream.write(b"ne")
        raise KeyboardInterrupt
    assert (old.read_bytes(), os.listdir(old.parent)) == (b"old", ["out"])


@pytest.mark.parametrize("name", ["out", "out.proflens"])
def test_a_full_disk_is_one_line_and_keeps_the_old_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"old")
    program = f"""
import resource, proflens
from proflens.model.tables import Tables
from proflens.reporters import save_report
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    save_report(Tables(notices=("word " * 1000,)), {name!r})
except proflens.ProflensError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-Bc", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith(f"cannot write {name}: ") and done.stdout.count("\n") == 1
    assert ((tmp_path / name).read_bytes(), os.listdir(tmp_path)) == (b"old", [name])


def test_a_link_stays_and_its_target_changes(old):
    link = old.with_name("link")
    link.symlink_to("out")
    write(link)
    assert link.is_symlink() and old.read_bytes() == b"new"


def test_a_fifo_is_written_through(tmp_path):
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    check_writable(fifo)  # must not wait for a reader
    reader = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    write(fifo)
    assert os.read(reader, 10) == b"new" and fifo.is_fifo()
    os.close(reader)


def test_a_redirected_descriptor_keeps_what_was_written_to_it(old):
    with open(old, "ab", buffering=0) as stream:
        write(f"/dev/fd/{stream.fileno()}")
        stream.write(b"!")
    assert old.read_bytes() == b"oldnew!"


@pytest.mark.parametrize("attempt", [check_writable, write])
@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("missing/out", "its folder does not exist"),
        (".", "it is a folder"),
        ("new/", "it is a folder"),
        ("out/below", "not a directory"),
        ("x" * 300, "file name too long"),
        ("", "not a file name"),
    ],
)
def test_an_unwritable_path_names_the_cause(old, monkeypatch, attempt, path, cause):
    monkeypatch.chdir(old.parent)
    with pytest.raises(ProflensError, match=f"^cannot write .*: {cause}$"):
        attempt(path)
    assert os.listdir() == ["out"]


def test_checking_changes_nothing(old):
    check_writable(old)
    check_writable(old.with_name("new"))
    assert (old.read_bytes(), os.listdir(old.parent)) == (b"old", ["out"])
