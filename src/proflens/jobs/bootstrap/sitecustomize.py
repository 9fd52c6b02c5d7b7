# Python runs this at start-up while its folder is on PYTHONPATH. It hands over to the sitecustomize that
# it hides, if there is one, and then joins the recordings of the parent process.
# Any Python may run it, so it keeps to old syntax until it has checked the version.
import os
import sys


def _start() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    sys.path_importer_cache.pop(folder, None)
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)  # the import that runs this file expects one
        if sys.version_info >= (3, 11):  # noqa: UP036
            _join(os.path.dirname(os.path.dirname(folder)))


def _join(package_folder: str) -> None:
    # The parent's own copy of proflens, so that this interpreter need not have it installed.
    if "proflens" not in sys.modules:
        machinery = sys.modules["_frozen_importlib_external"]
        spec = machinery.spec_from_file_location("proflens", os.path.join(package_folder, "__init__.py"))
        sys.modules["proflens"] = sys.modules["_frozen_importlib"].module_from_spec(spec)
        spec.loader.exec_module(sys.modules["proflens"])
    from proflens.base import notices
    from proflens.jobs.manifest import inherited

    for job in inherited(os.environ):
        if not job.needs_bootstrap:
            continue
        try:
            from proflens.recorder.bootstrap import join

            join(job)
        except Exception as error:
            job.leave_notice(notices.INTERPRETER_NOT_RECORDED(executable=sys.executable, error=error))


_start()
