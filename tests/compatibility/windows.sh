#!/usr/bin/env bash
# Usage: windows.sh PYTHON FOLDER
#
# Runs read_everything.py in PYTHON, and in a Windows Python that it installs into FOLDER. Both must write the same.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
python=$1 folder=$2 packages=$2/python/Lib/site-packages
export WINEPREFIX=$folder/wine WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=" PYTHONDONTWRITEBYTECODE=1

if [ ! -d "$folder/python" ]; then
  micromamba create --quiet --yes --prefix "$folder/python" --platform win-64 --channel conda-forge python=3.12
  # Wine 8 lacks a function that numpy 2 calls.
  "$python" -m pip install --quiet --target "$packages" --platform win_amd64 --python-version 3.12 \
    --only-binary=:all: 'numpy<2' cssselect msgspec protobuf rich matplotlib
fi
rm -rf "$packages/proflens" "$folder"/written-*
cp -r "$here/../../src/proflens" "$packages"

# Wine gives Python its standard streams only if they are pipes.
windows() { echo | wine "$folder/python/python.exe" "$@" 2>&1 | cat; }

"$python" "$here/read_everything.py" "$folder/written-on-linux"
windows "$here/read_everything.py" "$folder/written-on-windows"
# A gzip header names the system that wrote it.
diff --recursive --strip-trailing-cr --exclude='*.png' --ignore-matching-lines=application/gzip \
  "$folder"/written-on-{linux,windows}
windows -m proflens report "$here"/format-2/training.proflens | grep 'Hottest' >/dev/null
(windows -m proflens run "$here/read_everything.py" || true) | grep 'the recorder needs Linux'
