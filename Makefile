PYTHON ?= python3
PYTHON_COLAB ?= python3.13
PYTHON_IO ?= python3.11
# More arguments for pytest, the benchmarks or Bazel.
ARGS ?=

INSTALL := -m pip install --quiet

.PHONY: demo test test-slow test-colab test-io test-installs lint bench notebooks bazel packages

demo: .venv/ready
	.venv/bin/python -m tfext.demo

test: .venv/ready
	.venv/bin/python -m pytest -n 2 $(ARGS)

test-slow: .venv/ready
	.venv/bin/python -m pytest -n 2 -m slow $(ARGS)

test-colab test-io: test-%: .venv-%/ready
	.venv-$*/bin/python -m pytest -n 2 $(ARGS)

test-installs:
	PYTHON=$(PYTHON_IO) .ci/try-beside . tensorflow==2.16.2
	PYTHON=$(PYTHON_IO) .ci/try-beside . tensorflow==2.17.1
	PYTHON=$(PYTHON_IO) .ci/try-beside ".[io]"

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv/ready
	.venv/bin/python $(INSTALL) keras-rs
	.venv/bin/python -m benchmarks $(ARGS)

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

.venv/ready: setup.py
	$(PYTHON) -m venv .venv
	.venv/bin/python $(INSTALL) --editable ".[demo,test,lint]"
	touch $@

.venv-colab/ready: PYTHON := $(PYTHON_COLAB)
.venv-io/ready: PYTHON := $(PYTHON_IO)
.venv-%/ready: requirements/%.txt setup.py
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) -r $<
	$(@D)/bin/python $(INSTALL) --editable ".[demo,test]"
	@# Without an index, this fails if installing tfext moved a pinned package.
	$(@D)/bin/python $(INSTALL) --no-index --dry-run -r $<
	touch $@
