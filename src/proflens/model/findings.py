"""An answer drawn from a profile."""

from msgspec import field

from proflens.model.rows import Row


class Finding(Row, kw_only=True):
    """Computed from the tables whenever a profile is read; never stored."""

    kind: str
    message: str  # whole sentences, with the number and the place
    quotes: tuple[str, ...] = ()  # the code that the message quotes; any other backtick in it is a user's
    advice: str | None = None  # the next step
    file: str | None = None
    line: int | None = None
    # The share of the run's time, or of the peak, that acting on it can win. It ranks the findings.
    gain: float = 0.0
    alarm: bool = True  # False for a fact that every program has, such as its peak
    bytes: int | None = None
    time_ns: int | None = None
    variables: tuple[str, ...] | None = None
    module: str | None = None
    rank: int | None = None
    device: str | None = None
    details: dict[str, object] = field(default_factory=dict)  # more keys for the JSON report
