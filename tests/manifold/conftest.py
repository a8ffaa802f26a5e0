import dask.array as da
import pytest


@pytest.fixture(params=["memory", "lazy"])
def form(request):
    """Turns rows into what a test fits."""
    return (lambda X: X) if request.param == "memory" else lambda X: da.from_array(X, (317, -1))
