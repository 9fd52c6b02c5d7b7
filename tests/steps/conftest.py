import pytest
import torch
from garbage import earlier_garbage_frozen  # noqa: F401


@pytest.fixture(autouse=True)
def _warm_torch():
    """The first optimizer imports half of torch, which a recording would make slow."""
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
