#!/bin/bash
# Runs the Arm builds of Python and every library under QEMU: the known frames, and a recording against this x86.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
need debootstrap qemu-aarch64-static git python

root=$work/root

# No Arm program runs for this: the packages are only unpacked.
make_root() {
    debootstrap --foreign --arch=arm64 --variant=minbase --include=python3 $suite "$root"
    for package in "$root"/var/cache/apt/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -C "$root" --keep-directory-symlink -x
    done
    for wheel in "$work"/wheels/*.whl; do python -m zipfile --extract "$wheel" "$root/packages"; done
    # ONNX Runtime and LLVM read the CPU's features here, and would otherwise get the host's.
    rm -rf --one-file-system "$root/proc" && mkdir "$root/proc"
    for ((core = 0; core < $(nproc --all); core++)); do
        printf '%s\t: %s\n' processor $core BogoMIPS 62.50 \
            Features "fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp" \
            "CPU implementer" 0x41 "CPU architecture" 8 "CPU variant" 0x4 "CPU part" 0xd0b "CPU revision" 1
        echo
    done >"$root/proc/cpuinfo"
}

gather_wheels aarch64
depends_on=$dependencies once "$root" make_root
copy_checkout "$run/sonoedge"
export PYTHONPATH=$run
once "$work/small" python "$here/small_bundle.py" "$work/small"

say "on x86"
python "$here/precisions.py" run "$recording" "$work/small" "$run/x86"
say "on Arm"
# A Cortex-A76 has the instructions of Orin's A78AE that matter here.
PYTHONPATH=$run:$root/packages NUMBA_CACHE_DIR=$work/numba \
    qemu-aarch64-static -cpu cortex-a76 -L "$root" "$root/usr/bin/python$python_version" -S \
    "$here/precisions.py" run "$recording" "$work/small" "$run/arm"
say "Arm against x86"
python "$here/precisions.py" compare "$run/arm" "$run/x86"
say "passed"
