import pytest
import torch
from garbage import earlier_garbage_frozen  # noqa: F401

import proflens


@pytest.fixture(autouse=True)
def _warm_torch():
    """The first optimizer imports half of torch, which a recording would make slow."""
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def report(advance):
    def run(function, *arguments, **keywords):
        with proflens.record() as recording:
            function(*arguments, **keywords)
        return recording.profile.to_dict()

    return run
