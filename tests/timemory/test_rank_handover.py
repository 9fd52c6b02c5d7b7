"""Ranks hand their results over through a folder, which the rank that has them all removes."""

import itertools

import pytest

from proflens.compat.timemory import _ranks, settings


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_the_last_output_is_whole_wherever_one_rank_overtakes_another(order, tmp_path, monkeypatch):
    outputs, warnings, running = [], [], []
    overtaking = {}

    def finish(rank):
        running.append(rank)
        monkeypatch.setattr(_ranks, "_outputs", itertools.count())
        outputs.extend(_ranks.for_output({}))
        running.pop()

    def overtaken(look):
        def looking(*arguments):
            if running == [order[1]] and (rank := overtaking.pop(next(looks), None)) is not None:
                finish(rank)
            return look(*arguments)

        return looking

    stand_ins = {
        "_PATIENCE": 0,
        "own_place": lambda: (running[-1], 3),
        "_combined": lambda by_rank, size: sorted(by_rank),
        "warn_once": warnings.append,
        "changed_at": overtaken(_ranks.changed_at),
        "_take": overtaken(_ranks._take),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(_ranks, name, stand_in)
    monkeypatch.setattr(
        _ranks.launchers, "identity_of_rank", lambda _: _ranks.launchers.RankIdentity(0, 3, "job", True)
    )
    monkeypatch.setattr(settings, "output_path", str(tmp_path / "output"))
    monkeypatch.setattr(settings, "auto_output", True)
    for moment in itertools.count():
        looks, overtaking[moment] = itertools.count(), order[2]
        finish(order[0]), finish(order[1])
        if is_last := overtaking.pop(moment, None) is not None:
            finish(order[2])
        assert outputs[-1] == [0, 1, 2], moment
        assert not [warning for warning in warnings if "not finished" not in warning], moment
        assert not list(tmp_path.iterdir()), moment
        outputs.clear()
        if is_last:
            break
    assert moment > 1
