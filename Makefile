PYTHON ?= python3
# On Linux, PyPI's torch is a CUDA build of several GB. Set this empty to use PyPI alone.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
# Passed to `npuserve serve`: make serve ARGS="--quantization int8"
ARGS ?=
# Compilers that the slower checks run at once.
JOBS ?= 2

BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
SOURCES := $(shell find engine/csrc -name '*.cpp' -o -name '*.h')
CORE := CMakeLists.txt engine/csrc/kernels.cmake $(SOURCES)
CLUSTER_TEST := tests/cluster/test_cluster.py::test_a_real_cluster
SPEECH_TESTS := tests/pipelines/transcribe/test_realtime.py \
	tests/pipelines/transcribe/test_routes.py::test_a_long_recording_loses_no_word_and_keeps_time
FAMILY_TESTS := tests/models/test_families.py tests/models/test_traced.py
FUZZ_TEST := tests/server/test_all_kinds.py::test_schemathesis_finds_no_5xx_and_no_reply_outside_the_schema
MEMORY_SANITIZERS := address,undefined,float-cast-overflow
ONLY_KERNELS := --ignore tests/device/test_validation.py --ignore tests/device/test_host_threads.py
FOR_PYTHON = -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" -Dnanobind_DIR="$$($(BIN)/python -m nanobind --cmake_dir)"

.PHONY: serve test test-arm test-clang test-cluster test-console test-families test-fuzz test-speech test-zoo census console-libraries lint openapi sanitize sanitize-address sanitize-thread

serve: .venv/installed
	$(BIN)/npuserve serve $(ARGS)

# Most of a test's time is in Python, so two run at once.
test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --ignore tests/console --ignore tests/zoo \
	$(addprefix --deselect ,$(CLUSTER_TEST) $(FAMILY_TESTS) $(FUZZ_TEST) $(SPEECH_TESTS))

# The decoders other than Llama, each of which is compiled several times.
test-families: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(FAMILY_TESTS)

test-fuzz: .venv/installed-dev
	$(BIN)/pytest $(FUZZ_TEST)

# Needs chromium.
test-console: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/console

# Live sessions and long recordings. Their real models fill the cores, so one runs at a time.
test-speech: .venv/installed-dev
	$(BIN)/pytest $(SPEECH_TESTS)

# Detection, depth, diffusion and hidden states. Their models are slow to compile.
test-zoo: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/zoo

# Starts Ray several times, which takes minutes.
test-cluster: .venv/installed-dev
	$(BIN)/pytest $(CLUSTER_TEST)

# The kernels against their definitions, and a model against transformers.
KERNEL_TESTS := tests/device tests/models/test_llama.py::test_every_backend_matches_transformers

# Needs Debian's g++-aarch64-linux-gnu and qemu-user. Emulated floats are slow, so long
# sequences are tried in one shape.
test-arm: .venv/installed-dev
	cmake -S tests/arm -B build/$@ --log-level=WARNING
	MAKEFLAGS=--silent cmake --build build/$@ --parallel $(JOBS)
	$(BIN)/python -m tests.arm build/$@/driver -q $(KERNEL_TESTS) $(ONLY_KERNELS) \
	-k "not test_attention_kernels or not shape or shape0"

# These four sets hold every x86 part of the vector layer.
test-clang: .venv/installed-dev
	cmake -S . -B build/$@ --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_COMPILER=clang++ \
	-DONLY_ISAS="portable;avx2;avxvnni;amx" $(FOR_PYTHON)
	MAKEFLAGS=--silent cmake --build build/$@ --parallel $(JOBS)
	$(BIN)/python -m tests.sanitizers build/$@ -q $(KERNEL_TESTS) $(ONLY_KERNELS)

# Tries every decoder type in transformers, and rewrites the list of them.
census: .venv/installed-dev
	$(BIN)/python -m tests.census docs/decoders.md

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(SOURCES) tests/*/*.cpp
	$(BIN)/mypy
	$(BIN)/lint-imports

openapi: .venv/installed-dev
	$(BIN)/python -c 'import sys, yaml; from npu_server.app import describe_app; \
	yaml.safe_dump(describe_app().openapi(), sys.stdout, sort_keys=False)' > openapi.yaml

# Needs npm. To update the console's libraries, change these versions and run it.
console-libraries:
	$(call vendor,marked,18.4.4,lib/marked.esm.js,marked)
	$(call vendor,dompurify,3.5.2,dist/purify.es.mjs,purify)

# Copies the file $3 of npm's package $1, at version $2, unchanged and with its licence, as $4.
define vendor
mkdir -p build/$1 && npm pack --silent --pack-destination build $1@$2
tar -xzf build/$1-$2.tgz -C build/$1 --strip-components 1
cp build/$1/$3 server/npu_server/console/vendor/$4.js
cp build/$1/LICENSE server/npu_server/console/vendor/$4.LICENSE
endef

sanitize: sanitize-address sanitize-thread

# Builds into build/<target>, with the sanitizers $1, for the instruction sets $2. Those that are
# left out differ only in arithmetic. The installed core is left alone.
define build_sanitized
cmake -S tests/sanitizers -B build/$@ --log-level=WARNING -DSANITIZE=$1 -DONLY_ISAS="$2" $(FOR_PYTHON)
MAKEFLAGS=--silent cmake --build build/$@ --parallel $(JOBS)
endef
# Python links neither the sanitizer's runtime $1 nor libstdc++, which that runtime needs at start.
sanitized_pytest = LD_PRELOAD="$$($(CXX) -print-file-name=$1) $$($(CXX) -print-file-name=libstdc++.so)" \
	$(BIN)/python -m tests.sanitizers build/$@ -q

# Python frees little at exit, so leaks are looked for only in the driver.
sanitize-address: .venv/installed-dev
	$(call build_sanitized,$(MEMORY_SANITIZERS),portable;avx2;avx512)
	build/$@/stress_pool
	ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 \
	$(call sanitized_pytest,libasan.so) tests/device

# PyTorch keeps to one thread, since the sanitizer cannot see how OpenMP orders its own.
sanitize-thread: export TSAN_OPTIONS = halt_on_error=1
sanitize-thread: .venv/installed-dev
	$(call build_sanitized,thread,portable;amx)
	build/$@/stress_pool
	OMP_NUM_THREADS=1 $(call sanitized_pytest,libtsan.so) tests/device $(ONLY_KERNELS)

.venv/torch: constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing PyTorch..."
	@$(if $(TORCH_INDEX),$(INSTALL) --retries 1 --no-deps --index-url $(TORCH_INDEX) torch ||) $(INSTALL) torch
	@touch $@

.venv/installed: .venv/torch pyproject.toml $(CORE)
	@echo "Installing npuserve and building its core..."
	@$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: .venv/torch pyproject.toml $(CORE)
	@echo "Installing npuserve with its test tools, and building its core..."
	@$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed
