"""Selectors, and the report that shows them."""

import csv
import io
import json
import random
from collections import OrderedDict

import pytest
from small_models import Costly, leaf
from torch import nn

import proflens
from proflens import ProflensError
from proflens.cli import main
from proflens.recorder import _native


class Block(nn.Sequential):
    def __init__(self, gate_ns):
        super().__init__(OrderedDict(fc1=nn.Linear(4, 4), gate=Costly(0, gate_ns), work=Costly(1000, 0)))


def measured(**children):
    _native.use_manual_clock(True)
    try:
        return proflens.profile_model(nn.Sequential(OrderedDict(children)), leaf(), repeat=1)
    finally:
        _native.use_manual_clock(False)


@pytest.fixture(scope="module")
def costs():
    return measured(blocks=nn.Sequential(Block(100), Block(400)), head=nn.Linear(4, 2))


def selected(profile):
    return " ".join(row["path"] or "root" for row in profile.to_dict()["modules"] if row["selected"])


@pytest.mark.parametrize(
    ("selector", "paths"),
    [
        ("Linear", "blocks.0.fc1 blocks.1.fc1 head"),
        ("#head", "head"),
        ("#0", "blocks.0"),
        ("#root", "root"),
        ("#root > *", "blocks head"),
        ("#1 *", "blocks.1.fc1 blocks.1.gate blocks.1.work"),
        ("Sequential Sequential", "blocks"),
        ("#root>Linear", "head"),
        ("#blocks Linear", "blocks.0.fc1 blocks.1.fc1"),
        ("Block > Linear, #head", "blocks.0.fc1 blocks.1.fc1 head"),
        ("\n#head;\n #0,\n #1\n", "blocks.0 blocks.1 head"),
        ("Linear#head", "head"),
        ("Linear:not(#head)", "blocks.0.fc1 blocks.1.fc1"),
        ("#0 > :not(Costly)", "blocks.0.fc1"),
        ("#0 > :not(Linear, #gate)", "blocks.0.work"),
        ("Linear:NOT( #head , blocks.0.* ), #root", "root blocks.1.fc1"),
        ("Linear:not(#0 > *):not(#head)", "blocks.1.fc1"),
        ("#1 > :not(:not(Linear, :nth-child(3)))", "blocks.1.fc1 blocks.1.work"),
        ("Block:nth-child(2)", "blocks.1"),
        ("#0 > :nth-child(odd)", "blocks.0.fc1 blocks.0.work"),
        ("#0 > :nth-child(-n+2)", "blocks.0.fc1 blocks.0.gate"),
        ("Block:first-child > :last-child", "blocks.0.work"),
        ("#0 Linear + *", "blocks.0.gate"),
        ("#0 Linear ~ *", "blocks.0.gate blocks.0.work"),
        ("blocks.1.gate", "blocks.1.gate"),
        ("blocks.*.gate", "blocks.0.gate blocks.1.gate"),
        ("#blocks.*", "blocks.0 blocks.1"),
        ("1.fc*", "blocks.1.fc1"),
        ("*.fc1:not(#0.fc1)", "blocks.1.fc1"),
        ("Linear#root.head", "head"),
    ],
)
def test_what_is_selected(costs, selector, paths):
    assert selected(costs.css(selector)) == paths


def test_a_selection_is_a_new_profile_and_replaces_the_last(costs):
    assert all(row["selected"] for row in costs.css("*").to_dict()["modules"])
    assert (selected(costs.css("*").css("#head")), selected(costs)) == ("head", "")


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("", "character 1: expected a selector, found the end"),
        ("Linear,", "character 8: expected a selector, found the end"),
        ("> Linear", "character 1: expected a selector, found '>'"),
        ("#head, blocks.0 > > Linear", "character 19: expected a selector, found '>'"),
        ("Linear:not(#head", "character 17"),
        ("Linear:not(#head, > A)", "character 19: expected a selector, found '>'"),
        ("Linear:not()", "character 12: expected a selector"),
        ("Linear:not(A, B):hover", "character 17: :hover is not supported"),
        ("Linear$", "character 7"),
        ("Block:nth-child(x)", "character 17: expected a number"),
        ("Linear:hover", "character 7: :hover is not supported"),
        ("Linear[bias]", "character 7: an attribute test"),
        ("Linaer", r"no module matches 'Linaer' \(did you mean Linear\?\)"),
        ("head", "did you mean #head"),
        ("#gaet", "did you mean #gate"),
        ("blocks.1.gat", "did you mean #blocks.1.gate"),
        ("Conv2d", "the classes are Block, Costly, Linear, Sequential"),
        ("Linear > Block", "no module matches 'Linear > Block'$"),
        (None, "a selector is a string"),
    ],
)
def test_bad_selectors(costs, selector, message):
    with pytest.raises(ProflensError, match=message):
        costs.css(selector)


def test_any_text_selects_or_is_refused_in_one_line(costs):
    pieces = [*"#.*>+~,;:()[]|\\'\" \n0-é", "Linear", "blocks", ":not(", ":nth-child(", ":is(", ":has(", "2n"]
    rng, refusals = random.Random(0), []
    for _ in range(3000):
        try:
            costs.css("".join(rng.choices(pieces, k=rng.randint(1, 6))))
        except ProflensError as error:
            refusals.append(str(error))
    assert 0 < len(refusals) < 3000
    assert not any("\n" in message for message in refusals)


def test_one_alternative_without_a_match_is_a_notice(costs):
    assert costs.css("#head, Blok").to_dict()["notices"] == [
        "No module matches 'Blok' (did you mean Block, #blocks?)."
    ]


def test_the_footer_counts_nested_matches_once(costs, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    text = str(costs.css("Block, #gate"))
    assert (
        "Selected (*): 4 modules. Selected max: 1.40 us (blocks.1). Selected total: 2.50 us, 100% of all."
        in text
    )
    assert "selected max" in text
    (row,) = (row for row in text.splitlines() if "* blocks.0: Block" in row)
    assert "44.0%" in row
    assert "78.6%" in row


def test_like_siblings_fold_around_an_outlier(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    text = str(measured(layers=nn.Sequential(*(Block(900 if n == 7 else 10) for n in range(24)))))
    names = [row.strip().split("  ")[0] for row in text.splitlines() if ": Block" in row]
    assert names == ["layers.0-6,8-23: Block x23", "layers.7: Block"]


def test_a_large_tree_closes_its_cheap_parts_unless_selected():
    costs = measured(**{f"part_{n}_": Block(10**6 if n == 9 else 0) for n in range(40)})
    assert (str(costs).count("[+3]"), str(costs.css("#part_3_ > #gate")).count("[+3]")) == (39, 38)


def test_the_command_line(costs, tmp_path, capsys):
    costs.save(path := str(tmp_path / "costs.proflens"))
    assert main(["report", path, "--select", "#head", "--format", "json"]) == 0
    assert [row["path"] for row in json.loads(capsys.readouterr().out)["modules"] if row["selected"]] == [
        "head"
    ]
    assert main(["report", path, "--view", "modules", "--format", "csv"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert (rows[-1]["path"], rows[-1]["class"], rows[-1]["output_shapes"]) == ("head", "Linear", "[[2, 2]]")
    assert main(["report", path, "--select", "Linear >"]) == 2
    assert "at character 9" in capsys.readouterr().err


def test_a_profile_without_modules_says_so():
    with proflens.record("lines") as run:
        nn.Identity()(1)
    with pytest.raises(ProflensError, match="has no modules"):
        run.profile.css("*")
