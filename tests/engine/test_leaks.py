"""Starting and stopping leaks nothing. PROFLENS_TEST_FULL=1 does each 10,000 times."""

import pytest
from restarts import assert_no_leak


@pytest.mark.parametrize("kind", ["nested", "logged"])
def test_starts_and_stops_leak_nothing(sandbox, kind):
    assert_no_leak(sandbox, kind)
