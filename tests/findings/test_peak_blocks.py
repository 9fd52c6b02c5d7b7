"""How the blocks at a peak are described."""

import pytest
from memory_programs import measure as measure
from memory_programs import profile
from programs import MIB


def test_a_data_frame_is_named_as_a_whole(tmp_path):
    pytest.importorskip("pandas")
    source = """
        import pandas
        tables = {"sales": pandas.DataFrame(0.0, index=range(2**17), columns=range(4))}
        more = bytearray(8 << 20)
        del more
        """
    blocks = profile(tmp_path / "program.py", source)["memory"]["cpu"]["blocks"]
    (values,) = [block for block in blocks if block["bytes"] == 4 * MIB]
    assert (values["name"], values.get("shape")) == ("tables", None)


def test_a_block_from_a_loops_iterator_is_not_described_by_the_loops_body(tmp_path):
    source = """
        for batch in map(bytearray, [4 << 20]):
            size = len(batch)
        """
    blocks = profile(tmp_path / "program.py", source)["memory"]["cpu"]["blocks"]
    (block,) = [block for block in blocks if block["bytes"] >= 4 * MIB]
    assert "size" not in (block["expression"] or "")
