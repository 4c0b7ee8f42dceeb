PYTHON ?= python3
BIN := .venv/bin
# pip compiles these to bytecode when it installs them, but not when they are editable.
PACKAGES := cleanlane queueing_models routing service simulation

.PHONY: demo test test-slow test-kafka lint kafka bench bench-faults

demo: .venv/installed
	$(BIN)/cleanlane demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not kafka and not slow" --doctest-modules tests $(PACKAGES)

test-slow: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m "slow and not kafka"

test-kafka: .venv/installed-dev
	$(BIN)/pytest -m kafka

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench/installed .venv/qc/installed
	.venv/bench/bin/python -m compileall -q $(PACKAGES)
	.venv/bench/bin/python -m benchmarks
	.venv/qc/bin/python -m benchmarks.files

bench-faults: .venv/qc/installed
	CLEANLANE=.venv/qc/bin/cleanlane .venv/qc/bin/python -m benchmarks.real_faults

kafka:
	$(PYTHON) deploy/kafka/broker.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q $(PACKAGES)
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Apart, because Quix Streams wants an older pydantic and confluent-kafka than the tests run with.
.venv/bench/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv/bench
	grep -v -E '^(pydantic|confluent)' constraints.txt > .venv/bench/constraints.txt
	.venv/bench/bin/pip install --quiet --constraint .venv/bench/constraints.txt --editable '.[bench]'
	touch $@

# Apart, so that the tests never run with SaQC, ioos_qc or what they bring.
.venv/qc/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv/qc
	.venv/qc/bin/pip install --quiet --constraint constraints.txt --editable '.[qc]'
	touch $@
