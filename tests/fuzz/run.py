"""run.py READER FOLDER [libFuzzer's options]: fuzzes one reader. FOLDER keeps its corpus and its failures."""

import pkgutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["proflens", "cssselect"]):
    for package in map(import_module, ("proflens.importers", "proflens.storage", "proflens.analysis")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)

from fuzzing import READERS

name, folder, *options = sys.argv[1:]
corpus = Path(folder, name)
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(READERS[name].seeds()):
    (corpus / f"seed-{number}").write_bytes(seed)
with tempfile.TemporaryDirectory() as scratch:
    limits = ["-timeout=20", "-rss_limit_mb=3000", f"-artifact_prefix={corpus}-"]
    atheris.Setup(
        [sys.argv[0], str(corpus), *limits, *options], lambda data: READERS[name].read(data, Path(scratch))
    )
    atheris.Fuzz()
