#!/bin/bash
# Runs at each boot of boot.sh's machine, and goes on from the first step that is not done.
set -Eeuo pipefail
trap 'echo "life: FAILED at line $LINENO: $BASH_COMMAND"; journalctl --no-pager -n 40 -u "sonoedge*"' ERR

install=(/srv/checkout/systemd/install.sh --wheels /srv/wheels)
config=/etc/sonoedge/sonoedge.toml
second=/etc/sonoedge/sonoedge@second.toml
recordings=/var/lib/sonoedge/recordings
stored=/srv/checkout/tests/stored/version_1
mkdir -p /srv/done /srv/out

eventually() {
    local deadline=$((SECONDS + 1800))
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || return 1
        sleep 8
    done
}

property() { systemctl show --value --property "$2" "$1"; }
logged() { [[ $(journalctl --boot --unit "$1" --output cat) == *"$2"* ]]; }
is_ready() { [[ $(property "$1" ActiveState) == active && $(property "$1" StatusText) == Serving* ]]; }
has_metric() { [[ $(curl -fsS "http://127.0.0.1:$1/metrics") == *"$2"* ]]; }
checksums() { find "$@" -type f -exec sha256sum {} +; }

serves_another() { is_ready "$1" && [[ $(property "$1" StatusText) != "$2" ]]; }

# The new bundle must serve in the same process.
reload() {
    local pid status
    pid=$(property "$1" MainPID) status=$(property "$1" StatusText)
    systemctl reload "$1"
    eventually serves_another "$1" "$status"
    [[ $(property "$1" MainPID) == "$pid" ]]
}

# Plays the recording, and sets the newest run's folder aside under this name.
serve_recording() {
    local sent runs
    sent=$(sonoedge send /srv/recording/* --fps 0.03 --wait-s 600 | sed -n 's/^sent \([0-9]*\).*/\1/p')
    ((sent > 0))
    eventually has_metric 9556 "sonoedge_frames_recorded_total $sent.0"
    runs=("$recordings"/*)
    [[ $(stat -c %U:%a "${runs[-1]}") == sonoedge:700 ]]
    mkdir -p "/srv/out/$1" && cp -r "${runs[-1]}" "/srv/out/$1"
}

viewer_follows() {
    curl -fsS "http://127.0.0.1:$2/" | grep -i sonoedge &&
        ss -Htnp state established dport = ":$3" | grep "pid=$(property "$1" MainPID),"
}

the_released_service_serves_and_records() {
    eventually is_ready sonoedge
    serve_recording released
}

an_upgrade_keeps_config_and_recordings() {
    local pid
    pid=$(property sonoedge MainPID)
    checksums $config $recordings >/srv/kept
    cp -a /srv/numba /var/cache/sonoedge
    "${install[@]}"
    is_ready sonoedge
    [[ $(property sonoedge MainPID) != "$pid" ]]
    diff -r -x __pycache__ /srv/checkout/streaming /opt/sonoedge/venv/lib/*/site-packages/sonoedge/streaming
    sha256sum --quiet --check /srv/kept
    [[ $(property sonoedge-view ActiveState) == inactive ]]
}

a_reload_brings_the_shipped_bundle_which_serves_and_records() {
    eventually is_ready sonoedge
    sed -i 's/^bundle/#bundle/' $config
    reload sonoedge
    serve_recording upgraded
    sed -i 's/^#bundle/bundle/' $config
}

a_second_daemon_reloads_another_model() {
    local other
    other=$(property sonoedge MainPID)
    "${install[@]}" --instance second
    is_ready sonoedge@second
    [[ $(property sonoedge MainPID) == "$other" ]]
    sed -i "s,^bundle.*,bundle = \"$stored/iq\"," $second
    reload sonoedge@second
    eventually has_metric 9566 'bundle="iq@'
    sonoedge send $stored/recording.h5 --to tcp://127.0.0.1:5565 --fps 1 --wait-s 600
    eventually compgen -G '/var/lib/sonoedge@second/recordings/*/results/*.h5'
    grep -qzx STATE_DIRECTORY=/var/lib/sonoedge@second "/proc/$(property sonoedge@second MainPID)/environ"
}

each_daemon_has_a_viewer() {
    systemctl enable --now sonoedge-view sonoedge-view@second
    eventually viewer_follows sonoedge-view 8550 5556
    eventually viewer_follows sonoedge-view@second 8560 5566
}

the_watchdog_ends_a_frozen_daemon() {
    local frozen other
    frozen=$(property sonoedge@second MainPID) other=$(property sonoedge MainPID)
    [[ $(property sonoedge@second NRestarts) == 0 ]]
    kill -STOP "$frozen"
    eventually logged sonoedge@second "Watchdog timeout (limit 30s)"
    eventually test ! -d "/proc/$frozen"
    eventually is_ready sonoedge@second
    [[ $(property sonoedge@second NRestarts) == 1 && $(property sonoedge MainPID) == "$other" ]]
    eventually viewer_follows sonoedge-view@second 8560 5566
}

the_machine_reboots() {
    touch /srv/done/the_machine_reboots
    systemctl reboot
    sleep infinity
}

all_is_back_after_the_reboot() {
    for daemon in sonoedge sonoedge@second; do
        eventually is_ready $daemon
        [[ $(property $daemon NRestarts) == 0 ]]
        grep -q '^NoNewPrivs:.1' "/proc/$(property $daemon MainPID)/status"
    done
    eventually viewer_follows sonoedge-view 8550 5556
    eventually viewer_follows sonoedge-view@second 8560 5566
    grep -qx 'root -c 255' /run/nvidia-modprobe.calls
    grep -qx 'root -u -c 0' /run/nvidia-modprobe.calls
    (($(property sonoedge-gpu InactiveEnterTimestampMonotonic) < $(property sonoedge ExecMainStartTimestampMonotonic)))
}

uninstalling_keeps_the_data_and_purging_does_not() {
    checksums /var/lib/sonoedge@second/recordings $second >>/srv/kept
    "${install[@]}" --instance second --uninstall
    [[ $(property sonoedge@second ActiveState) == inactive ]]
    is_ready sonoedge
    cp -al /opt/sonoedge/venv /srv
    "${install[@]}" --uninstall
    [[ -z $(ss -Htln) && -z $(systemctl list-unit-files --no-legend 'sonoedge*' || true) ]]
    [[ ! -e /opt/sonoedge/venv ]]
    sha256sum --quiet --check /srv/kept
    "${install[@]}" --purge
    [[ -z $(find /etc /opt /var/lib /var/cache -maxdepth 1 -name 'sonoedge*') && -z $(getent passwd sonoedge || true) ]]
}

# The libraries are put back first, since unpacking them again would double the time of the whole run.
an_install_after_the_purge_gets_ready() {
    mkdir /opt/sonoedge /var/cache/sonoedge
    mv /srv/venv /opt/sonoedge
    cp -a /srv/numba /var/cache/sonoedge
    "${install[@]}" --backend cpu
    is_ready sonoedge
    systemctl -q is-enabled sonoedge
}

echo "life: booted with $(systemctl --version | sed 1q) and $(python3 --version)"
for step in \
    the_released_service_serves_and_records \
    an_upgrade_keeps_config_and_recordings \
    a_reload_brings_the_shipped_bundle_which_serves_and_records \
    a_second_daemon_reloads_another_model \
    each_daemon_has_a_viewer \
    the_watchdog_ends_a_frozen_daemon \
    the_machine_reboots \
    all_is_back_after_the_reboot \
    uninstalling_keeps_the_data_and_purging_does_not \
    an_install_after_the_purge_gets_ready; do
    if [[ ! -e /srv/done/$step ]]; then
        started=$SECONDS
        $step
        touch /srv/done/$step
        echo "life: ok, ${step//_/ } ($((SECONDS - started)) s)"
    fi
done
echo "life: every step passed"
