#!/usr/bin/env bash
# Usage: packaging/wheels.sh [PYTHON_VERSION ...], where 3.14t is free-threaded
#
# Writes to dist/ the sdist, the wheel without a recorder, and a manylinux_2_28 wheel for each Python. The
# wheels are built from the sdist, and each is run where there is no compiler. Needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
project=$PWD environments=$PWD/.envs/wheels machine=$(uname -m)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
unset PYTHONPATH

create() { [ -d "$environments/$1" ] || micromamba create --quiet --yes --prefix "$environments/$1" --channel conda-forge "${@:2}"; }

# GCC 10 is the last whose library calls nothing that the libstdc++ of RHEL 8 lacks.
platform=linux-${machine/x86_/}
create compiler "gxx_impl_$platform=10" "sysroot_$platform=2.28"
create tools python=3.12 pip patchelf
tools=$environments/tools/bin
"$tools/python" -m pip install -r requirements/wheels.txt
export PATH=$tools:$PATH

install_wheel() {
  "$1" -m venv --clear --without-pip "$work/env"
  python -m pip --python "$work/env/bin/python" install --no-compile "$2"
}
# With an empty PATH, so with no compiler.
proflens() { (cd "$work" && PATH=/nowhere "$work/env/bin/proflens" "$@"); }

echo "== the sdist"
python -m build --sdist --outdir "$work" . >"$work/log" 2>&1 || { cat "$work/log" && exit 1; }
sdist=$(echo "$work"/*.tar.gz)
mkdir -p dist && cp "$sdist" dist/
cp examples/nearest.py "$work"

for version in "$@"; do
  echo "== Python $version"
  [[ $version == *t ]] && package=python-freethreading || package=python
  create "$version" "$package=${version%t}"
  interpreter=$environments/$version/bin/python
  CXX=$environments/compiler/bin/$machine-conda-linux-gnu-g++ \
    python -m pip --python "$interpreter" wheel --no-deps --no-cache-dir --wheel-dir "$work/$version" "$sdist"
  # This compiler writes the folder of its own libraries into all that it links.
  python -m wheel unpack --dest "$work/$version/unpacked" "$work/$version"/*.whl >/dev/null
  patchelf --remove-rpath "$work/$version"/unpacked/*/proflens/recorder/_native.*.so
  python -m wheel pack --dest-dir "$work/$version" "$work/$version"/unpacked/* >/dev/null
  auditwheel repair --plat "manylinux_2_28_$machine" --only-plat --wheel-dir "$work/$version/checked" "$work/$version"/*.whl
  install_wheel "$interpreter" "$work/$version"/checked/*.whl
  proflens doctor >"$work/log" || { cat "$work/log" && exit 1; }
  proflens run nearest.py 2>&1 | grep 'nearest.py:[0-9]' >/dev/null
  cp "$work/$version"/checked/*.whl dist/
done

echo "== without a recorder"
PROFLENS_WITHOUT_RECORDER=1 python -m pip wheel --no-deps --no-cache-dir --wheel-dir "$work/any" "$sdist"
install_wheel "$tools/python" "$work"/any/*-py3-none-any.whl
proflens report "$project"/tests/compatibility/format-1/*.proflens >/dev/null
(proflens run nearest.py || true) 2>&1 | grep -e '--no-binary' >/dev/null
cp "$work"/any/*.whl dist/
ls dist
