"""Naming the compiled function at an offset in a library."""

import ctypes
import os
import subprocess

import numpy as np
import pytest
from scripted_logs import ScriptedLog

from proflens.storage.log_symbols import functions_at, readable

SOURCE = """
namespace space { namespace { template <typename T> T hidden(T value) { return value + 1; } } }
extern "C" { int exported() { return 1; } char data[64] = {1}; }
extern "C" void* address_of_hidden() { return (void*)&space::hidden<int>; }
"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """Their code lies at another address than its offset in the file."""
    folder = tmp_path_factory.mktemp("libraries")
    build = ["c++", "-shared", "-fPIC", "-Wl,-Ttext=0x40000", "-x", "c++", "-", "-o", folder / "full.so"]
    subprocess.run(build, input=SOURCE, text=True, check=True)
    subprocess.run(["strip", "-o", folder / "stripped.so", folder / "full.so"], check=True)
    return folder


def offsets_in(path):
    """Of `exported`, `hidden` and `data`, by the kernel's map of the loaded library."""
    library = ctypes.CDLL(path)
    library.address_of_hidden.restype = ctypes.c_void_p
    exported, data = (
        ctypes.cast(symbol, ctypes.c_void_p).value for symbol in (library.exported, library.data)
    )
    with open("/proc/self/maps") as maps:
        rows = [line.replace("-", " ", 1).split() for line in maps if str(path) in line]
    mappings = [(int(row[0], 16), int(row[1], 16), int(row[3], 16)) for row in rows]
    return [
        next(address - start + offset for start, end, offset in mappings if start <= address < end)
        for address in (exported, library.address_of_hidden(), data)
    ]


@pytest.mark.parametrize(("name", "hidden"), [("full.so", "space::hidden"), ("stripped.so", None)])
def test_a_symbol_names_only_what_lies_inside_it(libraries, name, hidden):
    path = libraries / name
    offsets = np.array([*offsets_in(path), 0, 10**9]) + 2
    assert functions_at(str(path), offsets) == ["exported", hidden, None, None, None]


def test_native_time_goes_by_function(libraries):
    log, path = ScriptedLog(), libraries / "full.so"
    exported, hidden, _ = offsets_in(path)
    log.sample("main:1", 90)
    for offset in (exported, exported + 1, hidden):
        log.native_sample("main:1", 1, path, offset)
    assert [(row.function, row.time_ns) for row in log.read().native_times] == [
        ("exported", 60),
        ("space::hidden", 30),
    ]


def test_a_file_that_is_no_whole_library_has_no_names(libraries, tmp_path):
    whole = (libraries / "full.so").read_bytes()
    for name, content in {"empty": b"", "text": b"text" * 100, "cut": whole[: len(whole) // 2]}.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe")
    offsets = np.array(offsets_in(libraries / "full.so")[:1])
    for name in ("empty", "text", "cut", "pipe", "missing", "."):
        assert functions_at(str(tmp_path / name), offsets) == [None]


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("sgemm_kernel.constprop.0.cold", "sgemm_kernel"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
        ("_Znot_mangled", "_Znot_mangled"),
        ("_ZNKSt6vectorIiSaIiEE4sizeEv", "std::vector::size"),
        ("_ZSt4sortIPiEvT_S1_", "std::sort"),
        ("_ZN1a4nameB5cxx11Ev", "a::name"),
        ("_ZZN2at3addEiENKUlfE_clEf", "at::add::lambda"),
        ("_ZZNK2at3addEiENKUlfE_clEf", "at::add::lambda"),
        ("_Z4loopIZN2at3addEiEUlfE_EvT_", "at::add::lambda"),
        ("_ZN1AltERKS_", "A::operator<"),
        ("_ZlsIiEvR1AT_", "operator<<"),
        ("_Znam", "operator new[]"),
        ("_ZN6polars4sort17h0123456789abcdefE", "polars::sort"),
    ],
)
def test_names_are_cut_to_what_a_reader_needs(symbol, name):
    assert readable(symbol) == name
