from tests.live.conftest import judges, toy  # noqa: F401
