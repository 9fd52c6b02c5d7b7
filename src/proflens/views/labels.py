"""Names for places, devices and processes."""

import os
import re
from collections import defaultdict

from proflens.model.rows import Process, Role
from proflens.model.tables import Tables
from proflens.views import units


def place(file: str | None, line: int | None) -> str | None:
    return file and os.path.basename(file) + (f":{line}" if line else "")


class Sources:
    """The text of a profile's files, and the shortest names that tell the files apart."""

    def __init__(self, tables: Tables) -> None:
        self._texts = {source.file: source.text for source in tables.sources}
        self._split: dict[str, list[str]] = {}
        self._ran = {(line.file, line.line): line.source for line in tables.lines if line.source is not None}
        self._namesakes: dict[str, set[str]] = defaultdict(set)
        for file in {line.file for line in tables.lines} | {call.file for call in tables.calls if call.file}:
            self._namesakes[os.path.basename(file)].add(file)

    def place(self, file: str | None, line: int | None = None) -> str | None:
        if not file:
            return None
        parts = file.split("/")
        others = self._namesakes[parts[-1]] - {file}
        kept = 2 if parts[-1] == "__init__.py" else 1
        while kept < len(parts) and any(other.split("/")[-kept:] == parts[-kept:] for other in others):
            kept += 1
        return "/".join(parts[-kept:]) + (f":{line}" if line else "")

    def line(self, file: str | None, number: int | None) -> str | None:
        """What a measured line was when it ran; otherwise the file's last text."""
        if file is None or number is None:
            return None
        if (file, number) in self._ran:
            return self._ran[file, number].rstrip()
        if file not in self._split:
            # Not splitlines(): Python ends no line at a form feed or a Unicode separator.
            text = self._texts.get(file, "").removeprefix("\ufeff")
            self._split[file] = re.split(r"\r\n|\r|\n", text) if text else []
        lines = self._split[file]
        return lines[number - 1].rstrip() if 0 < number <= len(lines) else None


def function_name(qualified: str) -> str:
    return qualified.replace(".<locals>.", ".")


def device_name(device: str) -> str:
    return "RAM" if device == "cpu" else device


def memory_name(device: str) -> str:
    return "RAM" if device == "cpu" else f"Memory on {device}"


def process_name(tables: Tables, process: Process) -> str:
    """Empty for the only process of a profile."""
    if len(tables.processes) == 1:
        return ""
    pid = f"pid {process.pid}" if process.pid is not None else f"process {process.id}"
    if process.role == "main":
        return pid if process.rank is None else f"rank {process.rank}"
    return f"{process.role} {pid}" + ("" if process.rank is None else f" of rank {process.rank}")


def role_name(tables: Tables, role: Role) -> str:
    """Empty for the only process of a profile."""
    if len(tables.processes) == 1:
        return ""
    number = sum(process.role == role for process in tables.processes)
    if number == 1:
        return f"{role} process"
    return f"{units.counted(number, f'{role} process', f'{role} processes')} together"


def unfinished(tables: Tables, process: Process) -> str:
    who = process_name(tables, process) or "the program"
    if process.origin != "recording":
        return f"The {process.origin} of {who} is cut short."
    sentence = f"{who[0].upper()}{who[1:]} {_how_it_ended(process)}"
    if process.last_file:
        return f"{sentence}; it was last seen in {place(process.last_file, process.last_line)}."
    return f"{sentence}."


def _how_it_ended(process: Process) -> str:
    match process.ending:
        case None:
            return "was killed or is still running"
        case "running":
            return "is still running"
        case "missing":
            return "is missing: it left no log"
        case "unlogged":
            return "could not write its log to the end"
        case "exit":
            return f"exited with status {process.exit_status}, without Python's shutdown"
        case "SIGINT":
            return "was interrupted by Ctrl-C (SIGINT)"
        case "SIGSEGV" | "SIGBUS" | "SIGILL" | "SIGFPE" | "SIGABRT":
            return f"crashed with {process.ending}"
    return f"was killed by {process.ending}"


def joined(*phrases: str | None) -> str:
    return ", ".join(phrase for phrase in phrases if phrase)
