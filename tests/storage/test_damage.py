"""Seeded damage to each kind of input gives a report or one line. PROFLENS_FUZZ multiplies the cases."""

import os
import random

import pytest
from fuzzing import READERS, mutated

CASES = {"log": 60, "profile": 30, "trace": 100, "snapshot": 200, "selector": 500}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", READERS)
def test_damage_gives_a_report_or_one_line(name, tmp_path):
    seeds, read = READERS[name].seeds(), READERS[name].read
    rngs = map(random.Random, range(CASES[name] * int(os.environ.get("PROFLENS_FUZZ", "1"))))
    accepted = {read(data, tmp_path) for data in [*seeds, *(mutated(rng, rng.choice(seeds)) for rng in rngs)]}
    assert accepted == {False, True}
