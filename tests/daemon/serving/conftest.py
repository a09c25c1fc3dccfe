import pytest

from tests.support.models import small_model_path
from tests.support.serving import Pipeline


@pytest.fixture
def pipeline(kafka, tmp_path):
    """Four partitions on Apache Kafka."""
    return Pipeline(kafka, tmp_path, small_model_path())


@pytest.fixture
def single(kafka, tmp_path):
    """One partition on Apache Kafka."""
    return Pipeline(kafka, tmp_path, small_model_path(), input_topic=kafka.topic(1))


@pytest.fixture
def undisturbed(tmp_path):
    """What a fresh group makes of a pipeline's input in one go."""

    def outputs(pipeline):
        calm = Pipeline(pipeline.cluster, tmp_path, small_model_path(), input_topic=pipeline.input)
        calm.run()
        return calm.outputs()

    return outputs


@pytest.fixture(scope="package")
def stoppable(own_kafka, tmp_path_factory):
    """A broker that tests may freeze and restart."""
    with own_kafka(tmp_path_factory.mktemp("stoppable")) as kafka:
        yield kafka
