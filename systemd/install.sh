#!/bin/bash
# Installs this checkout as a systemd service. Running it again upgrades the code and keeps the config.
set -euo pipefail
umask 022

usage() {
    cat <<'END'
usage: install.sh [--backend tensorrt|cpu] [--python PATH] [--root DIR] [--uninstall | --purge]

  --backend    what a new config file names; default tensorrt. An existing one is left as it is.
  --python     default /usr/bin/python3, the only one that sees JetPack's TensorRT
  --root       install under DIR, with DIR's own users and units, and start nothing
  --uninstall  remove the program and the unit; keep config, keys, bundles and recordings
  --purge      remove those too, and the user
END
}

fail() {
    echo "error: $*" >&2
    exit 2
}

backend='' python=/usr/bin/python3 root='' action=install_service
while (($#)); do
    case $1 in
    --backend) backend=${2:?--backend needs a value} && shift ;;
    --python) python=${2:?--python needs a value} && shift ;;
    --root) root=$(realpath -m "${2:?--root needs a value}") && root=${root%/} && shift ;;
    --uninstall) action=uninstall ;;
    --purge) action=purge ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && fail "unknown option $1" ;;
    esac
    shift
done
((EUID == 0)) || fail "this needs root. Run it with sudo."

here=$(dirname "$(realpath "$0")")
venv=$root/opt/sonoedge/venv
config=$root/etc/sonoedge/sonoedge.toml
unit=$root/etc/systemd/system/sonoedge.service
launcher=$root/usr/local/bin/sonoedge
state=$root/var/lib/sonoedge
cache=$root/var/cache/sonoedge
accounts=(${root:+--prefix "$root"})
export PATH=/usr/local/cuda/bin:$PATH:/usr/sbin

has_entry() { grep -qs "^$2:" "$root/etc/$1"; }

install_user() {
    has_entry passwd sonoedge || useradd "${accounts[@]}" --system --user-group --no-create-home \
        --home-dir /var/lib/sonoedge --shell /usr/sbin/nologin sonoedge
    for group in video render; do
        if has_entry group $group; then usermod "${accounts[@]}" --append --groups $group sonoedge; fi
    done
    IFS=: read -r _ _ uid gid _ < <(grep ^sonoedge: "$root/etc/passwd")
    install -d "$root/var/lib" "$root/var/cache"
    install -d -m 0700 -o "$uid" -g "$gid" "$state" "$cache"
}

install_program() {
    local extras=view,igtl,dicom pins=()
    if [[ $backend == tensorrt ]]; then
        extras+=,cuda
        pins=("cuda-bindings==$(nvcc --version | sed -n 's/.*release \([0-9]*\).*/\1/p').*")
    fi
    "$python" -m venv --system-site-packages "$venv"
    # pip builds inside the source, where root's files would be in the user's way.
    source_copy=$(mktemp -d)
    trap 'rm -rf "$source_copy"' EXIT
    for part in "$here"/../{pyproject.toml,README.md,LICENSE*,*/__init__.py}; do
        if [[ -e $part ]]; then cp -r --no-preserve=mode "${part%/__init__.py}" "$source_copy"; fi
    done
    # Without this, packages in root's own ~/.local would count as installed, and the service cannot see them.
    PYTHONNOUSERSITE=1 "$venv/bin/python" -m pip install --quiet "${source_copy}[$extras]" "${pins[@]}"
    install -d "$(dirname "$launcher")" "$root/opt/sonoedge/bundles"
    ln -sfn ../../../opt/sonoedge/venv/bin/sonoedge "$launcher"
}

install_service() {
    local configured=''
    if [[ -f $config ]]; then configured=$(sed -n "s/^ *backend *= *[\"']\([a-z-]*\).*/\1/p" "$config"); fi
    backend=${backend:-${configured:-tensorrt}}
    if [[ $backend == tensorrt ]]; then
        { "$python" -c 'import tensorrt' && command -v nvcc; } &>/dev/null ||
            fail "TensorRT or nvcc is missing. Run: sudo apt install nvidia-jetpack. With no GPU, pass --backend cpu."
    elif [[ $backend != cpu && $backend != "$configured" ]]; then
        fail "--backend takes tensorrt or cpu."
    fi
    "$python" -c 'import ensurepip' || fail "Python cannot make a venv. Run: sudo apt install python3-venv"

    install -d "$(dirname "$config")" "$(dirname "$unit")"
    install_user
    install_program
    [[ -f $config ]] || sed "s/^backend = .*/backend = \"$backend\"/" "$here/sonoedge.toml" >"$config"
    install -m 0644 "$here/sonoedge.service" "$unit"
    systemctl ${root:+--root "$root"} enable sonoedge.service
    if [[ -n $root ]]; then
        echo "Installed under $root. The engine is built when the service first starts."
        return
    fi

    echo "Checking the board and building the engine, as the service's user. A first build takes minutes."
    mapfile -t environment < <(sed -n 's/^Environment=//p' "$unit")
    (cd / && runuser -u sonoedge -- env "${environment[@]}" "$launcher" doctor --config "$config") ||
        fail "mend what the doctor found, then run this again."
    systemctl daemon-reload
    systemctl restart sonoedge.service
    "$launcher" status --config "$config"
}

uninstall() {
    if [[ -f $unit ]]; then
        [[ -n $root ]] || systemctl stop sonoedge.service
        systemctl ${root:+--root "$root"} disable sonoedge.service
    fi
    rm -rf "$unit" "$launcher" "$venv" "$cache"
    [[ -n $root ]] || systemctl daemon-reload
    [[ $action == purge ]] || echo "Removed. Config, bundles and recordings are kept; --purge removes them."
}

purge() {
    uninstall
    rm -rf "$(dirname "$config")" "$root/opt/sonoedge" "$state"
    if has_entry passwd sonoedge; then userdel "${accounts[@]}" sonoedge; fi
    if has_entry group sonoedge; then groupdel "${accounts[@]}" sonoedge; fi
}

$action
