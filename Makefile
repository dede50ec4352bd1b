PYTHON ?= python3
OPENVINO = openvino==2026.5.1
SUITE ?= models

.PHONY: demo test bench

demo: .venv/demo/ready
	.venv/demo/bin/python examples/demo.py

test: .venv/dev/ready
	.venv/dev/bin/ruff check
	.venv/dev/bin/ruff format --check
	.venv/dev/bin/mypy
	.venv/dev/bin/lint-imports
	.venv/dev/bin/pytest --numprocesses auto --dist worksteal --quiet

bench: .venv/dev/ready
	.venv/dev/bin/pip install --quiet --no-deps $(OPENVINO)
	.venv/dev/bin/python -m benchmarks $(SUITE)

.venv/dev/ready: EXTRAS = [dev]
.venv/%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".$(EXTRAS)"
	touch $@
