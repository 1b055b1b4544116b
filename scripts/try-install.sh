#!/usr/bin/env bash
# Tries the committed tree as a new user would, from outside the checkout, with the README's
# program. `make setup` must have run.
#
#   git       a fresh crate that depends on Nestrel by a git URL
#   package   a fresh crate that depends on the output of `cargo package`
#   cudarc    a fresh crate that also selects each version of CUDA in cudarc, checked without `jit`
#   command   `cargo install` of the `nestrel` command, which then runs a file
#
# With no arguments it makes all the trials. CARGO_TARGET_DIR keeps the builds for the next run.
set -euo pipefail

ROOT=$(git -C "$(dirname "${BASH_SOURCE[0]}")" rev-parse --show-toplevel)
SCRATCH=$(mktemp -d)
readonly ROOT SCRATCH
trap 'rm -rf "$SCRATCH"' EXIT
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$SCRATCH/target}" NESTREL_CACHE="$SCRATCH/cache"

# from_readme LANGUAGE: the README's first block of code in that language.
from_readme() {
    git -C "$ROOT" show HEAD:README.md |
        awk -v fence="\`\`\`$1" '$0 == fence && !n++ { on = 1; next } /^```/ { on = 0 } on'
}

# enter_crate NAME: makes a crate with the README's program, and goes there.
enter_crate() {
    cargo new --quiet --vcs none "$SCRATCH/$1"
    cd "$SCRATCH/$1"
    from_readme rust >src/main.rs
}

try_git() {
    enter_crate by-git
    cargo add --quiet nestrel --git "file://$ROOT" --rev "$(git -C "$ROOT" rev-parse HEAD)"
    cargo run --quiet
}

try_package() {
    git clone --quiet "$ROOT" "$SCRATCH/clone"
    rm -rf "$CARGO_TARGET_DIR/package"
    (cd "$SCRATCH/clone" && cargo package --quiet --no-verify --workspace)

    enter_crate by-package
    printf 'nestrel = "*"\n\n[patch.crates-io]\n' >>Cargo.toml
    local archive folder
    for archive in "$CARGO_TARGET_DIR"/package/nestrel{,-codegen,-dsl,-language,-macros,-runtime,-syntax}-[0-9]*.crate; do
        tar -xzmf "$archive" -C "$SCRATCH"
        folder=$(basename "$archive" .crate)
        echo "${folder%-*} = { path = \"../$folder\" }" >>Cargo.toml
    done
    cargo run --quiet
}

try_cudarc() {
    enter_crate with-cudarc
    cargo add --quiet nestrel --path "$ROOT" --no-default-features
    cargo add --quiet cudarc@0.19
    local version
    for version in 11040 120{0,1,2,3,4,5,6,8,9}0 130{0,1,2,3,4}0; do
        cargo check --quiet --features "cudarc/cuda-$version"
    done
}

try_command() {
    local file=$ROOT/tests/suite/import/cases/host_temporary.mlir
    git clone --quiet "$ROOT" "$SCRATCH/source"
    cd "$SCRATCH/source"
    cargo install --quiet --debug --locked --path . --features cli --root "$SCRATCH"
    cd "$SCRATCH"
    bin/nestrel doctor
    bin/nestrel run "$file" | diff - <(sed -n 's|^// expect: ||p' "$file")
}

(($# > 0)) || set -- git package cudarc command
for trial in "$@"; do
    if ! declare -F "try_$trial" >/dev/null; then
        echo "usage: $0 [git] [package] [cudarc] [command]" >&2
        exit 2
    fi
done
for trial in "$@"; do
    "try_$trial"
    echo "$trial: works"
done
