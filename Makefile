# Each target fetches what it lacks into ~/.cache/hexfleet (or $HEXFLEET_CACHE).

CARGO_TARGET_DIR ?= target

# For `make images BASE=my-debian:1 DOCKER_BUILD_FLAGS='--network host'`.
BASE =
DOCKER_BUILD_FLAGS =
docker_build = docker build $(DOCKER_BUILD_FLAGS) $(if $(BASE),--build-arg BASE=$(BASE))

# Most system tests wait on other processes for much of their time, so two share each processor.
TEST_THREADS = $(shell echo $$((2 * $$(getconf _NPROCESSORS_ONLN))))

.PHONY: test test-long test-kube test-install freeze chaos fuzz bench lint docs demo images

test:
	bin=$$(tests/rigs/setup) && HEXFLEET_TEST_BIN=$$bin cargo test --workspace --locked --no-fail-fast -- --test-threads $(TEST_THREADS)

# What needs the whole machine for minutes, and many more seeds of the simulation.
test-long:
	HEXFLEET_SEEDS=0..2000 cargo test --workspace --locked --lib simulation
	tests/rigs/setup fuzzer >/dev/null
	bin=$$(tests/rigs/setup) && HEXFLEET_TEST_BIN=$$bin cargo test --workspace --locked --test system -- --ignored ::long_

test-kube:
	tests/deploy/kube

test-install:
	tests/deploy/install

# Records the contract and the journals of a release: `make freeze RELEASE=0.2.0 BINARY=path/to/hexfleet`.
freeze:
	$(if $(and $(RELEASE),$(BINARY)),,$(error give RELEASE=NAME and BINARY=PATH))
	bin=$$(tests/rigs/setup nats busybox) && HEXFLEET_TEST_BIN=$$bin HEXFLEET_RELEASE='$(RELEASE)' HEXFLEET_RELEASE_BINARY='$(abspath $(BINARY))' \
		cargo test --workspace --locked --test system -- --ignored contract::record_a_release
	tests/formats/record '$(BINARY)' 'tests/formats/journals/$(RELEASE)'

chaos:
	bin=$$(tests/rigs/setup) && HEXFLEET_TEST_BIN=$$bin cargo test --workspace --locked --test system -- --ignored --nocapture a_long_storm many_histories

fuzz:
	PROPTEST_CASES=20000 cargo test --workspace --locked --lib --bins fuzz::

# `make bench ONLY=dispatch` runs those whose names begin so.
bench:
	bin=$$(tests/rigs/setup nats busybox postgres python peers projects) && HEXFLEET_TEST_BIN=$$bin cargo test --release --locked -p hexfleet --test system -- --ignored --nocapture --test-threads 1 bench::$(ONLY)

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	tests/rigs/lint-scripts

# Writes docs/reference/verbs.md from the command line's definition.
docs:
	HEXFLEET_WRITE_DOCS=1 cargo test --workspace --locked --bins the_verbs_page

# The model is scripted unless DEMO_ANTHROPIC_API_KEY and DEMO_OPENAI_API_KEY are given.
demo:
	@examples/demo/run

images:
	cargo build --release --locked
	install -D "$(CARGO_TARGET_DIR)/release/hexfleet" "$(CARGO_TARGET_DIR)/image/hexfleet"
	$(docker_build) --tag hexfleet --file deploy/hexfleet.Dockerfile "$(CARGO_TARGET_DIR)/image"
	$(docker_build) --tag hexfleet-agent - <deploy/agent.Dockerfile
