"""When a job near its time limit counts as having made progress. tests/builds has the real Slurm's side."""

import signal
from types import SimpleNamespace

from hpctorch.jobs.requeue import Requeuer
from hpctorch.workspace.runs import RunRecord
from hpctorch.workspace.state import Workspace


def test_files_compiled_into_ccache_are_progress_whatever_ninja_has_left(tmp_path, monkeypatch):
    """Slurm's answer is a stand-in here."""
    monkeypatch.setattr("hpctorch.slurm.client.requeue", lambda job: SimpleNamespace(ok=True))
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    workspace = Workspace(tmp_path)
    workspace.layout.logs.mkdir()

    def requeues_after(*counts):
        run = RunRecord(workspace.layout, "run")
        for count in counts:
            run.show("compile torch", *count)
            run.has_compiled |= len(count) > 2  # the prefill gives a share
        Requeuer(workspace, run, "1")._on_warning(signal.SIGUSR1, None)
        return run.outcome.requeues

    assert requeues_after((950, 1000, 0.9)) == 1
    assert requeues_after((50, 50, 1.0), (100, 2000)) == 2
    assert requeues_after((100, 1900)) == 3
    assert requeues_after((10, 1810)) == 3
