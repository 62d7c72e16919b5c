PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
INSTALLED := .venv/installed
LONG := tests/long tests/standalone
CONSOLE := services/gateway/console
NODE_MODULES := $(CONSOLE)/node_modules/.package-lock.json
STORM := tests/long/test_killed_provisioner.py tests/long/test_stormy_jobs.py
CHAOS := tests/chaos/test_campaign.py
TESTBEDS := ssh-hosts slurm kubernetes
# One worker more than two cores, since a test often waits.
PYTEST := $(BIN)/python -m pytest --numprocesses 3 --no-loadscope-reorder

.PHONY: install demo test test-long test-storm test-chaos chaos test-console testbeds test-infra test-live lint lint-console format console bench dashboards accounts docs surface pins

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.txt
	@"$(PYTHON)" -c 'import sys; sys.version_info < (3, 11) and sys.exit("Skybus needs Python 3.11 or later. Run make with PYTHON=/path/to/it.")'
	"$(PYTHON)" -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --requirement requirements.txt
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true # As pip would, but on every core.
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	$(BIN)/python -m compileall -q client services shared
	touch $@

$(NODE_MODULES): $(CONSOLE)/package-lock.json
	cd $(CONSOLE) && npm ci --loglevel error

demo: $(INSTALLED)
	$(BIN)/skybus launch --cluster demo-pi --down examples/two_nodes/task.yaml
	@echo
	@echo "The cluster removes itself, and its logs stay. To go on:"
	@echo "  source .venv/bin/activate"
	@echo "  skybus logs demo-pi --rank 0"
	@echo "  skybus api stop"

test: $(INSTALLED)
	$(PYTEST) --dist loadscope $(addprefix --ignore ,$(LONG) $(CHAOS) tests/console tests/infra tests/live)

test-long: $(INSTALLED)
	$(PYTEST) --dist loadgroup $(LONG) $(addprefix --ignore ,$(STORM))

# A hundred nodes would starve any test beside them, and scores of restarts would be starved.
test-storm: $(INSTALLED)
	$(BIN)/python -m pytest $(STORM)

test-chaos: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 $(CHAOS)

chaos: $(INSTALLED)
	$(BIN)/python -m tests.chaos $(SEED:%=--seed %) $(FAULTS:%=--faults %) $(OPTIONS)

# Needs Node.js and Chromium.
test-console: $(INSTALLED) $(NODE_MODULES)
	cd $(CONSOLE) && npm test --silent
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile tests/console

# Installs ahead of time. Where that fails, test-infra gives the reason.
testbeds:
	-for bed in $(TESTBEDS); do tests/infra/testbed/$$bed prepare || exit; done

# Needs root, on Debian 12. The tests of one testbed share a worker.
test-infra: $(INSTALLED)
	$(PYTEST) --dist loadgroup tests/infra

test-live: $(INSTALLED)
	@test -n "$(INFRA)" || { echo "This rents real machines. To agree, name where: make test-live INFRA='aws gcp/europe-west4'" >&2; exit 2; }
	SKYBUS_TEST_LIVE="$(INFRA)" $(BIN)/python -m pytest --verbose tests/live

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs Node.js. It also fails if the bundle is not what the source builds.
lint-console: $(INSTALLED) $(NODE_MODULES)
	cd $(CONSOLE) && npm run --silent types && npm run --silent lint
	cd $(CONSOLE) && built=$$(mktemp -d) && trap 'rm -r "$$built"' EXIT && OUTDIR=$$built node build.js && \
		{ diff --recursive --brief "$$built" ../skybus_gateway/console/static || { echo "Run: make console" >&2; exit 1; }; }

console: $(INSTALLED) $(NODE_MODULES)
	cd $(CONSOLE) && npm run --silent types && npm run --silent format && npm run --silent build

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

# Such as: make bench BENCH='--quick commands dstack'
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(BENCH)

dashboards: $(INSTALLED)
	$(BIN)/python deploy/grafana/build.py

accounts: $(INSTALLED)
	$(BIN)/skybus admin nats-accounts > deploy/nats/accounts.conf

docs: $(INSTALLED)
	$(BIN)/python -m docs.generator

surface: $(INSTALLED)
	$(BIN)/python -m tests.surface.listing

# Needs uv.
pins:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --extra dev pyproject.toml --output-file requirements.txt
