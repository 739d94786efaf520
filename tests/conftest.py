import json
import os
import shutil
import signal
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings
from support import ROOT

from opscope.cli.main import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The message of a refusal, which must be exit 2, one line and no result. JSON repeats the line."""
        lines = [line for line in self.err.splitlines() if line.startswith("error:")]
        assert (self.status, len(lines)) == (2, 1), self
        if self.out:
            report = json.loads(self.out)
            assert (list(report), report["error"][:12]) == (["schema", "error"], lines[0][7:19]), self
        return self.err


@pytest.fixture
def cli(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*words):
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def beside_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") and "GPU" not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"in CI no test may skip: {report.longrepr}"
    return report


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
