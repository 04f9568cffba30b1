"""Hands jobs to Ray Tune, which places them, limits them and restarts those that die."""

import importlib.util
import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from mava_ext._extras import require
from mava_ext.distributed.ray_cluster import connected
from mava_ext.errors import UsageError
from mava_ext.sweeps.config import SweepConfig
from mava_ext.sweeps.folder import Outcome, SweepFolder
from mava_ext.sweeps.job import Job
from mava_ext.training.callbacks import Event
from mava_ext.training.interrupts import Interrupts

log = logging.getLogger("mava_ext")

# Run folders hold the metrics, and this module reports failures and answers Ctrl-C.
_VARIABLES = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}
# The rest of a shared GPU is for each process's CUDA context.
_USABLE_GPU = 0.85


def check_installed() -> None:
    # Importing Ray is left to `connected`, which first sets what Ray reads on import.
    if importlib.util.find_spec("ray") is None:
        require("ray", "ray")


def run_jobs(jobs: Sequence[Job], folder: SweepFolder, config: SweepConfig, address: str) -> None:
    """Runs the jobs on Ray, and returns when each has an outcome."""
    by_name = {job.trial: job for job in jobs}
    for name, value in _VARIABLES.items():
        os.environ.setdefault(name, value)
    with (
        Interrupts() as interrupts,
        # Tune's own records go to storage that every node sees. Resuming needs none of them.
        tempfile.TemporaryDirectory(
            "", ".tune-", folder.path, ignore_cleanup_errors=True
        ) as scratch,
        connected(address) as ray,
    ):
        tune = require("ray.tune", "ray")
        # It would warn that the disabled loggers' files are missing.
        logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
        if not address:
            _check_resources(config, ray.cluster_resources())

        class StopOnSignal(tune.Stopper):  # type: ignore[name-defined]
            def __call__(self, trial_id: str, result: object) -> bool:
                return False

            def stop_all(self) -> bool:
                return interrupts.received is not None

        trainable = tune.with_parameters(_trainable, jobs=by_name)
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": config.cpus, "gpu": config.gpus}),
            param_space={"trial": tune.grid_search(list(by_name))},
            tune_config=tune.TuneConfig(
                max_concurrent_trials=config.parallel or None,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=scratch,
                stop=StopOnSignal(),
                failure_config=tune.FailureConfig(max_failures=config.retries),
                callbacks=[_progress_callback(tune, folder, by_name)],
                verbose=0,
            ),
        ).fit()
        if interrupts.received:
            log.warning("Stopped. The same command goes on from each trial's last checkpoint.")


def _trainable(choice: Mapping[str, str], jobs: Mapping[str, Job]) -> None:
    job, tune = jobs[choice["trial"]], require("ray.tune", "ray")
    if not job.config.gpus:
        jax.config.update("jax_platforms", "cpu")
    elif job.config.gpus < 1:
        # The share becomes the device's memory limit, which the run's memory checks then read.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        os.environ.pop("XLA_CLIENT_MEM_FRACTION", None)
        os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{_USABLE_GPU * job.config.gpus:.4f}"

    def report(event: Event) -> None:
        if "eval_return" in event.metrics and event.step < job.steps:
            tune.report({"step": event.step, "eval_return": event.metrics["eval_return"]})

    job.run([report])


def _check_resources(config: SweepConfig, offered: Mapping[str, float]) -> None:
    """Refuses a trial that this machine cannot hold, for which Tune would wait for ever."""
    for setting, resource in (("cpus", "CPU"), ("gpus", "GPU")):
        if (wanted := getattr(config, setting)) > offered.get(resource, 0):
            raise UsageError(
                f"sweep.{setting} asks for {wanted:g} for each trial, and this machine has "
                f"{offered.get(resource, 0):g}. Lower it, or join a cluster with --address."
            )


def _progress_callback(tune: Any, folder: SweepFolder, jobs: Mapping[str, Job]) -> Any:
    ended: set[str] = set()

    def log_outcome(name: str) -> None:
        ended.add(name)
        if outcome := folder.outcome(name):
            cause = f": {outcome.error}" if outcome.error else ""
            log.info("[%d/%d] %s %s%s", len(ended), len(jobs), name, outcome.status, cause)
            for warning in outcome.warnings:
                log.warning("%s: %s", name, warning)

    class Progress(tune.Callback):
        def on_trial_result(self, trial: Any, result: Mapping[str, Any], **_: object) -> None:
            job = jobs[trial.config["trial"]]
            if "eval_return" in result:
                progress = f"step {result['step']:,} of {job.steps:,}"
                log.info("%s: %s, return %.4g", job.trial, progress, result["eval_return"])

        def on_trial_complete(self, trial: Any, **_: object) -> None:
            log_outcome(trial.config["trial"])

        def on_trial_error(self, trial: Any, **_: object) -> None:
            name, error = trial.config["trial"], trial.get_error()
            with folder.log(name).open("a", encoding="utf-8") as file:
                file.write(f"{error}\n")
            cause = getattr(error, "cause", None) or "Its process or node died."
            folder.conclude(name, Outcome("failed", str(cause)))
            log_outcome(name)

    return Progress()
