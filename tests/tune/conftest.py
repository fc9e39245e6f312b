from tests.cli.conftest import command, mistake  # noqa: F401
