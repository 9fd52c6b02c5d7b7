PYTHON ?= python3
# A sanitized build does not load in a plain Python, so it has an environment of its own.
VENV ?= $(if $(filter test-asan test-tsan,$(MAKECMDGOALS)),.venv-sanitized,.venv$(VARIANT)$(FREE_THREADED))
# So have the CUDA build of torch, the Playwright that drives Firefox, and free-threaded Python.
VARIANT = $(if $(filter test-simulated-gpu,$(MAKECMDGOALS)),-cuda)$(if $(filter test-firefox,$(MAKECMDGOALS)),-firefox)
FREE_THREADED = $(if $(filter test-free-threaded,$(MAKECMDGOALS)),-free-threaded)
GPU_PYTHON ?= 3.12
PYTHONS ?= 3.11 3.12 3.13 3.14 3.14t 3.15
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip --disable-pip-version-check --quiet
INSTALL = PATH=$(abspath $(BIN)):$$PATH $(PIP) install --no-build-isolation
FORMATTED = $(wildcard native/*/*.h native/*/*.cpp)
NATIVE = $(filter-out native/tests/%,$(FORMATTED))

.PHONY: example test test-engine test-native test-asan test-tsan test-install test-foreign test-gpu gpu-wheels lint format bench install
.PHONY: test-findings wheels test-windows test-attach fuzz test-simulated-gpu test-launchers test-firefox test-free-threaded
.PHONY: test-aarch64 test-pprof docs

example: install
	$(BIN)/proflens run -o $(VENV)/nearest.proflens examples/nearest.py

# Not under xdist, whose own thread would show up in the recordings that tests compare.
test: install $(VENV)/has-test
	$(BIN)/python -m pytest $(TESTS)

# The part that differs between Python versions, which needs no torch.
test-engine: install $(VENV)/has-engine
	$(BIN)/python -m pytest $(or $(TESTS),tests/engine)

# With PYTHON=python3.14t or later. The engine's other tests trace, which such a Python cannot.
FREE_THREADED_TESTS = tests/free_threaded \
	$(patsubst %,tests/engine/test_%.py,attach resident sampled_memory sampled_rows sampler_safety samples states)
test-free-threaded: install $(VENV)/has-engine
	$(BIN)/python -c 'import sys; sys.exit(None if "t" in sys.abiflags else "PYTHON must be a free-threaded one")'
	$(BIN)/python -m pytest $(or $(TESTS),$(FREE_THREADED_TESTS))

# The C++ that needs no interpreter. It takes GoogleTest from the system: on Debian, libgtest-dev.
test-native: $(VENV)/has-build
	PATH=$(abspath $(BIN)):$$PATH cmake -S . -B $(VENV)/native -G Ninja --log-level=WARNING -DPROFLENS_TESTS=ON \
		-DPython_EXECUTABLE=$(abspath $(BIN))/python -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG"
	$(BIN)/ninja -C $(VENV)/native native_tests
	$(VENV)/native/native_tests --gtest_brief=1

# The tests that reach native code, under GCC's sanitizers. A report from any child process fails them.
# With a free-threaded PYTHON, TESTS=tests/free_threaded looks for races, but not in calls such as memcpy.
# For those that need no torch: NEEDS=engine TESTS=tests/engine
NEEDS ?= test
NATIVE_TESTS = $(addprefix tests/,engine findings modules processes ranges steps timemory torch_memory wrappers)
test-asan: SANITIZE = address,undefined
test-tsan: SANITIZE = thread
test-asan test-tsan: test-%: $(VENV)/has-build $(VENV)/has-$(NEEDS)
	$(INSTALL) --config-settings=build-dir=$(VENV)/$* --config-settings=install.strip=false \
		--config-settings=cmake.define.PROFLENS_SANITIZE=$(SANITIZE) .
	tests/sanitized.sh $* $(BIN)/python $(or $(TESTS),$(NATIVE_TESTS))

# Installs the last commit as an sdist, a wheel and a git URL, each in a new environment.
test-install:
	PYTHON=$(PYTHON) tests/install.sh

# Other projects' tests must end the same way under `proflens run`. Too long for CI; SUITES picks some,
# and MEASURE=exact traces. tests/foreign/suites.py lists the known differences.
test-foreign: install $(VENV)/has-foreign
	$(BIN)/python tests/foreign/compare.py $(SUITES)

# Builds the wheels and the sdist, audits them, and runs them with no compiler. PYTHONS picks some.
wheels:
	packaging/wheels.sh $(PYTHONS)

# Opens the kept profiles in a real Windows Python. Needs Wine and micromamba.
test-windows: install
	tests/compatibility/windows.sh $(abspath $(BIN))/python $(abspath $(VENV))/windows

# Cross-compiles, and runs the C++ tests and some of the engine's on an emulated machine. The script says what it needs.
AARCH64_TESTS = $(patsubst %,tests/engine/test_%.py,samples sampled_memory states time)
test-aarch64: $(VENV)/has-build
	tests/aarch64/run.sh $(abspath $(BIN))/python $(abspath $(VENV))/aarch64 $(or $(TESTS),$(AARCH64_TESTS))

# The tests that need `go tool pprof`, which micromamba installs. `make test` runs them too if `go` is on PATH.
test-pprof: install $(VENV)/has-engine $(VENV)/go
	PATH=$(abspath $(VENV))/go/bin:$$PATH $(BIN)/python -m pytest tests/exports/test_go_pprof.py

# Attaches 1,000 times to a busy process, and compares the hottest lines of real jobs with py-spy's.
test-attach: install $(VENV)/has-test $(VENV)/has-bench
	$(BIN)/python -m pytest -s tests/attach/long_checks.py

# Fuzzes each reader for FUZZ_SECONDS; READERS picks some. An input that fails is saved in build/fuzz.
FUZZ_SECONDS ?= 60
fuzz: install $(VENV)/has-fuzz
	for reader in $(or $(READERS),log profile trace snapshot selector); do \
		nice $(BIN)/python tests/fuzz/run.py $$reader build/fuzz -max_total_time=$(FUZZ_SECONDS) || exit; done

# Healthy programs must get no alarm, and each known slow use of a library must get one. Too long for CI.
# PROGRAMS picks some, and LOAD=4 keeps four other processes busy meanwhile.
test-findings: install $(VENV)/has-healthy
	$(BIN)/python tests/healthy/check.py $(PROGRAMS)
	PROFLENS_TEST_FULL=1 $(BIN)/python -m pytest tests/findings/test_slow_uses.py

# For a machine with no network: run this where there is one, and bring .whl along.
gpu-wheels:
	$(PYTHON) -m pip download --quiet --no-deps --only-binary=:all: --python-version $(GPU_PYTHON) \
		--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 --dest .whl msgspec cssselect

# Needs no network and no CMake: only a compiler, and a Python that has torch, pytest, numpy and rich.
test-gpu:
	rm -rf build/gpu && mkdir -p build/gpu && cp -r src/proflens build/gpu/
	rm -f build/gpu/proflens/recorder/*.so
	for wheel in $(wildcard .whl/*.whl); do $(PYTHON) -m zipfile -e $$wheel build/gpu; done
	$(CXX) -std=c++17 -O2 -shared -fPIC -fvisibility=hidden -pthread -Inative \
		-I$$($(PYTHON) -c "import sysconfig; print(sysconfig.get_path('include'))") $(filter %.cpp,$(NATIVE)) \
		-Wl,-z,nodelete,-z,now,--version-script=native/exports.map -ldl -o build/gpu/proflens/recorder/_native.so
	PYTHONPATH=$(CURDIR)/build/gpu$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -m pytest -m gpu tests/gpu

# The same tests without a card: torch's CUDA build, over a simulated runtime. It installs 5 GB.
test-simulated-gpu: install $(VENV)/has-simulated-gpu
	tests/gpu/simulated/run.sh $(BIN)/python -m pytest -m gpu $(or $(TESTS),tests/gpu)

# The page's tests in Debian's firefox-esr. Firefox calls home, so it gets a network of its own,
# which needs iproute2. A double click and the system's theme are left out.
test-firefox: install $(VENV)/has-firefox
	PROFLENS_TEST_FULL=1 PROFLENS_TEST_BROWSER=firefox \
		unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh \
		$(BIN)/python -m pytest $(or $(TESTS),tests/html)

# Slurm and Lightning themselves, in a network of their own. The script says what it needs.
test-launchers: install $(VENV)/has-test $(VENV)/has-launchers
	tests/launchers/run.sh $(BIN)/python -m pytest $(or $(TESTS),tests/launchers)

lint: install $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(FORMATTED)

format: $(VENV)/has-lint
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(FORMATTED)

# Writes docs/reference from the code.
docs: install
	PYTHONPATH=tools $(BIN)/python -m reference

# The figures of docs/performance.md, each beside its goal. TOPICS picks some.
bench: install $(VENV)/has-bench
	$(BIN)/python benchmarks/run.py $(TOPICS)

# A real install, so that tests see what users get. The build folder makes the next one quick.
install: $(VENV)/has-build
	$(INSTALL) --config-settings=build-dir=$(VENV)/build .

$(VENV)/has-%: requirements/%.txt | $(BIN)/python
	$(PIP) install -r $<
	touch $@

$(VENV)/go: | $(BIN)/python
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge go-nocgo

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
