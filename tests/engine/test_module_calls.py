"""The native hook on module calls, on every Python, with a stand-in that is called as torch's modules are."""

from types import SimpleNamespace

import proflens
from proflens.recorder import _native, lifecycle
from proflens.storage import log_format


class Module:
    def __init__(self, forward):
        self.forward = forward

    def _wrapped_call_impl(self, *args, **kwargs):
        return self._call_impl(*args, **kwargs)

    def _call_impl(self, *args, **kwargs):
        return self.forward(*args, **kwargs)

    __call__ = _wrapped_call_impl


def test_every_call_counts_once_even_where_the_interpreter_has_specialised_it(advance):
    def twice(ns):
        inner(ns)
        inner.__call__(ns=ns)

    inner, outer = Module(lambda ns: advance(ns)), Module(twice)

    def work():
        for _ in range(200):
            outer(5)

    def ignore(*_):
        return None

    listener = SimpleNamespace(
        find_row=lambda caller, module: (1 if module is outer else 2, False),
        root_begins=lambda *_: 1,
        inspect_inputs=ignore,
        inspect_output=ignore,
        root_ends=ignore,
    )
    work()
    with proflens.record("ranges"):
        watch = _native.TorchWatch(lifecycle.running[-1].session, listener, None)
        watch.follow_modules(Module._wrapped_call_impl, Module._call_impl, None, False)
        work()
        watch.stop()
        work()
        nodes = log_format.decode(lifecycle.running[-1].snapshot()).rows("module_nodes")
    assert [(node.parent, node.calls, node.forward) for node in nodes[1:]] == [
        (0, 200, 0),
        (1, 400, 2000),
    ]
    assert watch.troubles() == (None, 0)
