# shellcheck shell=bash
# Messages and apt, for the scripts that source this file.

say() {
    echo "setup: $*" >&2
}

# fail CAUSE MEND
fail() {
    say "error: $1"
    say "$2"
    exit 1
}

has_apt() {
    command -v apt-get >/dev/null && command -v dpkg-query >/dev/null
}

# try_apt PACKAGE...
# Installs those of the packages that are missing, or says why it cannot and returns 1.
try_apt() {
    local installed package missing=() unknown=() as_root=()
    has_apt || return 1

    installed=$(dpkg-query -W -f '${Package} ${db:Status-Status}\n' "$@" 2>/dev/null || true)
    for package in "$@"; do
        grep -qxF "$package installed" <<<"$installed" || missing+=("$package")
    done
    if ((${#missing[@]} == 0)); then
        return 0
    fi

    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null || ! sudo true; then
            say "only root can install ${missing[*]}"
            return 1
        fi
        as_root=(sudo)
    fi

    "${as_root[@]}" apt-get update -qq || say "apt-get update failed; trying with the lists at hand"
    for package in "${missing[@]}"; do
        [[ $(LC_ALL=C apt-cache policy "$package") =~ Candidate:\ [0-9] ]] || unknown+=("$package")
    done
    if ((${#unknown[@]} > 0)); then
        say "this system's apt sources do not have ${unknown[*]}"
        return 1
    fi
    say "installing with apt: ${missing[*]}"
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# apt_install MEND PACKAGE...
apt_install() {
    try_apt "${@:2}" || fail "cannot install ${*:2}." "$1"
}
