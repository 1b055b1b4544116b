# Pass arguments with ARGS, as in: make lenet ARGS="seven.png"

.PHONY: chat lenet lenet-ahead test bench setup

lenet: setup
	cargo run --release --example lenet -- $(ARGS)

chat: setup
	cargo run --release --package chat -- $(ARGS)

# Builds target/release/lenet-ahead, and holds it to 5 MB, which leaves no room for MLIR.
lenet-ahead: setup
	cp Cargo.lock examples/lenet-ahead/
	cargo build --release --manifest-path examples/lenet-ahead/Cargo.toml --target-dir target
	test "$$(wc -c < target/release/lenet-ahead)" -lt 5000000

test: setup
	cargo test --workspace --features cli
	cargo check --no-default-features

bench: setup
	cargo bench --bench bench -- $(ARGS)

setup:
	@scripts/setup.sh
