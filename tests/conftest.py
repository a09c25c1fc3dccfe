"""Fixtures for the brokers and the reference data, and the rule that nothing is skipped in CI."""

import os
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support.kafka import ApacheKafka, Cluster, MockCluster, missing_tools
from tsmend_daemon.demo.broker import embedded_broker


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a GPU, and may be skipped in CI")
    for name in [name for name in os.environ if name.startswith("TSMEND_")]:
        del os.environ[name]


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Before parallel workers begin, starts the broker that they share. Each worker keeps to one thread."""
    if not session.config.pluginmanager.has_plugin("dsession"):
        return
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    if not os.environ.get("TEST_KAFKA_PORT") and not missing_tools():
        stack = ExitStack()
        session.config.add_cleanup(stack.close)
        cluster = stack.enter_context(ApacheKafka(stack.enter_context(TemporaryDirectory())))
        os.environ["TEST_KAFKA_PORT"] = cluster.address.rpartition(":")[2]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("cuda") else _fail_a_skip_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_a_skip_in_ci((yield))


def _fail_a_skip_in_ci(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped in CI. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def own_kafka():
    """The class of a broker that a test may stop or configure: `with own_kafka(tmp_path) as kafka`."""
    if lack := missing_tools():
        pytest.skip(lack)
    return ApacheKafka


@pytest.fixture(scope="session")
def kafka(request, tmp_path_factory):
    """Apache Kafka, shared by all tests. TEST_KAFKA_PORT names one that already runs on loopback."""
    if port := os.environ.get("TEST_KAFKA_PORT"):
        yield Cluster(f"127.0.0.1:{int(port)}")
    else:
        with request.getfixturevalue("own_kafka")(tmp_path_factory.mktemp("kafka")) as cluster:
            yield cluster


@pytest.fixture(scope="session")
def broker(request):
    """Apache Kafka where it can run, and otherwise the embedded broker. Serve with `broker.delivery`."""
    if missing_tools():
        with embedded_broker() as address:
            yield MockCluster(address)
    else:
        yield request.getfixturevalue("kafka")


@pytest.fixture(scope="session")
def peered_model(tmp_path_factory):
    """The path of a model of 12 sensors in gusts, whose repairs lean on each other."""
    from tests.support.streams import gusty_history
    from tests.support.tags import leaning_on_peers

    leaning_on_peers(gusty_history(12)).save(path := tmp_path_factory.mktemp("peered") / "model")
    return path


@pytest.fixture(scope="session")
def shared(pytestconfig):
    """The folder of reference data beside the checkout."""
    folder = Path(pytestconfig.rootpath.parent, "shared")
    if not (folder / "cases").is_dir():
        pytest.skip("the reference data is not in ../shared")
    return folder
