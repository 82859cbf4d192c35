#!/bin/bash
# Installs this checkout as a systemd service. Running it again upgrades the code and keeps the configs.
set -euo pipefail
shopt -s nullglob
umask 022

usage() {
    cat <<'END'
usage: install.sh [--instance NAME] [--backend tensorrt|cpu] [--wheels DIR] [--python PATH] [--root DIR]
       install.sh [--instance NAME] [--root DIR] --uninstall | --purge

  --instance   add the daemon sonoedge@NAME, with its own config, state and ports; or remove only that one
  --backend    what a new config file names; by default what the others name, or else tensorrt
  --wheels     install with no internet, from a folder that gather_wheels.py filled
  --python     default /usr/bin/python3, the only one that sees JetPack's TensorRT
  --root       install under DIR, with DIR's own users and units, and start nothing
  --uninstall  remove the program and the units; keep configs, keys, bundles and recordings
  --purge      remove those too, and the user
END
}

fail() {
    echo "error: $*" >&2
    exit 2
}

instance='' backend='' wheels='' python=/usr/bin/python3 root='' action=install_service
while (($#)); do
    case $1 in
    --instance) instance=${2:?--instance needs a value} && shift ;;
    --backend) backend=${2:?--backend needs a value} && shift ;;
    --wheels) wheels=$(realpath -m "${2:?--wheels needs a value}") && shift ;;
    --python) python=${2:?--python needs a value} && shift ;;
    --root) root=$(realpath -m "${2:?--root needs a value}") && root=${root%/} && shift ;;
    --uninstall) action=uninstall ;;
    --purge) action=purge ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && fail "unknown option $1" ;;
    esac
    shift
done
[[ $instance =~ ^([A-Za-z0-9][A-Za-z0-9_-]{0,31})?$ ]] ||
    fail "--instance takes up to 32 letters, digits, - and _, with a letter or digit first."
[[ $backend =~ ^(tensorrt|cpu)?$ ]] || fail "--backend takes tensorrt or cpu."
[[ -z $wheels || -n $(find "$wheels" -maxdepth 1 -name '*.whl' 2>/dev/null) ]] ||
    fail "$wheels holds no wheels. Fill it with systemd/gather_wheels.py on a machine with internet."
((EUID == 0)) || fail "this needs root. Run it with sudo."
[[ -n $root || -d /run/systemd/system ]] || fail "systemd is not running here. To try the installer, pass --root DIR."

here=$(dirname "$(realpath "$0")")
extras=view,igtl,dicom # gather_wheels.py reads this line
venv=$root/opt/sonoedge/venv
etc=$root/etc/sonoedge
units=$root/etc/systemd/system
launcher=$root/usr/local/bin/sonoedge
cache=$root/var/cache/sonoedge
chosen=sonoedge${instance:+@$instance}
accounts=(${root:+--prefix "$root"})
export PATH=/usr/local/cuda/bin:$PATH:/usr/sbin
# Without this, packages in root's own ~/.local would count as installed, and the service cannot see them.
export PYTHONNOUSERSITE=1

has_entry() { grep -qs "^$2:" "$root/etc/$1"; }
manage() { systemctl ${root:+--root "$root"} "$@"; }
viewer_of() { echo "sonoedge-view${1#sonoedge}"; }
backend_of() { sed -n "s/^ *backend *= *[\"']\([a-z-]*\).*/\1/p" "$etc/$1.toml"; }

# A daemon is known by its config, and its unit, config and folders all have its name.
daemons=()
for file in "$etc"/sonoedge{,@*}.toml; do
    if [[ -f $file ]]; then daemons+=("$(basename "$file" .toml)"); fi
done

check_python() {
    local oldest newest mend
    python_version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])') ||
        fail "$python does not run. Name a Python with --python."
    oldest=$(sed -n 's/^requires-python = ">=\([0-9.]*\).*/\1/p' "$here/../pyproject.toml")
    newest=$(<"$here/../.python-version")
    mend="Pass --python with one from $oldest to $newest, outside /home and /root."
    printf '%s\n' "$oldest" "$python_version" | sort -CV ||
        fail "$python is Python $python_version, which is too old. $mend On a Jetson, flash JetPack 7."
    printf '%s\n' "$python_version" "$newest" | sort -CV ||
        fail "$python is Python $python_version, which is too new: ONNX Runtime and h5py have no build for it. $mend"
    [[ -n $root || ! $(realpath "$(command -v "$python")") =~ ^/(home|root)/ ]] ||
        fail "$python lives in a home folder, which the service cannot see. $mend"
    "$python" -c 'import ensurepip' 2>/dev/null || fail "Python cannot make a venv. Run: sudo apt install python3-venv"
}

check_gpu_software() {
    local why mend="Run: sudo apt install nvidia-jetpack python3-libnvinfer."
    if ! why=$("$python" -c 'import tensorrt' 2>&1); then
        [[ $why != *libnvdla_compiler.so* ]] || mend="Run: sudo apt install nvidia-l4t-dla-compiler."
        why=${why##*$'\n'}
        fail "$python cannot import tensorrt: ${why:-it crashed}. $mend With no GPU, pass --backend cpu."
    fi
    command -v nvcc >/dev/null || fail "nvcc is neither on the PATH nor in /usr/local/cuda/bin. $mend"
}

install_user() {
    has_entry passwd sonoedge || useradd "${accounts[@]}" --system --user-group --no-create-home \
        --home-dir /var/lib/sonoedge --shell /usr/sbin/nologin sonoedge
    for group in video render; do
        if has_entry group $group; then usermod "${accounts[@]}" --append --groups $group sonoedge; fi
    done
    IFS=: read -r _ _ uid gid _ < <(grep ^sonoedge: "$root/etc/passwd")
}

# The user may have had another id where the files came from, as before a board was flashed.
install_private_folder() {
    install -d "$(dirname "$1")"
    if [[ -d $1 && $(stat -Lc %u "$1") != "$uid" ]]; then chown -hR "$uid:$gid" "$1/"; fi
    install -d -m 0700 -o "$uid" -g "$gid" "$1"
}

# A venv's packages serve one minor version, and its links go on pointing at the Python that made it.
venv_fits_python() {
    local real='import os, sys; print(os.path.realpath(sys.executable))'
    grep -qsF "version = $python_version." "$venv/pyvenv.cfg" &&
        [[ $("$venv/bin/python" -c "$real" 2>/dev/null) == $("$python" -c "$real") ]] &&
        "$venv/bin/python" -c 'import pip' 2>/dev/null
}

clean_up() {
    rm -rf "$source_copy"
    if [[ -d $venv.old ]]; then rm -rf "$venv" && mv "$venv.old" "$venv"; fi
}

install_program() {
    local stamp pins=() pip=("$venv/bin/python" -m pip install --quiet ${wheels:+--no-index --find-links "$wheels"})
    if $needs_gpu; then
        extras+=,cuda
        pins=("cuda-bindings==$(nvcc --version | sed -n 's/.*release \([0-9]*\).*/\1/p').*")
    fi
    source_copy=$(mktemp -d)
    trap clean_up EXIT
    # pip builds inside the source, where root's files would be in the user's way.
    for part in "$here"/../{pyproject.toml,README.md,LICENSE*,*/__init__.py}; do
        cp -r --no-preserve=mode "${part%/__init__.py}" "$source_copy"
    done
    # Adding an instance need not interrupt the other daemons, if they already run this very code.
    stamp="$extras $(cd "$source_copy" && find . -type f ! -name '*.pyc' -exec sha256sum {} + | sort | sha256sum)"
    if [[ -n $instance && $(cat "$venv/source" 2>/dev/null) == "$stamp" ]] && venv_fits_python; then
        to_start=("$chosen")
        return
    fi
    if [[ -d $venv ]] && ! venv_fits_python; then
        echo "Another Python made $venv, so it is made anew. Install again what you added to it yourself."
        # It is put back if the new one fails. One that is already there is from a run that was cut off.
        if [[ -d $venv.old ]]; then rm -rf "$venv"; else mv "$venv" "$venv.old"; fi
    fi
    [[ -d $venv ]] || "$python" -m venv --system-site-packages "$venv"
    "${pip[@]}" --upgrade --retries 1 --timeout 15 pip || echo "pip could not be upgraded, so it stays as it is."
    rm -f "$venv/source"
    # With the name given, pip refuses a build that has another.
    "${pip[@]}" "sonoedge[$extras] @ file://$source_copy" "${pins[@]}" || fail "pip could not install" \
        "sonoedge; its reason is above. With no internet, pass --wheels with wheels for this checkout and Python."
    "$venv/bin/sonoedge" --help >/dev/null || fail "pip ended well, but left no sonoedge that runs in $venv/bin."
    rm -rf "$venv.old"
    install -d "$(dirname "$launcher")" "$root/opt/sonoedge/bundles"
    ln -sfn ../../../opt/sonoedge/venv/bin/sonoedge "$launcher"
    echo "$stamp" >"$venv/source"
}

# The first port from $1 up, in steps of $2, that no setting names.
unused_port() {
    local port=$1
    while grep -qsE "^[^#]*\b$port\b" /dev/null "$etc"/*.toml "$etc"/*.env; do ((port += $2)); done
    echo "$port"
}

# The default ports are left to the default daemon and its viewer, even where those are not installed.
install_settings() {
    local config=$etc/$1.toml viewer skip=0 text
    viewer=$etc/$(viewer_of "$1").env
    [[ $1 == sonoedge ]] || skip=1
    if [[ ! -f $config ]]; then
        text=$(sed -e "s/^backend = .*/backend = \"$backend\"/" \
            -e "s/:5555\"/:$(unused_port $((5555 + 10 * skip)) 10)\"/" \
            -e "s/:5556\"/:$(unused_port $((5556 + 10 * skip)) 10)\"/" \
            -e "s/= 9556$/= $(unused_port $((9556 + 10 * skip)) 10)/" \
            -e "s,\(reload \|/var/lib/\)sonoedge,\1$1," "$here/sonoedge.toml")
        echo "$text" >"$config"
    fi
    if [[ ! -f $viewer ]]; then
        text="CONFIG=${config#"$root"}"$'\n'"PORT=$(unused_port $((8550 + 10 * skip)) 10)"
        echo "$text" >"$viewer"
    fi
}

install_units() {
    for name in sonoedge sonoedge-view; do
        cat "$here/$name.service" "$here/sandbox.conf" | tee "$units/$name@.service" >"$units/$name.service"
    done
    install -m 0644 "$here/sonoedge-gpu.service" "$units"
}

start_daemon() {
    local config=$etc/$1.toml environment
    echo "Checking $1 and building its engine, as the service's user. A first build takes minutes."
    mapfile -t environment < <(sed -n 's/^Environment=//p' "$here/sonoedge.service")
    # systemd makes this only while the daemon runs, and the doctor tries ipc:// endpoints in it.
    install -d -m 0750 -o "$uid" -g "$gid" "/run/$1"
    (cd / && runuser -u sonoedge -- env "${environment[@]}" "STATE_DIRECTORY=/var/lib/$1" \
        "$launcher" doctor --config "$config") &&
        systemctl restart "$1.service" &&
        systemctl try-restart "$(viewer_of "$1").service" &&
        "$launcher" status --config "$config" --timeout-s 30
}

install_service() {
    local name named needs_gpu=false to_enable=() failed=()
    [[ $backend != tensorrt ]] || needs_gpu=true
    for name in "${daemons[@]}"; do
        named=$(backend_of "$name")
        [[ ${named:-${backend:-tensorrt}} != tensorrt ]] || needs_gpu=true
        backend=${backend:-$named}
    done
    backend=${backend:-tensorrt}
    # An upgrade leaves off what the user switched off.
    [[ -f $units/sonoedge.service ]] || to_enable=("${daemons[@]}")
    if [[ -n $instance || ${#daemons[@]} == 0 ]]; then
        to_enable+=("$chosen")
        if [[ ! -f $etc/$chosen.toml ]]; then
            daemons+=("$chosen")
            [[ $backend != tensorrt ]] || needs_gpu=true
        fi
    fi
    check_python
    if $needs_gpu; then check_gpu_software; fi

    local to_start=("${daemons[@]}")
    install_user
    install_program
    install -d "$etc" "$units"
    install_private_folder "$cache"
    for name in "${daemons[@]}"; do
        install_private_folder "$root/var/lib/$name"
        install_settings "$name"
    done
    install_units
    for name in "${to_enable[@]}"; do manage enable "$name.service"; done
    if [[ -n $root ]]; then
        echo "Installed under $root. The engine is built when the service first starts."
        return
    fi

    systemctl daemon-reload
    systemctl start sonoedge-gpu.service
    for name in "${to_start[@]}"; do
        if systemctl -q is-enabled "$name.service" || systemctl -q is-active "$name.service"; then
            start_daemon "$name" || failed+=("$name")
        fi
    done
    ((${#failed[@]} == 0)) || fail "see above for what is wrong with ${failed[*]}. Mend it, then run this again."
}

switch_off() {
    for unit in "$(viewer_of "$1")" "$1"; do
        if [[ -f $units/${unit/@*/@}.service ]]; then
            [[ -n $root ]] || systemctl stop "$unit.service"
            manage disable "$unit.service"
        fi
    done
}

uninstall() {
    if [[ -n $instance ]]; then
        [[ -f $etc/$chosen.toml ]] || fail "there is no instance $instance: $etc/$chosen.toml does not exist."
        switch_off "$chosen"
    else
        for name in sonoedge "${daemons[@]}"; do switch_off "$name"; done
        rm -rf "$units"/sonoedge{,@,-view,-view@,-gpu}.service "$launcher" "$venv" "$venv.old" "$cache"
        [[ -n $root ]] || systemctl daemon-reload
    fi
    [[ $action == purge ]] || echo "Removed. Configs, bundles and recordings are kept; --purge removes them."
}

purge() {
    uninstall
    if [[ -n $instance ]]; then
        rm -rf "$etc/$chosen.toml" "$etc/$(viewer_of "$chosen").env" "$root/var/lib/$chosen"
        return
    fi
    rm -rf "$etc" "$root/opt/sonoedge" "$root"/var/lib/sonoedge{,@*}
    if has_entry passwd sonoedge; then userdel "${accounts[@]}" sonoedge; fi
    if has_entry group sonoedge; then groupdel "${accounts[@]}" sonoedge; fi
}

$action
