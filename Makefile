PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint kafka

demo: .venv/installed
	$(BIN)/cleanlane demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka:
	$(PYTHON) deploy/kafka/broker.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
