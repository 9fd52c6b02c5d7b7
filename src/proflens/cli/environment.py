"""The environment variables that users may set, as `proflens --help` lists them."""

import textwrap

VARIABLES = {
    "PROFLENS": "a comma list of measures, which switches `@profile` on and reports on stderr at exit; "
    "`0` and `off` mean off. It is read at each decoration, so a script can set it.",
    "PROFLENS_SAVE_FILE": "sends that report to a file, in the format of its extension. Ranks above 0 add "
    "`.rankN` to the name.",
    "PROFLENS_KEEP_PRIVATE": "`1` is `--keep-private` for every recording",
    "PROFLENS_MAX_NODES": "the most call-tree nodes in one process (default: 100,000)",
    "PROFLENS_MAX_EVENTS": "the most calls, and memory events, on one timeline (default: 4,000,000)",
    "PROFLENS_JOB": "under an unknown launcher, a value that all ranks share, and that is new for each job",
    "COLUMNS": "the width of a text report (default: the terminal's, or 80)",
    "NO_COLOR, FORCE_COLOR": "switch its colour off or on (default: on in a terminal)",
}


def help_text() -> str:
    entries = (
        textwrap.fill(text, 78, initial_indent=f"  {name:23}", subsequent_indent=" " * 25)
        for name, text in VARIABLES.items()
    )
    return "\n".join(["environment variables:", *entries])
