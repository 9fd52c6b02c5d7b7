"""An answer drawn from a profile."""

from msgspec import field

from proflens.model.rows import Row


class Subject(Row, kw_only=True):
    """What a finding is about, and what is at stake."""

    file: str | None = None
    line: int | None = None
    # The share of the time, or of the peak, that acting on it can win. It ranks the findings.
    gain: float = 0.0
    alarm: bool = True  # False for a fact that every program has, such as its peak
    saves_ns: int | None = None  # the most that a fix can take off the run's length
    saves_bytes: int | None = None  # or off the peak
    bytes: int | None = None
    time_ns: int | None = None
    variables: tuple[str, ...] | None = None
    module: str | None = None
    rank: int | None = None
    device: str | None = None


class Finding(Subject, kw_only=True):
    """Computed from the tables whenever a profile is read; never stored."""

    kind: str
    message: str  # whole sentences, with the number and the place
    quotes: tuple[str, ...] = ()  # the code that the message quotes; any other backtick in it is a user's
    advice: str | None = None  # the next step
    caused_by: str | None = None  # the kind of the alarm that this is a symptom of
    details: dict[str, object] = field(default_factory=dict)  # more keys for the JSON report
