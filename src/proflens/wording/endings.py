"""How a process that did not finish ended, in a sentence."""

from proflens.model.rows import Process
from proflens.model.tables import Tables
from proflens.wording.labels import place, process_name

CRASHES = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT")
UNREMARKABLE = ("exec", "outlived", "detached", "gone")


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
        case "exit" if process.exception:
            return f"ended with an uncaught {process.exception}"
        case "exit":
            return f"exited with status {process.exit_status}, without Python's shutdown"
        case "SIGKILL" if process.oom_killed:
            return "was killed by the kernel for lack of memory (SIGKILL)"
        case "SIGINT":
            return "was interrupted by Ctrl-C (SIGINT)"
        case "SIGTERM" if process.complete:
            return "shut down on SIGTERM"
        case ending if ending in CRASHES:
            return f"crashed with {process.ending}"
    return f"was killed by {process.ending}"
