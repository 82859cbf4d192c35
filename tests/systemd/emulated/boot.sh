#!/bin/bash
# Boots Debian in QEMU, with no network, and takes the service through its life under a real systemd.
# life.sh holds the steps. What the service recorded there is then compared with a replay here.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
need debootstrap qemu-system-x86_64 mke2fs debugfs unshare git python sonoedge

released=1c3d4d5
root=$work/root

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

# compile_kernels FOLDER COMMAND: numba takes minutes in the machine, so its cache is filled out here.
compile_kernels() {
    local stored=/srv/checkout/tests/stored/version_1
    in_root "$run/root" NUMBA_CPU_NAME=generic "NUMBA_CACHE_DIR=$1" PYTHONDONTWRITEBYTECODE=1 sh -ec "$2
        sonoedge replay /srv/recording/*
        sonoedge replay $stored/recording.h5 --bundle $stored/iq
        chown -R sonoedge: $1" >/dev/null
}

once "$work/base" make_base
gather_wheels x86_64
depends_on=$dependencies once "$root" make_root

say "making the disk"
cp -al "$root" "$run/root"
copy_checkout "$run/root/srv/checkout"
mkdir "$run/root/srv/recording" && cp "$recording" "$run/root/srv/recording"
rm -rf "$run/root/var/cache/sonoedge/numba"
compile_kernels /var/cache/sonoedge/numba true
# numba files its work under the source's path, so the checkout is put where it will be installed.
compile_kernels /srv/numba \
    "mount --bind /srv/checkout /opt/sonoedge/venv/lib/python$python_version/site-packages/sonoedge"
cp "$here/life.service" "$run/root/etc/systemd/system"
systemctl --quiet --root "$run/root" enable life.service
# It stands in for NVIDIA's program, to show who runs it and when.
cat >"$run/root/usr/bin/nvidia-modprobe" <<'END'
#!/bin/sh
echo "$(id -un) $*" >>/run/nvidia-modprobe.calls
END
chmod +x "$run/root/usr/bin/nvidia-modprobe"
# An emulated CPU can take longer over its imports, or a frame, than the unit allows. Instances keep the watchdog.
mkdir "$run"/root/etc/systemd/system/sonoedge{,@}.service.d
printf '[Service]\nTimeoutStartSec=900\n' | tee "$run"/root/etc/systemd/system/sonoedge{,@}.service.d/slow.conf >/dev/null
echo WatchdogSec=900 >>"$run/root/etc/systemd/system/sonoedge.service.d/slow.conf"
mke2fs -q -t ext4 -d "$run/root" "$run/disk" 6G >/dev/null
rm -rf "$run/root"

say "booting; the console is in $run/console"
timeout --foreground 4h qemu-system-x86_64 -accel tcg -cpu Nehalem -m 3G -nic none \
    -display none -monitor none -serial stdio -drive "file=$run/disk,format=raw,if=virtio,cache=unsafe" \
    -kernel "$root/vmlinuz" -initrd "$root/initrd.img" -append "root=/dev/vda rw console=ttyS0 quiet
        mitigations=off systemd.setenv=NUMBA_CPU_NAME=generic
        systemd.show_status=no systemd.mask=serial-getty@ttyS0.service" </dev/null |
    tee "$run/console" | sed -un 's/.*life: //p'
grep -q 'life: every step passed' "$run/console" || {
    tail -n 80 "$run/console" >&2
    fail "a step failed in the machine."
}

debugfs -R "rdump /srv/out \"$run\"" "$run/disk" 2>/dev/null
rm "$run/disk"
for served in released upgraded; do
    say "what the $served service recorded, against replay"
    folder=$(echo "$run/out/$served"/*)
    sonoedge replay "$recording" --backend cpu --against "$folder/results" | tail -n 1
    sonoedge replay "$folder/rf" --backend cpu --against "$folder/results" | tail -n 1
done
say "passed"
