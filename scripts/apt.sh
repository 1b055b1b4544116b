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

# apt_install MEND PACKAGE...
# Installs those of the packages that are missing. MEND is shown if apt lacks one.
apt_install() {
    local mend=$1 installed package missing=() unknown=() as_root=()
    shift

    installed=$(dpkg-query -W -f '${Package} ${db:Status-Status}\n' "$@" 2>/dev/null || true)
    for package in "$@"; do
        grep -qxF "$package installed" <<<"$installed" || missing+=("$package")
    done
    if ((${#missing[@]} == 0)); then
        return 0
    fi

    if ((EUID != 0)); then
        command -v sudo >/dev/null ||
            fail "packages are missing, and there is no sudo." \
                "As root, run: apt-get update && apt-get install ${missing[*]}"
        as_root=(sudo)
    fi

    say "installing with apt: ${missing[*]}"
    "${as_root[@]}" apt-get update -qq || say "apt-get update failed; trying with the lists at hand"
    for package in "${missing[@]}"; do
        [[ $(LC_ALL=C apt-cache policy "$package") =~ Candidate:\ [0-9] ]] || unknown+=("$package")
    done
    if ((${#unknown[@]} > 0)); then
        fail "this system's apt sources do not have ${unknown[*]}." "$mend"
    fi
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}
