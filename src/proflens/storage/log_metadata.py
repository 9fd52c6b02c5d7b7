"""The payloads that a recording's Python side left in its log."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from proflens.base.metadata import Metadata


def decode_metadata(payloads: Mapping[str, bytes]) -> Metadata:
    fields: dict[str, Any] = {}
    for key, payload in payloads.items():
        value = json.loads(payload)  # msgspec's parser refuses the lone surrogates of undecodable file names
        field, is_entry, entry = key.partition("/")
        if is_entry:
            fields.setdefault(field, {})[entry] = value
        else:
            fields[field] = value
    return msgspec.convert(fields, Metadata, str_keys=True)
