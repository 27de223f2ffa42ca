"""gpu_check's `tests`: a share of the tests that use one backend on the card."""

import sys

import pytest
from gpu_worker import Worker

# Beside the op tests, which take the backend as a parameter.
_OWN_TESTS = {
    "triton": "tests/triton_kernels/test_launch.py",
    "cuda": "tests/cuda_kernels/test_cuda_kernels.py::test_on_a_card_every_kernel_is_right",
    "auto": "tests/synthesis/test_devices.py::test_a_card_gives_the_cpus_images",
}


class _Plugin:
    def __init__(self, worker: Worker, backend: str, shard: int, shards: int) -> None:
        self.worker, self.backend, self.share = worker, backend, slice(shard, None, shards)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if self._uses_backend(item)][self.share]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            print(report.longreprtext)  # now, since the process may be stopped before its summary
            cause = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
            self.worker.send(problem=f"{report.nodeid} failed: {cause[:200]}")
        elif report.skipped or report.when == "call":
            self.worker.send(**{report.outcome: report.nodeid})

    def _uses_backend(self, item: pytest.Item) -> bool:
        if not item.nodeid.startswith("tests/ops/"):
            return True
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        return self.backend in (parameters.get("any_backend"), parameters.get("gpu"))


def run(worker: Worker, backend: str, shard: int, shards: int) -> None:
    arguments = ["-qs", "--tb=short", "-p", "no:cacheprovider", "tests/ops", _OWN_TESTS[backend]]
    if worker.dry_run:
        arguments += ["-k", "worked or has_the_bits"]
    status = pytest.main(arguments, plugins=[_Plugin(worker, backend, shard, shards)])
    if status != pytest.ExitCode.TESTS_FAILED:  # which were reported one by one
        sys.exit(int(status))
