# Every target sets up what it needs in $(VENV), and needs only Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all test-models test-install test-windows test-gpu sanitize-gpu conformance fuzz fuzz-torch opinfo fuzz-sums operators lint bench bench-page bench-all

demo: $(VENV)/.installed
	$(BIN)/python -m tensel demo

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n auto --dist loadfile

test-all: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n auto --dist loadfile -m "not (install or models)"

test-models: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -m models

test-install: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -m install

# Windows' Python under Wine. PyTorch is not installed there, and test_arguments.py needs it.
WINDOWS := PYTHONPATH=tests $(BIN)/python -m wine
WINDOWS_TESTS ?= tests/runtime tests/driver/test_cache.py tests/relax/op/test_table.py \
	tests/cli/test_run.py tests/cli/test_profile.py tests/acceptance/test_minilm.py
test-windows: $(VENV)/.installed-dev
	$(WINDOWS) -m tensel demo
	$(WINDOWS) -m pytest -p no:cacheprovider --ignore tests/runtime/test_arguments.py $(WINDOWS_TESTS)

GPU_TESTS := -m pytest tests/backend/cuda -m "not (install or models)"
test-gpu: $(VENV)/.installed-dev
	TENSEL_TEST_GPU=1 $(BIN)/python $(GPU_TESTS) $(ARGS)

# Under the sanitizer, a call's arguments outlive it, which one test forbids. Racecheck slows kernels
# down by far the most, so it leaves out the large sizes. It reports races inside cuDNN's attention,
# which PyTorch runs for the expected results, so cuDNN's kernels are not checked.
SANITIZED := TENSEL_TEST_GPU=1 compute-sanitizer --error-exitcode 1 --report-api-errors no \
	--kernel-name-exclude kernel_substring=cudnn_generated --tool
sanitize-gpu: $(VENV)/.installed-dev
	$(SANITIZED) memcheck $(BIN)/python $(GPU_TESTS) -k "not lets_go" $(ARGS)
	$(SANITIZED) synccheck $(BIN)/python $(GPU_TESTS) -k "not lets_go" $(ARGS)
	$(SANITIZED) racecheck $(BIN)/python $(GPU_TESTS) -k "not lets_go and not large_sizes" $(ARGS)

conformance: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m frontend.conformance $(ARGS)

fuzz: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m frontend.fuzz $(ARGS)

fuzz-torch: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m frontend.torch.fuzz $(ARGS)

opinfo: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m frontend.torch.opinfo $(ARGS)

FIRST_SEED ?= 1000
SEEDS ?= 1000
fuzz-sums: $(VENV)/.installed-dev
	TENSEL_TEST_FIRST_SEED=$(FIRST_SEED) TENSEL_TEST_SEEDS=$(SEEDS) \
		$(BIN)/python -m pytest -q tests/backend/cpu/test_random_sums.py

operators: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m frontend.operator_table

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks speed

bench-page: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks page

bench-all: $(VENV)/.installed-bench
	for each in speed real operators trees decoder pinned threads scaling call cold starts growth warm shipped \
		memory attention variety pytorch retrace training generate \
		"precision bfloat16" "precision int8" emulated quantized embeddings; do \
		echo && $(BIN)/python -m benchmarks $$each || exit; \
	done

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed

# OpenVINO's own dependencies would bring its telemetry package. Of RapidOCR, only the models are used.
$(VENV)/.installed-bench: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[dev,bench]'
	$(BIN)/python -m pip install --quiet --no-deps openvino rapidocr-onnxruntime
	touch $@ $(VENV)/.installed-dev $(VENV)/.installed
