BIN := .venv/bin
export PYTHON ?= python3
# More than the cores, since tests wait for timers, and a VM is idle for most of its time.
WORKERS ?= $(shell cores=$$(nproc); echo $$((cores < 4 ? 2 * cores : 8)))
quick: WORKERS = $(shell cores=$$(nproc); echo $$((cores < 8 ? cores + 1 : 8)))
# The tests start Python hundreds of times, so they keep its bytecode even where that is turned off.
# They also run make, which must not inherit -j.
PYTEST := PYTHONDONTWRITEBYTECODE= MAKEFLAGS= $(BIN)/pytest

.PHONY: demo test test-faults test-workloads test-source test-debs test-images test-hosts
.PHONY: quick lint setup lock schemas
.PHONY: debian-target ibt-target ruff mypy import-linter pytest

demo:
	@scripts/bootstrap --runtime
	$(BIN)/livesmith demo

# Lint, and all tests but those of the other test targets, with real builds and VMs.
test: ruff
	@$(MAKE) --jobs --no-print-directory mypy import-linter pytest

pytest: debian-target ibt-target
	$(BIN)/python -m tests.support.browser
	$(BIN)/python -m tests.support.scratch_host
	$(PYTEST) -n $(WORKERS) \
		-m "not (faults or whole_library or compiles_a_kernel or real_debs or images or hosts)"

# The long runs in which services, NATS nodes and verifiers are killed, paused and restarted.
test-faults: debian-target
	$(PYTEST) -n $(WORKERS) -m faults

# Each workload on the unpatched kernel. The first run takes about 20 minutes.
test-workloads: debian-target
	$(PYTEST) -m whole_library

# Two kernels from source to verified modules. The first run compiles each, in about ten minutes.
test-source: debian-target
	$(PYTEST) -m compiles_a_kernel

# A second target of the demo's kernel, from its .deb files by path.
test-debs: debian-target
	$(PYTEST) -m real_debs

# The images of deploy/Dockerfile, built with podman, and a fix through the services in them.
test-images: debian-target
	$(PYTEST) -m images

# The README's commands, and two CVEs from their records to three Debian hosts on two kernels.
test-hosts: debian-target
	$(BIN)/livesmith target prepare 6.1.0-47-amd64
	$(PYTEST) -m hosts

# The tests that are quick and need no kernel.
quick: setup
	$(BIN)/livesmith doctor --fix >/dev/null
	$(PYTEST) -n $(WORKERS) -m "not slow" --ignore tests/slow --ignore tests/deploy

lint: ruff
	@$(MAKE) --jobs --no-print-directory --output-sync mypy import-linter

ruff: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check

mypy: setup
	$(BIN)/mypy

import-linter: setup
	$(BIN)/lint-imports

debian-target: setup
	$(BIN)/livesmith target prepare 6.1.0-47-cloud-amd64

# After the other, since both may install packages.
ibt-target: debian-target
	$(BIN)/livesmith target prepare 6.12.122+deb12-cloud-amd64

setup:
	@scripts/bootstrap

# After a change to the API or to an event. It refuses a change that would break a reader.
schemas: setup
	$(BIN)/python -m tests.support.schemas

# After a change to the dependencies in pyproject.toml. Needs uv.
LOCK := uv pip compile --quiet --no-header --no-annotate --python-version 3.11
lock:
	$(LOCK) --extra dev --generate-hashes --output-file requirements.lock pyproject.toml
	printf 'editables\nhatchling\n' | $(LOCK) --constraint requirements.lock \
		--output-file scripts/runtime.pins pyproject.toml -
	echo uv | $(LOCK) --generate-hashes --output-file scripts/installer.lock -
