import socket

import pytest

from tests.support.monitoring import NotifySocket, get
from tsmend.errors import SettingError
from tsmend_daemon import health as health_module
from tsmend_daemon.health import WEDGED_AFTER, Health, listening
from tsmend_daemon.metrics import Metrics


def test_readiness_follows_the_daemon_through_its_life():
    health = Health(Metrics())
    with listening(health, "127.0.0.1", 0) as port:
        assert (get(port, "/healthz"), get(port, "/readyz")) == ((200, "ok\n"), (503, "starting\n"))
        health.started()
        health.waiting("restoring")
        assert (get(port, "/healthz"), get(port, "/readyz")) == ((200, "ok\n"), (503, "restoring\n"))
        assert "tsmend_ready 0.0" in get(port, "/metrics")[1]
        health.waiting(None)
        assert get(port, "/readyz") == (200, "ok\n")
        assert "tsmend_ready 1.0" in get(port, "/metrics")[1]
        health.stopping()
        assert get(port, "/readyz") == (503, "stopping\n")
        assert get(port, "/")[0] == 404


def test_a_loop_that_stops_turning_fails_both_probes():
    now = 0
    health = Health(Metrics(), lambda: now)
    health.started()
    health.waiting(None)
    with listening(health, "127.0.0.1", 0) as port:
        now = WEDGED_AFTER + 1
        assert get(port, "/healthz")[0] == get(port, "/readyz")[0] == 503
        health.beat()
        assert get(port, "/healthz")[0] == get(port, "/readyz")[0] == 200


def test_a_silent_client_holds_up_nobody():
    with listening(Health(Metrics()), "127.0.0.1", 0) as port, socket.create_connection(("127.0.0.1", port)):
        assert get(port, "/healthz")[0] == 200


def test_a_taken_port_is_an_error_only_if_it_was_asked_for(monkeypatch):
    with listening(Health(Metrics()), "127.0.0.1", 0) as taken:
        monkeypatch.setattr(health_module, "DEFAULT_PORT", taken)
        with listening(Health(Metrics()), "127.0.0.1", None) as port:
            assert port != taken
        with pytest.raises(SettingError, match=f"metrics_port {taken}: Address already in use"):
            listening(Health(Metrics()), "127.0.0.1", taken).__enter__()


def test_pings_are_spaced_and_only_for_the_watched_process(monkeypatch):
    with NotifySocket() as systemd:
        for name, value in systemd.environment(watchdog=3600).items():
            monkeypatch.setenv(name, value)
        health = Health(Metrics())
        for _ in range(100):
            health.beat()
        monkeypatch.setenv("WATCHDOG_PID", "1")
        Health(Metrics()).beat()
        assert systemd.heard_in(0.1) == ["WATCHDOG=1"]


def test_a_manager_that_has_gone_stops_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "gone"))
    health = Health(Metrics())
    health.started()
    health.waiting(None)
    assert health.why_unready() is None
