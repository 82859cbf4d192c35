# shellcheck shell=bash
# What boot.sh and arm.sh share: their arguments, and the parts of the work folder that are kept.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
checkout=$(realpath "$here/../../..")
# Debian's nearest release to JetPack 7's Ubuntu 24.04, and its Python.
suite=trixie python_version=3.13
export PATH=$PATH:/usr/sbin ORT_DISABLE_TELEMETRY=1

fail() {
    echo "error: $*" >&2
    exit 1
}

say() { echo "[$((SECONDS / 60)) min] $*"; }

(($# == 1 || $# == 2)) || fail "usage: $(basename "$0") RECORDING [WORK_FOLDER]"
[[ -f $1 ]] || fail "$1 is not a file."
((EUID == 0)) || fail "debootstrap needs root."
recording=$(realpath "$1")
work=$(realpath -m "${2:-/var/tmp/sonoedge-$(basename "$0" .sh)}")
mkdir -p "$work"
# What this run makes, including copies of the recording.
run=$work/run
rm -rf "$run" && mkdir -m 0700 "$run"

need() {
    for program; do
        command -v "$program" >/dev/null || fail "$program is not on the PATH. docs/jetson.md lists what is needed."
    done
}

# once FOLDER COMMAND...: fills the folder unless an earlier run did, with the same command and dependencies.
once() {
    local folder=$1 stamp status
    shift
    stamp=$(echo "$*" "${depends_on:-}" | sha256sum)
    if [[ -d $folder && $(cat "$folder.done" 2>/dev/null) == "$stamp" ]]; then return; fi
    say "making $folder"
    rm -rf --one-file-system "$folder" "$folder.done"
    # Inside an `if`, the command would go on after an error.
    set +e
    (set -e && "$@") &>"$folder.log"
    status=$?
    set -e
    ((status == 0)) || fail "$1 failed:"$'\n'"$(tail -n 20 "$folder.log")"
    echo "$stamp" >"$folder.done"
}

dependencies=$(sed -n '1,/^\[project.scripts/p' "$checkout/pyproject.toml")

gather_wheels() {
    depends_on=$dependencies once "$work/wheels" "$checkout/systemd/gather_wheels.py" "$work/wheels" \
        --arch "$1" --python-version $python_version --backend cpu
}

# With the changes that are not committed yet.
copy_checkout() {
    mkdir -p "$1"
    git -C "$checkout" ls-files -z --cached --others --exclude-standard |
        tar -C "$checkout" --null --ignore-failed-read -cT - | tar -C "$1" -x
}
