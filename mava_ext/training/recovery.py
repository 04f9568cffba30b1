"""How to go on with a run that has stopped."""

from pathlib import Path

from mava_ext._text import command
from mava_ext.config import placement
from mava_ext.config.request import needs_trust
from mava_ext.config.settings import Config
from mava_ext.runs.folder import RunFolder
from mava_ext.runs.seeds import seeds_folder_of


def how_to_resume(config: Config, run: Path) -> str:
    """A command, or a Python call if the run needs an object, with all that it must be given."""
    flags = {
        "allow_open_ports": placement.launcher(config) == "launchpad"
        or placement.uses_reverb(config),
        "trust_code": needs_trust(RunFolder(run)),
    }
    needed, seeds = [name for name, is_needed in flags.items() if is_needed], seeds_folder_of(run)
    unnamed_env = config.env.startswith("<python")
    if not (unnamed_env or "" in config.plugins.values()):
        words = [f"--{name.replace('_', '-')}" for name in needed]
        words += ["--address", config.address] if config.address else []
        return command("train", "--resume", seeds or run, *words)
    if seeds:
        return f"call mava_ext.train_seeds as before, with out={str(seeds)!r}"
    arguments = [repr(str(run)), *["env=..."] * unnamed_env, *(f"{name}=True" for name in needed)]
    arguments += [f"address={config.address!r}"] if config.address else []
    return f"mava_ext.resume({', '.join(arguments)})"
