import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from unittest import mock

import psutil
import pytest
import wandb
import yaml

from benchmarks.quality.crash_recovery import read_untimed_rows
from rce_vision import Callback
from rce_vision.runs.directory import RunFiles
from rce_vision.settings.schema import Config
from rce_vision.tracking import wandb_client
from rce_vision.tracking.wandb_workspace import build_workspace
from tests.fake_wandb import API_KEY, TEAM, FakeWandb
from tests.helpers import (
    ROOT,
    have_equal_weights,
    read_directory,
    read_metric_rows,
    resume_run,
    run_python,
    train_briefly,
)
from tests.toy_runs import train_toy, train_toy_until_interrupted
from tests.tracking.callbacks import LogCustomMetric

PRINT_MODE = "from rce_vision.tracking.wandb_worker import choose_mode; print(choose_mode())"


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    """A local W&B server, for a user who is not logged in."""
    with FakeWandb() as fake_server:
        threading.Thread(target=fake_server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{fake_server.server_port}")
        monkeypatch.setenv("NETRC", str(tmp_path_factory.mktemp("home") / "netrc"))
        for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"):
            monkeypatch.delenv(name, raising=False)
        yield fake_server
        fake_server.shutdown()


@pytest.fixture
def run_copy(finished_run, tmp_path):
    ignore = shutil.ignore_patterns("wandb")
    return shutil.copytree(finished_run.folder, tmp_path / "run", ignore=ignore)


def upload_run(directory, **identity):
    """Run the worker on a finished run, as a resume does, and return the run's location."""
    identity = {"WANDB_RUN_ID": "stored"} | identity
    with wandb_client.WandbClient(RunFiles(directory), identity, is_resumed=True) as client:
        pass
    return client.location


def get_sync_directory(location):
    return Path(shlex.split(location.split("`")[1])[-1])


def read_offline_records(location):
    """Return the records that `wandb sync` would upload, by type."""
    directory = get_sync_directory(location)
    assert list(directory.parent.glob("offline-run-*")) == [directory]
    records = {}
    with tempfile.TemporaryDirectory() as log_directory:  # The CLI logs to its working directory.
        process = run_python(
            "-m", "wandb", "leet", "inspect", "--json", directory, cwd=log_directory
        )
    for line in process.stdout.splitlines():
        record = json.loads(line)
        records.setdefault(record["type"], []).append(record.get(record["type"]))
    return records


def assert_contains_every_row(history, directory):
    rows = read_metric_rows(directory)
    assert [entry["_step"] for entry in history] == list(range(len(rows)))
    for entry, row in zip(history, rows, strict=True):
        for key in (key for key in row if key != "wall_s" and not key.startswith("speed/")):
            assert entry[key] == pytest.approx(row[key])


@pytest.mark.parametrize(
    ("variables", "mode"),
    [
        ({}, "offline"),
        ({"WANDB_MODE": "online"}, "offline"),
        ({"WANDB_API_KEY": API_KEY}, "online"),
        ({"WANDB_API_KEY": API_KEY, "WANDB_MODE": "offline"}, "offline"),
    ],
)
def test_mode_follows_the_login_and_wandb_mode(server, variables, mode):
    process = run_python("-c", PRINT_MODE, **variables)
    assert process.stdout == f"{mode}\n", process.stderr


def test_every_panel_shows_keys_that_a_real_run_logs(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    # Rank correlation is logged only if an episode succeeds, and the policy is untrained.
    with mock.patch(
        "rce_vision.evaluation.diagnostics.compute_discounted_success",
        lambda successes, _: range(len(successes)),
    ):
        result = train_briefly(tmp_path, example_count=30, callbacks=[LogCustomMetric()])
    records = read_offline_records(result.wandb_location)
    logged = {key.split(".")[0] for entry in records["history"] for key in entry["item"]}
    shown = {
        key
        for section in build_workspace("me", "mine").sections
        for panel in section.panels
        for key in getattr(panel, "media_keys", None) or [panel.x, *panel.y]
    }
    assert {"eval/success", "wall_s", "eval/saliency"} < shown
    assert shown - logged == {
        *("eval/progress", "eval/task_return"),  # State tasks.
        *("offline/action_error", "offline/example_value", "offline/final_value"),  # Offline runs.
        *("train/cloning_loss", "train/failure_loss"),  # Runs with a dataset or failures.
        *("train/goal_classifier_loss", "train/gradient_penalty"),  # Other algorithms.
    }
    assert LogCustomMetric.KEY in logged


def test_offline_run_contains_its_settings_rows_and_artifacts(finished_run):
    records = read_offline_records(finished_run.wandb_location)
    run = records["run"][0]
    assert run["run_group"] == "clearing-rce"
    assert {*Config.model_fields, "versions"} <= run["config"]["update"].keys()
    assert records["metric"][0]["step_metric"] == "env_step"
    assert_contains_every_row([entry["item"] for entry in records["history"]], finished_run.folder)
    stored = {
        artifact["type"]: {entry["path"] for entry in artifact["manifest"]["contents"]}
        for artifact in records["artifact"]
    }
    assert stored["model"] == {"policy.safetensors"}
    assert stored["examples"] == {file.name for file in finished_run.folder.glob("examples/*")}


def test_resumed_offline_run_is_one_upload_with_each_row_once(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])  # Notebooks often add a Path.
    monkeypatch.setenv("WANDB_MODE", "offline")
    (first,) = train_toy_until_interrupted(tmp_path).glob("wandb/offline-run-*")
    records = read_offline_records(resume_run(tmp_path).wandb_location)
    assert first.name.endswith(records["run"][0]["run_id"])
    assert_contains_every_row([entry["item"] for entry in records["history"]], tmp_path)


@pytest.mark.parametrize(("lost_row_count", "mode"), [(0, "online"), (2, "shared")])
@pytest.mark.usefixtures("_skip_media")
def test_resumed_online_run_sends_each_row_once(
    server, tmp_path, monkeypatch, lost_row_count, mode
):
    monkeypatch.setenv("WANDB_MODE", mode)
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    with mock.patch.dict("os.environ", WANDB_PROJECT="mine"):
        train_toy_until_interrupted(tmp_path, 100)
    ((run_id, lines),) = server.history.items()
    del lines[len(lines) - lost_row_count :]
    assert resume_run(tmp_path).wandb_location.endswith(f"/me/mine/runs/{run_id}")
    assert_contains_every_row([json.loads(line) for line in lines], tmp_path)
    assert sorted(server.artifacts) == ["examples", "model"]


@pytest.mark.usefixtures("_skip_media")
def test_outage_does_not_stop_training(server, toy_run, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    monkeypatch.setattr(wandb_client, "TIMEOUT_SECONDS", 3)
    server.last_operation_before_outage = "UpsertBucket"
    assert have_equal_weights(train_toy(tmp_path), toy_run)
    assert "W&B did not finish" in caplog.text
    assert not server.artifacts

    server.is_down, server.last_operation_before_outage = False, None
    monkeypatch.setattr(wandb_client, "TIMEOUT_SECONDS", 20)
    resume_run(tmp_path)
    (lines,) = server.history.values()
    assert_contains_every_row([json.loads(line) for line in lines], tmp_path)
    assert len(server.artifacts) == 2


@pytest.mark.parametrize("identity", [{}, {"WANDB_ENTITY": TEAM}])
def test_run_is_logged_offline_if_the_server_is_down(server, run_copy, monkeypatch, identity):
    server.is_down = True
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    monkeypatch.setattr(wandb_client, "TIMEOUT_SECONDS", 3)
    records = read_offline_records(upload_run(run_copy, **identity))
    assert_contains_every_row([entry["item"] for entry in records["history"]], run_copy)
    assert server.request_bodies


def test_offline_run_starts_after_an_unresponsive_service_is_stopped(tmp_path):
    script = """
import psutil, wandb
from rce_vision.tracking.wandb_worker import stop_service

wandb.setup()
(service,) = psutil.Process().children()
service.suspend()
stop_service()
with wandb.init() as run:
    print(service.is_running(), run.offline)
"""
    process = run_python("-c", script, cwd=tmp_path, WANDB_MODE="offline", PYTHONPATH=str(ROOT))
    assert (process.returncode, process.stdout) == (0, "False True\n"), process.stderr


@pytest.mark.parametrize(
    "signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "suspended"]
)
@pytest.mark.usefixtures("_skip_media")
def test_worker_failure_does_not_affect_training(
    toy_run, tmp_path, monkeypatch, caplog, signal_number
):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setattr(wandb_client, "get_max_wait", lambda _: 0.5)

    class SignalWorker(Callback):
        def on_train_end(self, trainer):
            children = psutil.Process().children()
            (worker,) = (child for child in children if str(tmp_path) in child.cmdline())
            worker.send_signal(signal_number)

    assert have_equal_weights(train_toy(tmp_path, callbacks=[SignalWorker()]), toy_run)
    assert read_untimed_rows(tmp_path) == read_untimed_rows(toy_run.folder)
    assert "W&B did not finish" in caplog.text


def test_offline_run_leaves_no_files_outside_and_syncs(server, run_copy, tmp_path, monkeypatch):
    (external_directory := tmp_path / "home").mkdir()
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
        monkeypatch.setenv(name, str(external_directory))
    (run_copy / ".wandb").symlink_to(external_directory)
    before = read_directory(run_copy)
    sync_directory = get_sync_directory(upload_run(run_copy, WANDB_RUN_ID="lr=0.1"))
    assert {file.suffix for file in read_directory(external_directory)} <= {".log"}

    process = run_python("-m", "wandb", "sync", sync_directory, cwd=tmp_path, WANDB_API_KEY=API_KEY)
    assert sorted(server.artifacts) == ["examples", "model"], process.stderr
    assert_contains_every_row([json.loads(line) for line in server.history["lr=0.1"]], run_copy)
    assert before.items() <= read_directory(run_copy).items()


def test_upload_contains_no_paths_host_name_or_git_remote(server, run_copy, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    monkeypatch.chdir(tmp_path)
    for command in (
        "init",
        "remote add origin private-remote",
        "-c user.name=a -c user.email=a@b commit --allow-empty -m a",
    ):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    config_file = run_copy / "config.yaml"
    changes = {"examples": str(tmp_path / "photos"), "task": "long" * 40}
    config_file.write_text(yaml.safe_dump(yaml.safe_load(config_file.read_text()) | changes))
    upload_run(run_copy)
    sent = b"\n".join(server.request_bodies).decode(errors="replace")
    assert "photos" in sent
    for private_text in (tmp_path, sys.prefix, f'"{socket.gethostname()}"', "private-remote"):
        assert str(private_text) not in sent
    assert not re.search("wandb-metadata.json|requirements.txt", sent)
    assert len(server.run_updates[0]["groupName"]) == 128


@pytest.mark.parametrize(
    ("stored_entity", "variables", "expected_entity"),
    [("stranger", {}, None), (TEAM, {}, TEAM), ("stranger", {"WANDB_ENTITY": "chosen"}, "chosen")],
)
def test_stored_entity_is_used_only_if_the_user_belongs_to_it(
    server, run_copy, stored_entity, variables, expected_entity
):
    with mock.patch.dict(os.environ, variables, WANDB_API_KEY=API_KEY):
        upload_run(run_copy, WANDB_ENTITY=stored_entity)
    assert server.run_updates[0].get("entity") == expected_entity
    assert b"stranger" not in b"".join(server.request_bodies)


def test_offline_run_ignores_the_stored_entity_and_stored_wandb_settings(server, run_copy, capfd):
    (run_copy / "wandb").mkdir()
    (run_copy / "wandb/settings").write_text("[default]\nentity = stranger\n")
    (run,) = read_offline_records(upload_run(run_copy, WANDB_ENTITY="stranger"))["run"]
    assert not run.get("entity")
    assert "set WANDB_ENTITY" in capfd.readouterr().err


@pytest.fixture
def sweep_trial(server, tmp_path, monkeypatch):
    """The environment in which `wandb.agent` runs a trial, whose run id is "trial"."""
    (parameter_file := tmp_path / "trial.yaml").write_text("seed: {value: 0}")
    variables = {"API_KEY": API_KEY, "RUN_ID": "trial", "SWEEP_ID": "sweep", "PROJECT": "mine"}
    for name, value in (variables | {"SWEEP_PARAM_PATH": str(parameter_file)}).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    wandb.teardown()  # As the agent does, so that W&B reads the variables again.
    yield
    wandb.teardown()


def test_sweep_trial_logs_to_the_trial_run(server, sweep_trial, run_copy):
    upload_run(run_copy)
    assert_contains_every_row([json.loads(line) for line in server.history["trial"]], run_copy)
    assert server.run_updates[0]["sweep"] == "sweep"


def test_trial_run_that_the_caller_opened_has_one_writer(server, sweep_trial, run_copy, tmp_path):
    with wandb.init(dir=tmp_path, settings=wandb.Settings(console="off")) as caller_run:
        caller_run.log({"caller_metric": 1})
        identity = wandb_client.create_run_identity()
        upload_run(run_copy, **identity)
        assert caller_run.summary["eval/episodes"] == 3
    assert [json.loads(line)["caller_metric"] for line in server.history["trial"]] == [1]
    lines = server.history[identity["WANDB_RUN_ID"]]
    assert_contains_every_row([json.loads(line) for line in lines], run_copy)
    assert {update["name"] for update in server.run_updates if update.get("sweep")} == {"trial"}


def test_dashboard_command_saves_the_view_or_asks_for_a_login(server):
    command = (ROOT / "scripts/make_dashboard.py", "--project", "mine")
    assert "wandb login" in run_python(*command).stderr
    assert not server.views
    process = run_python(*command, WANDB_API_KEY=API_KEY)
    assert "/me/mine?nw=" in process.stdout, process.stderr
    (saved,) = server.views
    assert (saved["entityName"], saved["projectName"]) == ("me", "mine")
    assert "eval/any_step_success" in saved["spec"]
    assert '"shouldAutoGeneratePanels":true' in saved["spec"].replace(" ", "")
