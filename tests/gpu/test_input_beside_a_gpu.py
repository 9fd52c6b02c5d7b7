"""Slow input is a fault only as far as it leaves the GPU idle."""

import time

import pytest
import torch
from programs import findings, line

import proflens

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        time.sleep(0.07)
        return torch.ones(4)


@pytest.fixture(scope="module")
def cycles_per_second():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record(), torch.cuda._sleep(10**8), end.record(), end.synchronize()
    return 10**11 / start.elapsed_time(end)


def train(cycles, reads_loss):
    model = torch.nn.Linear(4, 4).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with proflens.record() as run:
        for batch in torch.utils.data.DataLoader(Slow()):
            loss = model(batch.cuda()).sum()
            torch.cuda._sleep(int(cycles))
            loss.backward()
            optimizer.step()
            if reads_loss:
                loss.item()
    return run.profile.to_dict()


def test_loading_that_the_gpu_hides_is_not_blamed(cycles_per_second):
    report = train(0.2 * cycles_per_second, reads_loss=False)
    first, loading = report["findings"][0], line(report, "time.sleep")["line"]
    assert (first["kind"], first["line"]) == ("gpu_bound", line(report, "batch.cuda()")["line"])
    assert not findings(report, "input_bound")
    assert {found["line"]: found.get("caused_by") for found in findings(report, "hot_line")}[
        loading
    ] == "gpu_bound"


def test_loading_after_a_wait_for_the_gpu_is_blamed(cycles_per_second):
    report = train(0.1 * cycles_per_second, reads_loss=True)
    assert findings(report, "input_bound")[0]["line"] == line(report, "time.sleep")["line"]
    assert not findings(report, "gpu_bound")
