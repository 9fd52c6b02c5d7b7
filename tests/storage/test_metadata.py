"""Payloads, from the recorder's writer to storage's reader."""

import json
import math
from types import SimpleNamespace

import msgspec
import pytest

from proflens.recorder.metadata import MetadataWriter, to_json
from proflens.storage.log_metadata import decode_metadata

AWKWARD = 'a/"b"\\ \0\n\x7f é \N{SNAKE} \udcff'


def round_trip(write):
    payloads = {}

    def set_metadata(key, text):
        payloads[key] = text.encode("utf-8", "surrogatepass")

    write(MetadataWriter(SimpleNamespace(set_metadata=set_metadata)))
    return decode_metadata(payloads)


def test_the_text_is_json():
    value = {AWKWARD: [None, True, False, -(2**70), 1e-30, math.inf, -math.inf, [], {}, "None", AWKWARD]}
    assert json.loads(to_json(value)) == value
    assert math.isnan(json.loads(to_json(math.nan)))


def test_payloads_come_back_in_their_declared_types():
    payloads = {"group": (1, 4), "line_gpu": {7: 100}, "exited_in": [(AWKWARD, 3)]}
    assert round_trip(lambda writer: writer.set_metadata(**payloads)) == payloads


def test_a_notice_replaces_only_that_of_its_topic():
    def write(writer):
        writer.notice("first", "topic")
        writer.notice(AWKWARD)
        writer.notice("second", "topic")

    assert list(round_trip(write)["notices"].values()) == ["second", AWKWARD]


def test_a_payload_of_the_wrong_type_is_named():
    with pytest.raises(msgspec.ValidationError, match="group"):
        round_trip(lambda writer: writer.set_metadata(group=(1, "four")))
