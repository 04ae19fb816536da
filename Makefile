# Needs Rust, a JDK (17 or 21), Maven and Python 3.10 or later. It installs the rest.
# Downloads and the RocksDB build go to CACHE, which checkouts share.
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/humpyard
SPARK_VERSIONS := 3.5.10 4.3.0
NEWEST_SPARK := $(lastword $(SPARK_VERSIONS))

# RocksDB is compiled once and linked statically, so a new profile, flag or checkout never
# compiles it again.
ROCKSDB_VERSION := $(shell awk -F'"' '/name = "librocksdb-sys"/ {getline; print $$2}' Cargo.lock)
export ROCKSDB_LIB_DIR := $(CACHE)/rocksdb-$(ROCKSDB_VERSION)
export ROCKSDB_STATIC := 1
ROCKSDB := $(ROCKSDB_LIB_DIR)/librocksdb.a

VENV := $(CACHE)/python-$(shell cksum < requirements.txt | cut -d' ' -f1)
SPARKS := $(SPARK_VERSIONS:%=$(CACHE)/spark-%)
export HUMPYARD_TOOLS := $(CACHE)
export HUMPYARD_SPARK_VERSIONS := $(SPARK_VERSIONS)
PYTHON := PYTHONPATH="$(CURDIR):$(CACHE)/spark-$(NEWEST_SPARK)" $(VENV)/bin/python
CARGO_FLAGS := --locked --release --workspace
MVN := mvn --batch-mode --quiet -Dstyle.color=never --file spark/pom.xml

.NOTPARALLEL:
.PHONY: demo test lint test-rust test-processes bench dist format rust-setup env clean

demo: dist $(VENV)/ready $(CACHE)/spark-$(NEWEST_SPARK)
	@$(PYTHON) scripts/demo.py

test: lint test-rust test-processes

lint: rust-setup $(VENV)/ready $(CACHE)/spark-$(NEWEST_SPARK)
	@cargo fmt --version >/dev/null 2>&1 && cargo clippy --version >/dev/null 2>&1 || rustup component add clippy rustfmt
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- --deny warnings
	$(MVN) spotless:check test-compile
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy

test-rust: rust-setup
	cargo test $(CARGO_FLAGS)

# ARGS goes to pytest, as in ARGS='-k 3.5'.
test-processes: dist $(VENV)/ready $(SPARKS)
	cargo build $(CARGO_FLAGS) --examples
	$(PYTHON) -m pytest $(ARGS)

# ARGS=--help lists the options.
bench: dist $(VENV)/ready $(SPARKS)
	@$(PYTHON) -m bench.run $(ARGS)

dist: rust-setup
	@test -d target || echo "==> Building Humpyard. The first build takes about 6 minutes on two cores."
	cargo build $(CARGO_FLAGS) --target-dir target
	$(MVN) package
	rm -rf dist && mkdir -p dist/bin
	cp target/release/humpyard dist/bin/
	cp spark/target/humpyard-spark.jar dist/

format: $(VENV)/ready
	cargo fmt --all
	$(MVN) spotless:apply
	$(PYTHON) -m ruff format
	$(PYTHON) -m ruff check --fix

# For plain cargo commands: eval "$(make -s env)"
env:
	@echo "export ROCKSDB_LIB_DIR='$(ROCKSDB_LIB_DIR)' ROCKSDB_STATIC=1"

clean:
	rm -rf target spark/target dist

rust-setup:
	@scripts/install-libclang.sh
	@test -f $(ROCKSDB) || scripts/build-rocksdb.sh $(ROCKSDB)

$(VENV)/ready:
	@echo "==> Installing the data generator and Python's test tools from PyPI into $(VENV)"
	@python3 -m venv --clear $(VENV)
	@$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement requirements.txt
	@touch $@

$(CACHE)/spark-%: | $(VENV)/ready
	@echo "==> Installing Spark $* from PyPI into $@ (about 400 MB)"
	@rm -rf $@.partial
	@$(VENV)/bin/pip install --quiet --disable-pip-version-check --no-cache-dir --target $@.partial pyspark==$*
	@mv $@.partial $@
