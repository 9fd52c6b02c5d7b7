#!/bin/sh
# Usage: tests/gpu/simulated/run.sh PYTHON ARGUMENTS...
#
# Runs a Python that has requirements/simulated-gpu.txt over two simulated cards. The libraries take the names
# of NVIDIA's, so torch loads them instead, and a function that is missing ends the program with its name.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
prefix=$(cd "$(dirname "$1")/.." && pwd)
nvidia=$(echo "$prefix"/lib/*/site-packages/nvidia/cu13)
built=$prefix/simulated
runtime=$built/libcudart.so.13

compile() {
  name=$1
  shift
  ${CXX:-c++} -std=c++17 -shared -fPIC -pthread -isystem "$nvidia/include" -Wl,-soname,"$name" -o "$built/$name" "$@"
}

# Defines each function that is named on its input, unless another file does.
missing() {
  echo '#include <err.h>'
  sort -u | sed 's/.*/extern "C" [[gnu::weak]] void &() { errx(70, "& is not simulated"); }/'
}

if [ ! -f "$built/libblas.so" ] || [ -n "$(find "$here" -type f -newer "$built/libblas.so")" ]; then
  mkdir -p "$built"
  nm -D --without-symbol-versions "$nvidia/lib/libcudart.so.13" | sed -n 's/.* T //p' | missing >"$built/runtime.cpp"
  sed -n 's/^CUresult CUDAAPI \(cu[A-Za-z0-9_]*\).*/\1/p' "$nvidia/include/cuda.h" | missing >"$built/driver.cpp"
  compile libcudart.so.13 -Wl,--default-symver "$here/devices.cpp" "$here/streams.cpp" "$built/runtime.cpp"
  compile libcupti.so.13 -Wl,--default-symver "$here/cupti.cpp" "$runtime"
  compile libcuda.so.1 "$here/driver.cpp" "$built/driver.cpp" "$runtime"
  compile libblas.so "$here/blas.cpp" "$runtime" "$nvidia/lib/libcublasLt.so.13" -Wl,-rpath,"$nvidia/lib"
fi

LD_PRELOAD=$(echo "$built"/lib*) PROFLENS_TEST_SIMULATED_GPU=1 exec "$@"
