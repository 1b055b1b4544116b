# Pass arguments with ARGS, as in: make lenet ARGS="seven.png"

.PHONY: chat lenet lenet-ahead ranks torch test bench setup unsetup tools

# `make test FEATURES=cli,ranks/mpi` also tests training over MPI.
FEATURES ?= cli
RANKS ?= 2
PYTHON ?= python3

lenet: tools
	cargo run --release --example lenet -- $(ARGS)

chat: tools
	cargo run --release --package chat -- $(ARGS)

# Builds target/release/lenet-ahead, and holds it to 5 MB, which leaves no room for MLIR.
lenet-ahead: tools
	cp Cargo.lock examples/lenet-ahead/
	cargo build --release --manifest-path examples/lenet-ahead/Cargo.toml --target-dir target
	test "$$(wc -c < target/release/lenet-ahead)" -lt 5000000

ranks: tools
	cargo build --release --package ranks --features mpi
	mpirun -n $(RANKS) target/release/ranks $(ARGS)

torch: tools
	cargo build --release --package torch-operator
	$(PYTHON) examples/torch/check.py target/release/librms_norm.so

test: tools
	cargo test --workspace --features $(FEATURES)
	cargo check --no-default-features

bench: tools
	cargo bench --bench bench -- $(ARGS)

setup:
	@scripts/setup.sh

unsetup:
	@scripts/setup.sh --undo

tools:
	@scripts/setup.sh --checkout
