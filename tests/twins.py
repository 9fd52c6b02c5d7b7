"""A faulty program and its healthy near-twin, as one source that branches on `FAULTY`."""

import textwrap


def alarms(report):
    return [finding for finding in report["findings"] if finding["alarm"]]


def diagnosed(sandbox, kind, source, *flags, **options):
    """The faulty program's finding of this kind.

    It must be the first alarm, and on the line marked `# CAUSE` if there is one. The twin must have no alarm.
    """
    source = textwrap.dedent(source).lstrip("\n")
    faulty, healthy = (
        alarms(sandbox.run(source.replace("FAULTY", str(is_faulty)), *flags, **options))
        for is_faulty in (True, False)
    )
    assert [finding["kind"] for finding in faulty[:1]] == [kind], faulty
    causes = [number for number, text in enumerate(source.splitlines(), 1) if "# CAUSE" in text]
    assert not causes or faulty[0]["line"] in causes, faulty[0]
    assert healthy == []
    return faulty[0]
