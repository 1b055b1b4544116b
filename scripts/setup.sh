#!/usr/bin/env bash
# Installs what Nestrel needs and this machine lacks: MLIR 22 with the libraries that it links, and
# ptxas with libdevice. It then tells Cargo where MLIR is, for all of the user's crates.
#
#   --checkout   tells Cargo only for this checkout, and prints nothing when all is there
#   --undo       takes out of the user's Cargo configuration what set-up put there
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
readonly ROOT SCRIPTS=$ROOT/scripts
readonly MLIR_PACKAGES=(libmlir-22-dev mlir-22-tools llvm-22-dev libpolly-22-dev libclang-22-dev)
readonly LINK_PACKAGES=(gcc g++ libc6-dev libffi-dev libxml2-dev libz3-dev libzstd-dev zlib1g-dev)
readonly CUDA_WHEELS=('nvidia-cuda-nvcc==13.0.*' 'nvidia-nvvm==13.0.*')
readonly OWN="${XDG_DATA_HOME:-$HOME/.local/share}/nestrel"
readonly OWN_TOOLKIT=$OWN/cuda OWN_MLIR=$OWN/mlir DEBIAN_MLIR=/usr/lib/llvm-22
readonly LIBDEVICE=nvvm/libdevice/libdevice.10.bc

# shellcheck source=scripts/apt.sh
source "$SCRIPTS/apt.sh"
# shellcheck source=scripts/conda.sh
source "$SCRIPTS/conda.sh"

# Beside the final places, so that one rename publishes all of something or nothing.
make_stage() {
    if [[ -z ${STAGE:-} ]]; then
        mkdir -p "$OWN"
        STAGE=$(mktemp -d "$OWN/stage.XXXXXX")
        trap 'rm -rf "$STAGE"' EXIT
    fi
}

# fetch_wheels MEND FOLDER WHEEL...
fetch_wheels() {
    python3 -m pip --version >/dev/null 2>&1 || apt_install "$1" python3 python3-pip ca-certificates
    PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check \
        --no-deps --no-cache-dir --only-binary :all: --target "$2" "${@:3}" ||
        fail "pip could not fetch ${*:3}." "$1"
}

has_mlir() {
    [[ -x $1/bin/llvm-config && -d $1/include/mlir-c ]]
}

# Sets MLIR to the prefix, and SETTINGS to what the build scripts have to be told.
install_mlir() {
    MLIR=${MLIR_SYS_220_PREFIX:-$DEBIAN_MLIR}
    if [[ $MLIR != "$DEBIAN_MLIR" ]]; then
        has_mlir "$MLIR" || fail "MLIR_SYS_220_PREFIX is $MLIR, which holds no MLIR." "Unset it, and set-up installs MLIR 22."
    elif [[ -f $OWN_MLIR/whole ]]; then
        MLIR=$OWN_MLIR
    elif ! { try_apt "${MLIR_PACKAGES[@]}" "${LINK_PACKAGES[@]}" || ! has_apt; } || ! has_mlir "$MLIR"; then
        MLIR=$OWN_MLIR
        install_from_conda "$MLIR"
    fi
    SETTINGS=("MLIR_SYS_220_PREFIX=$MLIR" "TABLEGEN_220_PREFIX=$MLIR")
    if [[ $MLIR == "$OWN_MLIR" ]]; then
        SETTINGS+=("LIBCLANG_PATH=$MLIR/lib" "CLANG_PATH=$MLIR/bin/clang-22")
    fi
}

# configure FILE NAME=VALUE...
configure() {
    cargo run --quiet --locked --manifest-path "$ROOT/setup/Cargo.toml" -- "$@"
}

# Cargo prefers the older name.
users_configuration() {
    local file=${CARGO_HOME:-$HOME/.cargo}/config
    [[ -f $file ]] && echo "$file" || echo "$file.toml"
}

is_toolkit() {
    [[ -n $1 && -x $1/bin/ptxas && -f $1/$LIBDEVICE ]]
}

# The folders that the compiler searches, in its order.
has_toolkit() {
    local ptxas on_path="" folder
    if ptxas=$(command -v ptxas); then
        on_path=$(dirname "$(dirname "$ptxas")")
    fi
    for folder in "${NESTREL_CUDA_TOOLKIT:-}" "${CUDA_HOME:-}" "${CUDA_PATH:-}" "$on_path" \
        /usr/local/cuda /opt/cuda /usr/lib/cuda "$OWN_TOOLKIT"; do
        if is_toolkit "$folder"; then
            return 0
        fi
    done
    return 1
}

install_toolkit() {
    local other_way="Install a CUDA toolkit, or set NESTREL_CUDA_TOOLKIT to a folder that holds \
bin/ptxas and $LIBDEVICE."

    say "installing ptxas and libdevice in $OWN_TOOLKIT, from NVIDIA's wheels ${CUDA_WHEELS[*]}"
    make_stage
    fetch_wheels "$other_way" "$STAGE/wheels" "${CUDA_WHEELS[@]}"
    install -D -m 755 "$STAGE/wheels/nvidia/cu13/bin/ptxas" "$STAGE/cuda/bin/ptxas"
    install -D -m 644 "$STAGE/wheels/nvidia/cu13/$LIBDEVICE" "$STAGE/cuda/$LIBDEVICE"
    "$STAGE/cuda/bin/ptxas" --version >/dev/null || fail "NVIDIA's ptxas does not run." "$other_way"

    # Another run may have finished in the meantime.
    if ! is_toolkit "$OWN_TOOLKIT"; then
        rm -rf "$OWN_TOOLKIT"
        mv -T "$STAGE/cuda" "$OWN_TOOLKIT" || is_toolkit "$OWN_TOOLKIT"
    fi
}

command -v cargo >/dev/null || fail "cargo is not on PATH." "Install Rust 1.95 or later with rustup."
case "$*" in
"" | --checkout) ;;
--undo)
    configure "$(users_configuration)"
    say "what set-up installed is left in $OWN, and among apt's packages"
    exit
    ;;
*)
    echo "usage: $0 [--checkout | --undo]" >&2
    exit 2
    ;;
esac

install_mlir
has_toolkit || install_toolkit
# The checkout's own configuration includes this file, and without it looks where Debian has MLIR.
if [[ $MLIR == "$DEBIAN_MLIR" ]]; then
    rm -f "$ROOT/.toolchain/cargo.toml"
else
    configure "$ROOT/.toolchain/cargo.toml" "${SETTINGS[@]}"
fi
if (($# == 0)); then
    configure "$(users_configuration)" "${SETTINGS[@]}"
    say "any crate can now add nestrel; \`make unsetup\` undoes the change to $(users_configuration)"
fi
