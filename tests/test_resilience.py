import ctypes
import errno
import os
import signal
import time
from pathlib import Path

import pytest
from filelock import FileLock
from kill_and_resume import PIPELINES, run_interruption_trials
from tensorboard.summary.writer.record_writer import RecordWriter

from epls.experiments.experiment import VAE_FILE
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.errors import RunError, run_with_exit_status
from epls.utility.storage.sessions import finish_session, open_session


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("pipeline", PIPELINES.values(), ids=PIPELINES)
def test_every_stage_and_trainer_resumes_after_signal(tmp_path, pipeline):
    assert set(
        run_interruption_trials(
            pipeline, tmp_path, interruptions_per_stage=1, max_delay_seconds=0.1
        )
    ) == set(pipeline.markers)


def terminate_if_unmarked(path):
    if not path.exists():
        if path.parent.exists():
            path.touch()
        os.kill(os.getpid(), signal.SIGTERM)
    return path.name


def test_terminated_worker_is_retried_then_reported(tmp_path):
    (tmp_path / "safe").touch()
    with Workers() as workers:
        marker_paths = [tmp_path / "safe", tmp_path / "once"]
        assert sorted(workers.map(terminate_if_unmarked, marker_paths, 2)) == ["once", "safe"]
        with pytest.raises(RunError, match="died 3 times"):
            list(workers.map(terminate_if_unmarked, [tmp_path / "missing" / "marker"] * 2, 2))


def test_full_disk_is_reported_and_preserves_previous_model(
    command, trained_directory, monkeypatch
):
    original_bytes, write_bytes = (trained_directory / VAE_FILE).read_bytes(), Path.write_bytes

    def write_until_full(path, content):
        if VAE_FILE in path.name:
            write_bytes(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        assert command.get_smoke_exit_status({"vae_trainer.max_epochs": 1}) == 1
    assert "disk is full" in command.stderr and VAE_FILE in command.stderr
    assert (trained_directory / VAE_FILE).read_bytes() == original_bytes and not list(
        trained_directory.rglob("*.partial")
    )
    command.run_smoke({"vae_trainer.max_epochs": 1})
    assert "VAE: resuming after epoch 1" in command.stderr


def test_interrupt_inside_c_callback_still_stops_run():
    def interrupt_in_callback():
        ctypes.CFUNCTYPE(None)(lambda: signal.default_int_handler(signal.SIGINT, None))()
        for _ in range(500):
            time.sleep(0.01)

    original_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert run_with_exit_status(interrupt_in_callback) == 130
    finally:
        signal.signal(signal.SIGINT, original_handler)


def test_sessions_resume_unless_locked_or_finished(tmp_path):
    with open_session(tmp_path, "x", "job") as first:
        pass
    with FileLock(first / ".lock"), open_session(tmp_path, "x", "job") as second:  # as another run
        assert first != second
        finish_session(first, {}, [])
    with (
        open_session(tmp_path, "x", "job") as resumed,
        open_session(tmp_path, "x", "other") as new_session,
    ):
        assert resumed == second and new_session.name == "003_x"


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_full_disk_in_event_writer_is_reported_without_traceback(command, monkeypatch):
    write_record = RecordWriter.write

    def fail_on_scalars(writer, data):
        if b"3_loss" in data:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_record(writer, data)

    monkeypatch.setattr(RecordWriter, "write", fail_on_scalars)
    assert command.get_smoke_exit_status({}) == 1
    assert "disk is full" in command.stderr and "Traceback" not in command.stderr
