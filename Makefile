TASK ?= clearing
BIN := .venv/bin
UV := .tools/venv/bin/uv
LOCK := requirements.lock
# As constraints, the pinned versions apply to whichever extras a target installs.
INSTALL := $(UV) pip install --python .venv --constraints $(LOCK) --build-constraints $(LOCK)
# UV_TORCH_BACKEND would pin a build of torch that PyPI does not have.
COMPILE := env -u UV_TORCH_BACKEND $(UV) pip compile --quiet pyproject.toml --all-extras \
	--group bootstrap --universal --python-version $(shell cat .python-version) \
	--no-annotate --custom-compile-command 'make lock'
METADATA := pyproject.toml requirements.txt $(LOCK) .python-version

# Many container images set this, and without cached bytecode, imports take twice as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test lint install lock check-lock
.NOTPARALLEL:

train: .venv/installed-base
	@tools/install-egl.sh
	$(BIN)/python scripts/train_pixels.py --task $(TASK) $(ARGS)

# Three processes on two cores, because the W&B, Ray and signal tests spend time waiting.
test: .venv/installed-test
	@tools/install-egl.sh
	$(BIN)/pytest -q -n 3 --dist worksteal

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed-dev
	@tools/install-egl.sh

# Keeps every pin that is still valid. `make lock ARGS=--upgrade` moves all pins to the latest.
lock: | $(UV)
	$(COMPILE) --output-file $(LOCK) $(ARGS)

check-lock: | $(UV)
	cp $(LOCK) .tools/$(LOCK)
	$(COMPILE) --output-file .tools/$(LOCK)
	@diff $(LOCK) .tools/$(LOCK) || { echo '$(LOCK) is stale: run `make lock`' >&2; exit 1; }

# Each marker file records one installed extra; `base` is the package without extras.
.venv/installed-%: $(METADATA) $(UV)
	@tools/create-venv.sh
	$(INSTALL) --editable '.$(if $(filter-out base,$*),[$*])'
	@touch $@

$(UV): $(LOCK)
	@tools/install-uv.sh
	@touch $@
