#!/usr/bin/env bash
# Usage: run.sh PYTHON FOLDER [PYTEST ARGUMENTS...]
#
# Cross-compiles in FOLDER, and runs the C++ tests and pytest on an emulated aarch64 machine that has no network.
# It boots Debian's kernel, since qemu-user has no process_vm_readv, and its /proc describes the emulator.
# It needs Debian 12 with python3.11, g++-aarch64-linux-gnu, qemu-system-arm and cpio, and changes only FOLDER.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$1 folder=$2 root=$2/root
packages=$root/usr/local/lib/python3.11/dist-packages
shift 2

for tool in python3.11 aarch64-linux-gnu-g++ qemu-system-aarch64 cpio; do
  command -v $tool >/dev/null || { echo "$tool is missing: the top of $0 lists what it needs" >&2 && exit 2; }
done

# apt keeps its lists in FOLDER, and takes nothing to be installed, so it fetches all that these depend on.
unpack_debian() {
  local state=$folder/apt
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
    -o Dir::State="$state" -o Dir::State::status=/dev/null -o Dir::Cache="$state" -o Debug::NoLocking=true)
  rm -rf "$root" "$state"
  mkdir -p "$state"/{lists,archives}/partial "$root"/{dev,proc,sys,tmp,root}
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends \
    python3.11 libpython3.11-dev libgtest-dev gcc libc6-dev dash coreutils mount util-linux
  for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
  ln -s gcc "$root/usr/bin/cc"
  rm -rf "$root"/usr/share/{doc,locale,man}
  kernel=$(apt-cache "${apt[@]:2}" depends linux-image-cloud-arm64 | awk '/Depends/ { print $2 }')
  (cd "$state" && "${apt[@]}" download "$kernel" && dpkg-deb --extract linux-image-*.deb kernel)
  cp "$state"/kernel/boot/vmlinuz-* "$folder/vmlinuz"
}

build() {
  PATH=$(dirname "$python"):$PATH cmake -S . -B "$folder/build" -G Ninja --log-level=WARNING -DPROFLENS_TESTS=ON \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
    -DCMAKE_SYSROOT="$root" -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG" \
    -DPython_EXECUTABLE="$(command -v python3.11)" -DPython_INCLUDE_DIR="$root/usr/include/python3.11"
  "$(dirname "$python")/ninja" -C "$folder/build" --quiet
}

install_into_root() {
  local pip=("$python" -m pip --quiet --disable-pip-version-check)
  rm -rf "$packages" "$root/project" "$folder"/*.whl
  PROFLENS_WITHOUT_RECORDER=1 "${pip[@]}" wheel --no-deps --no-build-isolation --wheel-dir "$folder" .
  "${pip[@]}" install --target "$packages" --no-compile --only-binary=:all: --python-version 3.11 \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 "$folder"/*.whl -r requirements/engine.txt
  cp "$folder"/build/_native*.so "$packages/proflens/recorder/_native.so"
  cp src/proflens/jobs/bootstrap/proflens.pth "$packages"
  mkdir "$root/project"
  git ls-files --cached --others --exclude-standard tests pyproject.toml | cpio --quiet -pdm "$root/project"
  cp "$folder/build/native_tests" "$root/project"
  cp tests/aarch64/init.sh "$root/init"
  printf '%s\n' "$@" >"$root/project/arguments"
  # Bytecode is the same on every machine, and slow to make under emulation.
  python3.11 -m compileall -qq -s "$root" -p / -x /numpy/.*/tests/ "$root/usr/lib/python3.11" "$packages" || true
}

# A tmpfs would make every library count as shared memory, so the root is a ramfs.
boot() {
  (cd "$root" && find . ! -name 'libpython*.a' | cpio --quiet --create --format=newc --owner=0:0) >"$folder/root.cpio"
  qemu-system-aarch64 -machine virt -cpu neoverse-n1 -smp 2 -m 4G -nodefaults -nic none -display none -serial stdio \
    -no-reboot -kernel "$folder/vmlinuz" -initrd "$folder/root.cpio" \
    -append "console=ttyAMA0 quiet panic=-1 rootfstype=ramfs" </dev/null | tee "$folder/console.log"
}

[ -f "$folder/vmlinuz" ] || unpack_debian
build
install_into_root "$@"
boot
grep -q '^All passed on aarch64' "$folder/console.log"
