import pytest

from tests import mlflow_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with mlflow_server.tracking_server(tmp_path_factory.mktemp("mlflow")) as server:
        yield server


@pytest.fixture
def client(server):
    from mlflow import MlflowClient

    with mlflow_server.logging_to(server.uri):
        yield MlflowClient()
