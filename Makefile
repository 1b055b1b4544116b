# Pass arguments with ARGS, as in: make lenet ARGS="seven.png"

.PHONY: lenet test bench setup

lenet: setup
	cargo run --release --example lenet -- $(ARGS)

test: setup
	cargo test --workspace
	cargo check --no-default-features

bench: setup
	cargo bench --bench bench -- $(ARGS)

setup:
	@scripts/setup.sh
