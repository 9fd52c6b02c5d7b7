"""The fields of a torch.profiler trace that are read. The parser skips all others without building them."""

from decimal import Decimal
from typing import Annotated

from msgspec import Meta, Raw, Struct, field

# The bounds keep sums and nanoseconds within 64 bits.
# Times are microseconds, whatever `displayTimeUnit` says.
Time = Annotated[float, Meta(ge=-1e15, le=4e15)]
Duration = Annotated[float, Meta(ge=-1e15, le=1e15)]
Size = Annotated[int, Meta(ge=-(2**56), le=2**56)]
Id = Annotated[int, Meta(ge=1 - 2**63, le=2**63 - 1)]
Small = Annotated[int, Meta(ge=-(2**31), le=2**31)]


class Args(Struct, gc=False):
    external_id: Id | None = field(name="External id", default=None)
    old_external_id: Id | None = field(name="external id", default=None)
    correlation: Id | None = None
    device: Small | str | None = None
    stream: Id | str | None = None
    stack: str | None = field(name="Call stack", default=None)
    name: str | None = None
    # Of memory events.
    device_type: Small | None = field(name="Device Type", default=None)
    device_id: Small | None = field(name="Device Id", default=None)
    address: int | None = field(name="Addr", default=None)
    size: Size | None = field(name="Bytes", default=None)
    allocated: Size | None = field(name="Total Allocated", default=None)
    reserved: Size | None = field(name="Total Reserved", default=None)
    # Wanted of collectives only, so left unparsed.
    dims: Raw = field(name="Input Dims", default=Raw())
    old_dims: Raw = field(name="Input dims", default=Raw())
    types: Raw = field(name="Input type", default=Raw())
    elements: Size | None = field(name="In msg nelems", default=None)
    dtype: str | None = None


class Event(Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: Time | None = None
    dur: Duration | None = None
    args: Args | None = None


class ExactTime(Struct, gc=False):
    ts: Decimal | None = None


class DeviceProperties(Struct):
    id: Small | None = None
    name: str | None = None
    capacity: Size | None = field(name="totalGlobalMem", default=None)


class Distributed(Struct):
    rank: Small | None = None


class Header(Struct):
    """The members of the top-level object other than `traceEvents`."""

    devices: list[DeviceProperties] = field(name="deviceProperties", default_factory=list)
    distributed: Distributed = field(name="distributedInfo", default_factory=Distributed)
    base_ns: Annotated[int, Meta(ge=0, le=4 * 10**18)] = field(name="baseTimeNanoseconds", default=0)
    host: str | None = field(name="host_name", default=None)
