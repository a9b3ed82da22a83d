# Each of `make demo`, `make test`, `make cluster` and `make gpu` sets up all that it needs, in .venv.

PYTHON ?= python3
# The torch that the environment gets. The package itself accepts 2.11 and newer.
TORCH ?= torch==2.13.0

BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check install -qq

.PHONY: demo test test-urgent test-ranks test-early test-rest older-sparks sanitize cluster gpu lint horovod setup test-setup python java

demo: java setup data/flights.csv
	@$(BIN)/sparkseq install-horovod || echo "Going on without Horovod: the demo trains with torch.distributed."
	$(BIN)/sparkseq run conf/flights.yaml
	@$(BIN)/python examples/flights.py show

# The tests run in four lanes. Those that kill processes or watch time-outs must not be starved, and often wait, so they
# have two lanes, with Spark and without, and the others run beside them on idle time. The linters and the tests that
# need neither Horovod nor a Spark session begin while Horovod is being built.
URGENT := tests/cluster $(addprefix tests/integration/test_,commands.py connect.py object_store.py spark_3.py survival.py)
RANKS := tests/distributed/test_rendezvous.py tests/run/test_lease.py $(addprefix tests/worker/test_,faults.py ranks.py)
EARLY := $(addprefix tests/,autoconfig columns config dataset distributed examples files forecast inference job)
EARLY += $(addprefix tests/,export model nn report run spark tasks tracking training tuning)
IDLE_PYTEST := env OMP_NUM_THREADS=1 $(BIN)/pytest -q -p no:cacheprovider

test: java
	@$(MAKE) --no-print-directory --jobs 3 test-setup
	@$(MAKE) --no-print-directory --jobs 4 --keep-going horovod test-early test-urgent test-ranks test-rest

test-setup: setup .venv/tools .venv/spark-3.5

test-urgent: horovod test-setup
	$(BIN)/pytest -q $(URGENT)

test-ranks: horovod
	$(BIN)/pytest -q -p no:cacheprovider $(RANKS)

test-early: setup
	$(MAKE) --no-print-directory lint
	nice -n 12 $(IDLE_PYTEST) $(addprefix --ignore=,$(RANKS)) $(EARLY)

test-rest: horovod .venv/tools
	nice -n 10 $(IDLE_PYTEST) $(addprefix --ignore=,$(URGENT) $(RANKS) $(EARLY))

# The integration tests again, under the oldest Spark of each line. `make test` has the newest.
older-sparks: under-spark-3.5 under-spark-4.0

under-spark-%: java horovod .venv/tools .venv/spark-%
	PYTHONPATH=$(abspath .venv/spark-$*) $(BIN)/pytest -q tests/integration

# The kernel's tests under AddressSanitizer and UBSan. The usual build is put back afterwards.
BUILD_KERNEL := $(BIN)/python -c 'from sparkseq.nn.kernel.build import build; build()'
sanitize: setup
	CXX='g++ -fsanitize=address,undefined -fno-sanitize-recover=all' $(BUILD_KERNEL)
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
	  $(BIN)/pytest -q --capture=sys tests/nn/test_kernel.py tests/nn/test_non_finite.py; \
	  status=$$?; $(BUILD_KERNEL); exit $$status

cluster: java horovod
	$(BIN)/pytest tests/cluster

gpu: setup
	@$(BIN)/python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch finds no GPU.")'
	$(BIN)/sparkseq install-horovod
	$(BIN)/pytest tests/gpu
	$(BIN)/python -m benchmarks.speed layers --device cuda

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

horovod: setup
	$(BIN)/sparkseq install-horovod

setup: .venv/installed

python:
	@$(PYTHON) -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	  echo "Python 3.11 or newer, with venv, is needed: 'apt install python3 python3-venv' or 'brew install python'."; \
	  echo "If it has another name here, run: make PYTHON=python3.12"; exit 1; }

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' || { \
	  echo "Java 17 or newer is needed: 'apt install openjdk-17-jre-headless' or 'brew install openjdk@17'."; exit 1; }

$(BIN)/pip: | python
	@$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml $(wildcard sparkseq/nn/kernel/*.h sparkseq/nn/kernel/*.cpp) | $(BIN)/pip
	@echo "Installing sparkseq and its dependencies into .venv. This takes a few minutes, once."
	@$(PIP) '$(TORCH)'
	@$(PIP) --editable '.[connect,demo,dev,excel,lightgbm,mlflow,onnx,pretrained,tune]'
	@touch $@

# Servers for S3 and Azure, and checkers for docker/. Without micromamba, their tests use those on the PATH, or are skipped.
.venv/tools: | $(BIN)/pip
	@if command -v micromamba >/dev/null; then \
	  micromamba create -y -q -p $(abspath $@) -c conda-forge seaweedfs docker-compose shellcheck 'nodejs>=22' && \
	  PATH=$(abspath $@)/bin:$$PATH npm install --global --prefix $(abspath $@) --silent --ignore-scripts azurite@3.37.0; fi

.PRECIOUS: .venv/spark-%
.venv/spark-%: | $(BIN)/pip
	@$(PIP) --no-warn-conflicts --target $@ 'pyspark==$*.*'

data/flights.csv: | setup
	$(BIN)/python examples/flights.py fetch
