"""Mends the invalid JSON that PyTorch has written at various times."""

import re

import msgspec

# A string value ends at the first quote that is followed by the next key, or by the end of its object.
# Every branch that starts a long search also consumes what it searched, which keeps the whole linear.
_MEMBER = re.compile(
    r"""(?P<key> "[^"\\\n]{1,64}" \s*+ : \s*+ )
        (?: " (?P<text> .*? ) (?: " (?= \s*+ (?: , \s*+ "[^"\\\n]{1,64}" \s*+ :
                                              | \} \s*+ (?: [}\]] | , \s*+ ["{] | \Z ) ) )
                                | (?P<unclosed> \Z ) )
          | (?P<missing> N/A | [-+]?(?i: nan | inf(?:inity)? ) | None | (?= [,}] ) )
        )""",
    re.VERBOSE | re.DOTALL,
)
_VALID_ESCAPE = re.compile(r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})')
_TO_ESCAPE = re.compile(rf'{_VALID_ESCAPE.pattern}|(["\x00-\x1f])')
_BARE_IN_LIST = re.compile(
    r'(?<=[\[,])(\s*+)(?:N/A|-?(?:NaN|nan|Infinity|inf))(?=\s*+[,\]])|("(?:[^"\\]|\\.)*+"?)'
)
_SURROGATE = re.compile(r"(\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\[^u])|\\u[dD][89a-fA-F]\w\w")


def repair(text: bytes) -> bytes:
    """One object with its strings escaped, and null for N/A, NaN and other values that JSON lacks."""
    try:
        decoded = text.decode()
    except UnicodeDecodeError:
        decoded = text.decode("cp1252", "replace")  # a path in Windows' own code page
    mended = _MEMBER.sub(_mended, decoded)
    if "[" in mended:
        mended = _BARE_IN_LIST.sub(lambda found: found[2] or f"{found[1]}null", mended)
    return mended.encode()


def _mended(member: re.Match[str]) -> str:
    key, text = member["key"], member["text"]
    if member["unclosed"] is not None:
        return member[0]
    if text is None or text == "N/A":
        return f"{key}null"
    if "\\" in _VALID_ESCAPE.sub("", text):  # nothing was escaped, so the \n of "C:\new" is no newline
        return key + msgspec.json.encode(text).decode()
    text = _TO_ESCAPE.sub(lambda found: f"\\u{ord(found[1]):04x}" if found[1] else found[0], text)
    text = _SURROGATE.sub(lambda found: found[1] or "\ufffd", text)
    return f'{key}"{text}"'
