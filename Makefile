PYTHON ?= python3
PYTHON_COLAB ?= python3.13
PYTHON_IO ?= python3.11
# More arguments for pytest, the benchmarks or Bazel.
ARGS ?=

INSTALL := -m pip install --quiet
KERNELS := tfext/_native/cc/ops.cc $(wildcard tfext/_native/cc/*.h)

.PHONY: demo test test-slow test-colab test-io test-installs test-estimator test-workers lint
.PHONY: test-no-kernels fuzz bench bench-estimator notebooks bazel packages
.PHONY: test-runtime test-large bench-serving bench-infer docs

demo: .venv/ready
	.venv/bin/python -m tfext.demo

test: .venv/ready
	.venv/bin/python -m pytest -n 2 $(ARGS)

test-slow: .venv/ready
	.venv/bin/python -m pytest -n 2 -m slow $(ARGS)

# The other targets train with the native kernels, where those are built. Saving and exports never
# use them, so those tests would only repeat themselves here.
test-no-kernels: .venv/ready
	TFEXT_KERNELS=off .venv/bin/python -m pytest -n 2 tests/test_conformance.py \
		tests/layers/test_parity.py tests/optimizers/test_updates.py \
		-k "not test_saving and not test_saved_model" $(ARGS)

# ARGS is the number of cases. Python itself leaks by design.
fuzz: .venv/ready build/sanitized.so
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 \
		.venv/bin/python -m tests.native.fuzz build/sanitized.so $(or $(ARGS),1000)

build/sanitized.so: $(KERNELS)
	mkdir -p build
	g++ -std=c++17 -O1 -g -fPIC -shared -pthread -ffp-contract=off -Wall -Wextra \
		-fsanitize=address,undefined -fno-sanitize-recover=all $< -ldl -o $@

# Sharded tables with more optimizers and models than CI has time for.
test-workers: .venv/ready
	.venv/bin/python -m pytest -m "" tests/distribute/sharded_variants.py $(ARGS)

# Exports in libtensorflow, through its C API. The large ones need 8 GB of memory.
test-runtime test-large: export TFEXT_LIBTENSORFLOW = $(CURDIR)/.venv-runtime/lib/libtensorflow.so
test-runtime: .venv/ready .venv-runtime/ready
	.venv/bin/python -m pytest -n 2 tests/export/test_runtime.py $(ARGS)

test-large: .venv/ready .venv-runtime/ready
	TFEXT_LARGE=1 .venv/bin/python -m pytest tests/export/test_large.py $(ARGS)

test-colab test-io: test-%: .venv-%/ready
	.venv-$*/bin/python -m pytest -n 2 $(ARGS)

test-installs:
	PYTHON=$(PYTHON_IO) .ci/try-beside . tensorflow==2.17.1
	PYTHON=$(PYTHON_IO) .ci/try-beside ".[io]"

# Records the real Estimator afresh, and compares with it and with whole programs that run on it.
test-estimator: .venv/ready .venv-estimator/ready
	.venv-estimator/bin/python -m tests.estimator.record .venv-estimator/record.zip
	.venv-estimator/bin/python -m tests.estimator.record_programs .venv-estimator/programs.zip
	TFEXT_PROGRAMS_RECORD=.venv-estimator/programs.zip \
		TFEXT_ESTIMATOR_RECORD=.venv-estimator/record.zip .venv/bin/python -m pytest -n 2 -m "" \
		tests/estimator/test_oracle.py tests/estimator/test_programs.py $(ARGS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/python .ci/doors.py

# The manual with its reference, in build/manual. A broken link or anchor fails it.
docs: .venv/ready
	.venv/bin/python -m mkdocs build

bench: .venv/ready .venv-torch/ready
	.venv/bin/python $(INSTALL) keras-rs
	.venv/bin/python -m benchmarks $(ARGS)

bench-serving: .venv/ready
	.venv/bin/python -m benchmarks.serving $(ARGS)

# ARGS is the folder of the data.
bench-infer: .venv/ready
	.venv/bin/python -m benchmarks.infer $(ARGS)

bench-estimator: .venv/ready .venv-estimator/ready
	.venv/bin/python -m benchmarks.estimator $(ARGS)

notebooks: .venv-colab/ready
	.venv-colab/bin/python $(INSTALL) ipykernel nbclient
	.venv-colab/bin/python notebooks/run.py $(ARGS)

bazel: .venv/ready
	PATH="$(CURDIR)/.venv/bin:$$PATH" bazel test $(or $(ARGS),//...)

packages: .venv/ready
	.venv/bin/python $(INSTALL) build
	rm -rf dist
	.venv/bin/python -m build
	PYTHON=$(PYTHON) .ci/try-installs dist/*.whl dist/*.tar.gz "git+file://$(CURDIR)"

.venv/ready: setup.py $(KERNELS)
	.ci/make-env $(PYTHON) $(@D) --editable ".[demo,docs,test,lint]"
	touch $@

.venv-runtime/ready:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge "libtensorflow=2.19.1=cpu*"
	touch $@

.venv-estimator/ready: requirements/estimator.txt
	.ci/make-env $(PYTHON_IO) $(@D) -r $<
	touch $@

.venv-torch/ready: requirements/torch.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) -r $<
	$(@D)/bin/python $(INSTALL) --no-deps fbgemm-gpu-cpu==1.8.0
	touch $@

.venv-colab/ready: PYTHON := $(PYTHON_COLAB)
.venv-io/ready: PYTHON := $(PYTHON_IO)
.venv-%/ready: requirements/%.txt setup.py $(KERNELS)
	.ci/make-env $(PYTHON) $(@D) -r $<
	$(@D)/bin/python $(INSTALL) --editable ".[demo,test]"
	@# Without an index, this fails if installing tfext moved a pinned package.
	$(@D)/bin/python $(INSTALL) --no-index --dry-run -r $<
	touch $@
