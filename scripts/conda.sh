# shellcheck shell=bash
# MLIR from conda-forge, for setup.sh.

# Only its static libraries are linked, so it comes without its dependencies, which add the shared one.
readonly CONDA_MLIR=mlir=22.1.0
readonly CONDA_PACKAGES=(llvmdev=22.1.0 libclang=22.1.0 clang-22=22.1.0
    libstdcxx-devel_linux-64 libxml2-devel zlib zstd-static)

# install_from_conda PREFIX
install_from_conda() {
    local library
    [[ $1 != *[[:space:]]* ]] || fail "melior cannot build with a space in $1." "Set XDG_DATA_HOME to another folder."
    command -v c++ >/dev/null || try_apt g++ || fail "there is no C++ compiler." "Install g++."

    say "installing MLIR 22 in $1, from conda-forge"
    make_stage
    fetch_wheels "Install Python 3 with pip." "$STAGE/rattler" py-rattler
    # An environment cannot be moved, so a file in it says when it is whole.
    rm -rf "$1"
    PYTHONPATH="$STAGE/rattler" python3 "$SCRIPTS/conda_forge.py" "$1" "$STAGE/packages" \
        "$CONDA_MLIR" "${CONDA_PACKAGES[@]}" >&2 ||
        fail "conda-forge's packages could not be installed." "Check the network, and try again."

    # With only the static forms to link, a program needs nothing of this folder to run.
    rm -f "$1"/lib/lib{stdc++,z,zstd,gcc_s}.so
    for library in "$1"/lib/gcc/*/*/libstdc++.a; do
        ln -sf "$library" "$1/lib/"
    done
    touch "$1/whole"
}
