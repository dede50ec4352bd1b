import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"


@pytest.fixture(autouse=True, scope="session")
def private_caches(tmp_path_factory):
    """No test reads or fills the user's caches."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TILEWRIGHT_BENCH_DIR", str(tmp_path_factory.mktemp("benchmarks")))
        patch.delenv("TILEWRIGHT_THREADS", raising=False)
        yield
