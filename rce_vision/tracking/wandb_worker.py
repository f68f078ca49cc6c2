"""The process that uploads a run directory to W&B during training. `WandbClient` starts it.

Row N of `metrics.jsonl` is always W&B's step N, so a resumed run knows which rows remain.
"""

import contextlib
import glob
import itertools
import json
import os
import shlex
import shutil
import sys
import threading
import time
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import filelock
import psutil
import wandb
import yaml
from PIL import Image

from rce_vision.errors import get_first_line
from rce_vision.runs.directory import RunFiles
from rce_vision.runs.metrics import Row, read_new_rows
from rce_vision.tracking.panels import HELD_OUT_VALUES_KEY, find_media_files
from rce_vision.tracking.wandb_client import get_max_wait
from rce_vision.tracking.wandb_identity import RunIdentity, make_artifact_name, shorten_name

Mode = Literal["online", "offline", "disabled"]

_POLL_INTERVAL_SECONDS = 2
_TEARDOWN_TIMEOUT_SECONDS = 3
_TRIAL_VARIABLES = ("WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH")
_ARTIFACT_SCHEME = "wandb-artifact:"


class _TrainingEnded(threading.Event):
    """Set when training ends. If the parent is killed, stdin closes, which counts as a failure."""

    exit_code = 1

    def wait_for_parent(self, timeout_seconds: float) -> None:
        self.exit_code = int(os.read(sys.stdin.fileno(), 16) or 1)
        self.set()
        time.sleep(get_max_wait(timeout_seconds))
        os._exit(1)


def choose_mode() -> Mode:
    """Return the mode that W&B's settings select, except that "online" requires a login.

    "shared" becomes "online": it ignores step numbers, and the worker is its run's only writer.
    """
    mode = wandb.setup().settings.mode
    if mode == "disabled":
        return mode
    is_online = mode not in ("offline", "dryrun") and wandb.login(prompt=False, verify=False)
    return "online" if is_online else "offline"


def sanitize_config(value: Any) -> Any:
    """Return the JSON `value` without absolute paths and without artifact references.

    Paths are reduced to their last component. W&B would resolve a reference, with the user's
    API key, on any server that the reference names.
    """
    match value:
        case dict():
            return {key: sanitize_config(item) for key, item in value.items() if key != "_type"}
        case list():
            return [sanitize_config(item) for item in value]
        case str() if value.startswith(_ARTIFACT_SCHEME):
            return urllib.parse.quote(value)
        case str() if Path(value).is_absolute():
            return Path(value).name
    return value


def stop_service() -> None:
    """Tear down W&B's service process, and kill it if it has not exited after a timeout.

    The cancellation of a request that timed out races with the teardown. If it loses, the service
    keeps retrying the request, and `wandb.teardown` waits for it.
    """
    services = psutil.Process().children()

    def kill_services() -> None:
        for service in services:
            with contextlib.suppress(psutil.NoSuchProcess):
                service.kill()

    timer = threading.Timer(_TEARDOWN_TIMEOUT_SECONDS, kill_services)
    timer.start()
    with contextlib.suppress(SystemExit):  # W&B exits with a killed service's exit code.
        wandb.teardown()
    timer.cancel()


def _upload_run(
    files: RunFiles,
    identity: RunIdentity,
    is_resumed: bool,
    timeout_seconds: float,
    training_ended: _TrainingEnded,
) -> None:
    try:
        run = _start_run(files, identity, choose_mode(), is_resumed, timeout_seconds)
    except wandb.Error as error:
        _print_warning(f"W&B did not start, so this run is logged offline: {get_first_line(error)}")
        stop_service()  # The failed attempt still reserves the run id.
        run = _start_run(files, identity, "offline", is_resumed, timeout_seconds)
    if run.disabled:
        return
    sync_directory = Path(run.settings.sync_dir)
    instruction = f"offline, upload with `wandb sync {shlex.quote(str(sync_directory))}`"
    with contextlib.suppress(BrokenPipeError):  # The parent may have been killed already.
        os.write(sys.stdout.fileno(), os.fsencode(instruction if run.offline else str(run.url)))

    run.define_metric("*", step_metric="env_step")
    uploaded_count = run.step if run.resumed else 0
    rows = enumerate(_follow_metrics(files, training_ended))
    for index, row in itertools.islice(rows, uploaded_count, None):
        run.log(row | _load_media(row, files), step=index, commit=True)
    try:
        if files.held_out_values.exists():
            plot = Image.open(files.held_out_values, formats=["PNG"])
            run.summary[HELD_OUT_VALUES_KEY] = wandb.Image(plot)
        if training_ended.exit_code == 0:
            _log_artifacts(run, files)
    finally:
        run.finish(training_ended.exit_code)
    # An offline run cannot be appended to, so each attempt writes all of it again.
    for directory in files.wandb.glob(f"offline-run-*-{glob.escape(identity.run_id)}"):
        if directory.name != sync_directory.name:
            shutil.rmtree(directory)


def _start_run(
    files: RunFiles, identity: RunIdentity, mode: Mode, is_resumed: bool, timeout_seconds: float
) -> wandb.Run:
    # Not parsed as a Config: this process lacks the ids that the user's script registered.
    config = yaml.safe_load(files.config.read_bytes())
    config = sanitize_config(config | {"versions": json.loads(files.versions.read_bytes())})
    return wandb.init(
        id=identity.run_id,
        resume="allow" if is_resumed and mode == "online" else None,
        entity=_verify_stored_entity(identity.stored_entity, mode, timeout_seconds),
        project=identity.project,
        name=shorten_name(identity.name or files.path.resolve().name),
        group=shorten_name(identity.group or f"{config['task']}-{config['algo']}"),
        dir=files.path,
        config=config,
        allow_val_change=True,  # An extended run has more steps.
        settings=wandb.Settings(
            mode=mode,
            init_timeout=timeout_seconds,
            finish_timeout=timeout_seconds,
            finish_timeout_raises=True,
            use_dot_wandb=False,  # Otherwise an existing RUN/.wandb would receive the files.
            x_stats_pid=os.getppid(),
            # Send no console output, code, package list, host name, paths or command line.
            console="off",
            save_code=False,
            x_save_requirements=False,
            host="",
            program="rce-vision",
            x_disable_meta=True,
        ),
    )


def _verify_stored_entity(entity: str | None, mode: Mode, timeout_seconds: float) -> str | None:
    """Return `entity` if the user belongs to it, or else None, which selects the user's default.

    Otherwise a run directory from someone else could direct the upload to that person's account.
    """
    if not entity:
        return None
    if mode == "online":
        user = wandb.Api(timeout=round(timeout_seconds)).viewer
        if entity in (user.entity, user.username, *user.teams):
            return entity
    _print_warning(
        f"The run names the W&B entity {entity!r}, which could not be verified as yours, so your "
        "default entity is used. To use that one, set WANDB_ENTITY."
    )
    return None


def _follow_metrics(files: RunFiles, training_ended: _TrainingEnded) -> Iterator[Row]:
    """Yield every row, including those that are appended until training ends."""
    with files.metrics.open("rb") as stream:
        yield from read_new_rows(stream)
        has_ended = False
        while not has_ended:
            has_ended = training_ended.wait(_POLL_INTERVAL_SECONDS)
            yield from read_new_rows(stream)


def _load_media(row: Row, files: RunFiles) -> dict[str, wandb.Video | wandb.Image]:
    # Given a path, W&B would decode any image format, and Pillow runs Ghostscript for some.
    return {
        panel.key: wandb.Video(str(file), panel.description, format="mp4")
        if panel.is_video
        else wandb.Image(Image.open(file, formats=["PNG"]), caption=panel.description)
        for panel, file in find_media_files(row, files).items()
    }


def _log_artifacts(run: wandb.Run, files: RunFiles) -> None:
    # These options upload the files in place, with no copies in W&B's staging or cache directory.
    examples = wandb.Artifact(make_artifact_name("examples", run.id), "examples")
    examples.add_dir(str(files.examples), policy="immutable", skip_cache=True)
    run.log_artifact(examples)
    policy = wandb.Artifact(make_artifact_name("policy", run.id), "model")
    policy.add_file(str(files.policy), policy="immutable", skip_cache=True)
    run.log_artifact(policy)


def _configure_environment(run_id: str) -> None:
    """Set the variables that W&B reads before `wandb.init` can override its settings."""
    os.environ.pop("WANDB_SERVICE", None)  # The worker must not shut down the caller's service.
    os.environ.update(WANDB_SILENT="true", WANDB_DISABLE_GIT="true")
    # By default, W&B sends its own errors to its developers, even from an offline run.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    if os.environ.get("WANDB_RUN_ID") != run_id:  # In a sweep, W&B would ignore `run_id`.
        for name in _TRIAL_VARIABLES:
            os.environ.pop(name, None)


def _print_warning(message: str) -> None:
    print(message, file=sys.stderr)


def main() -> None:
    run_directory, encoded_identity, is_resumed, timeout = sys.argv[1:]
    files, identity = RunFiles(Path(run_directory)), RunIdentity(*json.loads(encoded_identity))
    _configure_environment(identity.run_id)
    training_ended = _TrainingEnded()
    threading.Thread(
        target=training_ended.wait_for_parent, args=[float(timeout)], daemon=True
    ).start()
    try:
        # The worker of a killed attempt may still be finishing.
        with filelock.FileLock(files.resume_directory / "wandb-lock"):
            _upload_run(files, identity, is_resumed == "1", float(timeout), training_ended)
    except Exception as error:
        sys.exit(f"W&B failed, and training does not need it: {get_first_line(error)}")


if __name__ == "__main__":
    main()
