import pytest
from hypothesis import HealthCheck, settings
from matplotlib import pyplot

pyplot.switch_backend("agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")
