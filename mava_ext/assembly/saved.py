"""The config, system and state that a run folder holds."""

from mava_ext.assembly.system import System
from mava_ext.assembly.updates import TrainState, state_shapes
from mava_ext.config.request import saved_config
from mava_ext.runs.checkpoints import Checkpoint
from mava_ext.runs.folder import RunFolder


def saved_system(folder: RunFolder, trust_code: bool = False) -> System:
    return System(saved_config(folder, trust_code), folder.read_spec())


def saved_state(system: System, checkpoint: Checkpoint) -> TrainState:
    return checkpoint.read("state", state_shapes(system))
