#!/bin/bash
# Boots Debian in QEMU, with no network, and takes the service through its life under a real systemd.
# life.sh holds the steps. What the service recorded there is then compared with a replay here.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
need debootstrap qemu-system-x86_64 mke2fs debugfs unshare git python sonoedge

released=1c3d4d5
root=$work/root
stored=tests/stored/version_1

in_root() {
    unshare --net --mount --pid --fork --mount-proc="$1/proc" chroot "$1" \
        env -i PATH=/usr/local/bin:/usr/bin:/usr/sbin ORT_DISABLE_TELEMETRY=1 "${@:2}"
}

make_base() {
    debootstrap --variant=minbase \
        --include=systemd,systemd-sysv,dbus,udev,kmod,linux-image-cloud-amd64,python3,python3-venv,iproute2,curl \
        $suite "$work/base"
}

# The first release, put in by its own installer. Its last step starts the service, which a chroot cannot.
make_root() {
    cp -a "$work/base" "$root"
    mkdir "$root/srv/released"
    git -C "$checkout" archive $released | tar -C "$root/srv/released" -x
    cp -r "$work/wheels" "$root/srv"
    # Only that release needs it.
    python -m pip download --quiet --dest "$root/srv/wheels" --only-binary=:all: --platform any tomli
    in_root "$root" PIP_NO_INDEX=1 PIP_FIND_LINKS=/srv/wheels \
        sh -c 'ip link set lo up; /srv/released/systemd/install.sh --backend cpu; sonoedge --help'
    test -L "$root/etc/systemd/system/multi-user.target.wants/sonoedge.service"
}

# compile_kernels NAME FOLDER COMMAND: numba takes minutes in the machine, so its cache is filled out here.
compile_kernels() {
    mkdir -p "$work/numba-$1"
    rm -rf "$run/root$2" && cp -r "$work/numba-$1" "$run/root$2"
    in_root "$run/root" NUMBA_CPU_NAME=generic "NUMBA_CACHE_DIR=$2" PYTHONDONTWRITEBYTECODE=1 sh -ec "$3
        sonoedge replay /srv/recording/*
        sonoedge replay /srv/checkout/$stored/recording.h5 --bundle /srv/checkout/$stored/iq
        chown -R sonoedge: $2" &>"$run/numba.log" || fail "$(tail "$run/numba.log")"
    cp -rT "$run/root$2" "$work/numba-$1"
}

fill_root() {
    local units=$run/root/etc/systemd/system
    cp -al "$root" "$run/root"
    copy_checkout "$run/root/srv/checkout"
    mkdir "$run/root/srv/recording" && cp "$recording" "$run/root/srv/recording"
    compile_kernels released /var/cache/sonoedge/numba true
    # numba files its work under the source's path, so the checkout is put where it will be installed.
    compile_kernels new /srv/numba \
        "mount --bind /srv/checkout /opt/sonoedge/venv/lib/python$python_version/site-packages/sonoedge"

    # Every start runs the known frames, so each config begins with a tiny bundle, and with recording on.
    sed -i -e "s,^#bundle = .*,bundle = \"/srv/checkout/$stored/focused\"," -e 's/^#\(\[recording\]\|folder\)/\1/' \
        -e 's/^#hang_timeout_s.*/hang_timeout_s = 900/' \
        "$run/root/etc/sonoedge/sonoedge.toml" "$run/root/srv/checkout/systemd/sonoedge.toml"
    # An emulated CPU can take longer over its imports, or a frame, than the unit allows. Instances keep the watchdog.
    mkdir "$units"/sonoedge{,@}.service.d
    printf '[Service]\nTimeoutStartSec=900\n' >"$units/sonoedge@.service.d/slow.conf"
    printf '[Service]\nTimeoutStartSec=900\nWatchdogSec=900\n' >"$units/sonoedge.service.d/slow.conf"
    # It stands in for NVIDIA's program, to show who runs it and when.
    cat >"$run/root/usr/bin/nvidia-modprobe" <<'END'
#!/bin/sh
echo "$(id -un) $*" >>/run/nvidia-modprobe.calls
END
    chmod +x "$run/root/usr/bin/nvidia-modprobe"
    cp "$here/life.service" "$units"
    systemctl --quiet --root "$run/root" enable life.service
    # These would take most of the boot's time.
    systemctl --quiet --root "$run/root" mask getty.target timers.target systemd-logind.service ldconfig.service \
        systemd-udev-trigger.service systemd-hwdb-update.service modprobe@.service
}

# compare NAME FLAGS...: the service's results, against a replay of the recording and of the RF that it saved.
compare() {
    local served
    served=$(echo "$run/out/$1"/*)
    say "what the $1 service recorded, against replay"
    for frames in "$recording" "$served/rf"; do
        sonoedge replay "$frames" --backend cpu --against "$served/results" "${@:2}" | tail -n 1
    done
}

once "$work/base" make_base
gather_wheels x86_64
depends_on=$dependencies once "$root" make_root
say "making the disk"
fill_root
mke2fs -q -t ext4 -d "$run/root" "$run/disk" 6G >/dev/null
rm -rf "$run/root"

say "booting; the console is in $run/console"
# The kernel has NVMe built in, so it needs no initrd.
timeout --foreground 4h qemu-system-x86_64 -accel tcg -cpu Nehalem -m 3G -nic none \
    -display none -monitor none -serial stdio -kernel "$root/vmlinuz" \
    -drive "file=$run/disk,format=raw,if=none,id=disk,cache=unsafe" -device nvme,drive=disk,serial=1 \
    -append "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet mitigations=off systemd.show_status=no
        systemd.setenv=NUMBA_CPU_NAME=generic" </dev/null |
    tee "$run/console" | sed -un 's/.*life: //p'
grep -q 'life: every step passed' "$run/console" || {
    tail -n 80 "$run/console" >&2
    fail "a step failed in the machine."
}

debugfs -R "rdump /srv/out \"$run\"" "$run/disk" 2>/dev/null
rm "$run/disk"
compare released --bundle "$checkout/$stored/focused"
compare upgraded
say "passed"
