#!/usr/bin/env bash
# Installs the last commit as an sdist, a wheel and a git URL, each in a new environment, and runs the README's
# examples there: first without torch, then with it.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1

fail() { echo "$1" >&2 && exit 1; }
expect() { grep -qE "$1" output || { cat output && fail "the output above lacks '$1'"; }; }

echo "== building"
git clone --quiet "$repository" clone
"$python" -m venv tools
tools/bin/pip install build
tools/bin/python -m build --outdir dist clone >output 2>&1 || { cat output && fail "the build failed"; }

diff <(git -C clone ls-files | grep -v '^\.ci/' | sort) \
  <(tar --list --file dist/*.tar.gz | cut -d/ -f2- | grep -vx PKG-INFO | sort) ||
  fail "the sdist (>) differs from the repository (<)"
diff <(git -C clone/src ls-files | sort) \
  <("$python" -c 'import sys, zipfile; print(*zipfile.ZipFile(sys.argv[1]).namelist(), sep="\n")' dist/*.whl |
    grep -vE '^proflens\.pth$|\.dist-info/|/_native\.[^/]*\.so$|/$' | sort) ||
  fail "the wheel (>) differs from src (<)"

# One copy of torch serves all three environments.
tools/bin/pip install --no-compile --target torch "$(grep '^torch' clone/requirements/test.txt)"
cp clone/examples/nearest.py .
awk '/^```$/ && inside {exit} inside; /^```python$/ {inside = 1}' clone/README.md >readme.py
cat >layers.py <<'PYTHON'
import torch

model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU())
model(torch.ones(64, 256)).sum().backward()
PYTHON

run_examples() {
  env/bin/proflens run nearest.py >output 2>&1 || fail "$(cat output)"
  expect 'RAM peaks at .* in nearest.py'
  env/bin/python readme.py >output 2>&1 || fail "$(cat output)"
  expect 'readme.py:[0-9]'
}

for source in dist/*.tar.gz dist/*.whl "git+file://$work/clone"; do
  echo "== $source"
  "$python" -m venv --clear --without-pip env
  tools/bin/pip --python env/bin/python install --no-compile "$source"
  run_examples
  env/bin/proflens report nearest.proflens --output nearest.html
  [ -s nearest.html ] || fail "no HTML report was written"

  echo "== $source, with torch"
  echo "$work/torch" >"$(echo env/lib/*/site-packages)/torch.pth"
  run_examples
  env/bin/proflens run --quiet layers.py
  env/bin/proflens report layers.proflens --view modules >output
  expect 'Linear'
done
echo "== all installs work"
