"""A command line without the values that may be private. The recorder uses this, so it imports no `re`."""

from __future__ import annotations

import os

HIDDEN = "..."

_LONGEST_NAME = 64
_MOST_DIGITS = 8  # in a row; a longer number is more likely an account or a telephone than a setting
_OPTIONS_WITH_A_VALUE = "cmWX"  # of the interpreter
# Where a name ends in one of these, even a number is hidden.
_SECRETS = ("token", "pass", "password", "passwd", "pwd", "passphrase", "secret", "key", "pin", "auth", "otp")


def is_private_kept() -> bool:
    return os.environ.get("PROFLENS_KEEP_PRIVATE") == "1"


def shown(words: list[str], keep_private: bool = False) -> str:
    return " ".join(shown_words(words, keep_private))


def shown_words(words: list[str], keep_private: bool) -> list[str]:
    """Of a Python process: the interpreter, its program, the names of options, and numbers."""
    interpreter, *rest = words or ["python"]
    if not keep_private:
        program, arguments = _program(rest)
        before = ["", *arguments]
        rest = program + [_argument(word, last) for last, word in zip(before, arguments, strict=False)]
    return [interpreter.rpartition("/")[2], *rest]


def _program(words: list[str]) -> tuple[list[str], list[str]]:
    """The interpreter's options with the script, module or code; and the program's own arguments."""
    kept: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "-" or not word.startswith("-"):
            return [*kept, word], list(rest)
        letters = "" if word.startswith("--") else word
        letter = next((letter for letter in letters if letter in _OPTIONS_WITH_A_VALUE), None)
        if letter is None:
            kept += [word, next(rest, "")] if word == "--check-hash-based-pycs" else [word]
            continue
        flags, _, value = word.partition(letter)
        value = value or next(rest, "")
        kept += [flags + letter, {"c": _code(value), "m": value}.get(letter) or _argument(value, "")]
        if letter in "cm":
            break
    return kept, list(rest)


def _code(code: str) -> str:
    """Its first statement tells multiprocessing's helpers apart."""
    first = code.removeprefix("import sys; ").partition(";")[0]
    is_helper = first.startswith("from multiprocessing.") and len(first) <= _LONGEST_NAME
    return f"{first}; {HIDDEN}" if is_helper else HIDDEN


def _argument(word: str, last: str) -> str:
    is_option = word.startswith("--") and _is_name(word.partition("=")[0])
    if last.startswith("-") and _is_secret(last) and not is_option:
        return HIDDEN
    if word in ("-", "--") or _is_number(word) or (word.endswith(".py") and os.path.isfile(word)):
        return word
    if word.startswith("-") and not is_option:  # a value may follow its letter, as in `-pPASSWORD`
        return word if len(word) == 2 or _is_number(word[2:]) else word[:2] + HIDDEN
    name, equals, value = word.partition("=")
    if not equals:
        return word if is_option else HIDDEN
    if not is_option and not (_is_name(name) and value.strip("=")):  # base64 ends in `=`
        return HIDDEN
    return word if _is_number(value) and not _is_secret(name) else f"{name}={HIDDEN}"


def _is_name(word: str) -> bool:
    """Of an option, or of a setting like Hydra's `+model.depth`."""
    plain = word.lstrip("-+~").replace("-", "_").replace(".", "_")
    return len(word) <= _LONGEST_NAME and plain.isidentifier()


def _is_secret(name: str) -> bool:
    return name.lower().endswith(_SECRETS)


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    whole, _, fraction = word.partition(".")
    return sum(map(str.isdigit, whole)) <= _MOST_DIGITS and len(fraction) <= 2 * _MOST_DIGITS
