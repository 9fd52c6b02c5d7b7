#!/bin/sh
# The first process of the emulated machine. Its last line is how run.sh learns the result.
export PATH=/usr/bin:/bin HOME=/root LANG=C.UTF-8
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1  # or pytest parses all of proflens again, as the package of a plugin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm

cd /project
uname -srm
./native_tests --gtest_brief=1 --gtest_color=no &&
  python3.11 -m pytest -q --color=no -p no:cacheprovider @arguments &&
  echo "All passed on $(uname -m)"

echo o >/proc/sysrq-trigger
sleep 60
