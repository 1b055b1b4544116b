#!/usr/bin/env bash
# Installs what Nestrel needs and this machine lacks: MLIR 22 with the libraries that it links,
# and ptxas with libdevice. Prints nothing when all of it is there.
set -euo pipefail

readonly MLIR_PREFIX="${MLIR_SYS_220_PREFIX:-/usr/lib/llvm-22}"
readonly MLIR_PACKAGES=(libmlir-22-dev mlir-22-tools llvm-22-dev libpolly-22-dev libclang-22-dev)
readonly LINK_PACKAGES=(gcc g++ libc6-dev libffi-dev libxml2-dev libz3-dev libzstd-dev zlib1g-dev)
readonly CUDA_WHEELS=('nvidia-cuda-nvcc==13.0.*' 'nvidia-nvvm==13.0.*')
readonly OWN_TOOLKIT="${XDG_DATA_HOME:-$HOME/.local/share}/nestrel/cuda"
readonly LIBDEVICE=nvvm/libdevice/libdevice.10.bc

# shellcheck source=scripts/apt.sh
source "$(dirname "${BASH_SOURCE[0]}")/apt.sh"

has_mlir() {
    [[ -x $MLIR_PREFIX/bin/llvm-config && -d $MLIR_PREFIX/include/mlir-c ]]
}

install_mlir() {
    local other_way="Install MLIR 22 another way (docs/install.md has one from conda-forge), and \
if it is not in /usr/lib/llvm-22, set MLIR_SYS_220_PREFIX and TABLEGEN_220_PREFIX to its prefix."

    if [[ $MLIR_PREFIX != /usr/lib/llvm-22 ]]; then
        has_mlir || fail "MLIR_SYS_220_PREFIX is $MLIR_PREFIX, which holds no MLIR." "$other_way"
    elif has_apt; then
        apt_install "$other_way" "${MLIR_PACKAGES[@]}" "${LINK_PACKAGES[@]}"
    else
        has_mlir || fail "MLIR 22 is missing, and this system has no apt." "$other_way"
    fi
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
        /usr/local/cuda /opt/cuda "$OWN_TOOLKIT"; do
        if is_toolkit "$folder"; then
            return 0
        fi
    done
    return 1
}

install_toolkit() {
    local other_way="Install a CUDA toolkit, or set NESTREL_CUDA_TOOLKIT to a folder that holds \
bin/ptxas and $LIBDEVICE."

    if ! python3 -m pip --version >/dev/null 2>&1; then
        has_apt || fail "ptxas is missing, and there is no pip to fetch it with." "$other_way"
        apt_install "$other_way" python3 python3-pip ca-certificates
    fi

    say "installing ptxas and libdevice in $OWN_TOOLKIT, from NVIDIA's wheels ${CUDA_WHEELS[*]}"
    # Staged beside its final place, so that one rename publishes all of it or nothing.
    mkdir -p "$(dirname "$OWN_TOOLKIT")"
    stage=$(mktemp -d "$OWN_TOOLKIT.XXXXXX")
    trap 'rm -rf "$stage"' EXIT

    PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check \
        --no-deps --no-cache-dir --only-binary :all: --target "$stage/wheels" "${CUDA_WHEELS[@]}" ||
        fail "pip could not fetch NVIDIA's wheels." "$other_way"
    install -D -m 755 "$stage/wheels/nvidia/cu13/bin/ptxas" "$stage/cuda/bin/ptxas"
    install -D -m 644 "$stage/wheels/nvidia/cu13/$LIBDEVICE" "$stage/cuda/$LIBDEVICE"
    "$stage/cuda/bin/ptxas" --version >/dev/null || fail "NVIDIA's ptxas does not run." "$other_way"

    # Another run may have finished in the meantime.
    if ! is_toolkit "$OWN_TOOLKIT"; then
        rm -rf "$OWN_TOOLKIT"
        mv -T "$stage/cuda" "$OWN_TOOLKIT" || is_toolkit "$OWN_TOOLKIT"
    fi
}

command -v cargo >/dev/null || fail "cargo is not on PATH." "Install Rust 1.95 or later with rustup."
install_mlir
has_toolkit || install_toolkit
