import stat

import psutil
import pytest

from sonoedge.edge.errors import InputError
from sonoedge.streaming import CurveKeys, FramePublisher, ResultSubscriber
from sonoedge.streaming.wire.curve import create_keys

CURVE = """
results_curve = {{ secret_key = "daemon.key_secret", peer_keys = {clients} }}
frames_curve = {{ secret_key = "daemon.key_secret", peer_keys = ["scanner.key"] }}
"""


def test_keys_are_private_and_never_overwritten(rig):
    assert rig.run("keys", "keys/box.1").returncode == 0
    public, secret = rig.folder / "keys/box.1.key", rig.folder / "keys/box.1.key_secret"
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    keys = CurveKeys.load(secret, [public])
    assert keys.peers == {keys.public} and keys.secret.decode() not in public.read_text() + repr(keys)
    assert rig.run("keys", "keys/box.1").returncode == 2 and CurveKeys.load(secret, [public]) == keys

    with pytest.raises(InputError, match="holds no secret key"):
        CurveKeys.load(public, [public])
    public.write_text('curve\n    public-key = "short"\n')
    with pytest.raises(InputError, match="not a CURVE key file"):
        CurveKeys.load(secret, [public])


def test_only_listed_keys_get_results_or_give_frames(rig, start, bundles, frame):
    for name in ("daemon", "scanner", "console", "former", "stranger"):
        create_keys(rig.folder, name)

    def keys(name):
        return CurveKeys.load(rig.folder / f"{name}.key_secret", [rig.folder / "daemon.key"])

    service = start(CURVE.format(clients=["console.key", "former.key"]) + f"metrics_port = {rig.port()}")
    former, *strangers = (
        rig.stack.enter_context(ResultSubscriber(service.results, keys=each))
        for each in (keys("former"), keys("stranger"), None)
    )
    service.connect(keys("console"))
    for impostor in (None, keys("stranger")):
        with FramePublisher(service.frames, keys=impostor) as publisher:
            assert not publisher.wait_for_subscriber(0.6)
    assert former.next_status(rig.patience_s)
    assert (
        service.start_scanner(keys("scanner")).serve(frame(0)).result.mwur == former.receive(60).result.mwur
    )
    assert rig.run("status", "--config", service.config, "--timeout-s", 60).returncode == 0
    listening = [
        c.laddr.ip for c in psutil.Process(service.process.pid).net_connections() if c.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"] * 2

    service.configure(bundles / "first", CURVE.format(clients=["console.key"]))
    assert service.reload()
    service.status(), service.status()
    service.serve(frame(1))
    assert service.status(lambda status: status.results == 2).malformed == 0
    assert [subscriber.receive(0) for subscriber in (former, *strangers)] == [None] * 3


def test_serve_refuses_to_open_results_to_the_network_without_keys(rig):
    done = rig.run("serve", "--frames", rig.endpoint(), "--results", f"tcp://0.0.0.0:{rig.port()}")
    assert done.returncode == 2 and "sonoedge keys" in done.stderr
