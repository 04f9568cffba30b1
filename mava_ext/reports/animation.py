"""Skills side by side, as a GIF."""

import functools
import io
import itertools
import logging
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mava_ext.envs.sources.source import EnvSource
from mava_ext.play.evaluation.episodes import Player, check_count
from mava_ext.play.evaluation.traces import Episode, Segment
from mava_ext.play.skills.adaptation import skills_to_play
from mava_ext.play.team import Team, as_team, sized_for, skill_vectors, system_of
from mava_ext.reports.films import SIDE, Camera, Film, draw_paths
from mava_ext.runs.storage import output_path, write_output
from mava_ext.specs.arrays import Array

log = logging.getLogger("mava_ext")

_REPORT_STEPS = 1_000
_MOST_PANELS = 16
_CONTINUOUS_PANELS = 8
_MOST_FRAMES = 120
_GAP, _CAPTION = 8, 24
_BACKGROUND, _INK = "#eef0f3", "#1d232b"
_FRAME_MILLISECONDS, _LAST_MILLISECONDS = 80, 1_200

_Panel = tuple[str, tuple[Array, ...]]
"""A caption, and the team's skills."""


def write_gif(
    run: str | os.PathLike | Team,
    out: str | os.PathLike,
    *,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    skills: Any = None,
    seed: int = 0,
    steps: int = 1_000,
    paths: bool = False,
    trust_code: bool = False,
) -> Path:
    """Plays each skill from the same start, and writes the episodes side by side.

    Args:
        run: A run's folder, or a team.
        out: The `.gif` file to write.
        env, env_args, skills, seed: As for `Team.evaluate`.
        steps: The most steps to show of each episode.
        paths: Whether to draw the paths of `skills.features` in place of the environment's own
            pictures. They are also drawn if it has none.
        trust_code: As for `load`.

    Returns:
        The GIF's path.

    Example:
        >>> write_gif("runs/rovers", "rovers.gif", env_args={"rocks": [0, 1]})
    """
    path = output_path(out, ".gif")
    check_count("steps", steps)
    team = as_team(run, trust_code)
    team = sized_for(team, source := team.environment(env, env_args))
    panels = _panels(team, skills_to_play(skills, team.adapted, source))
    episodes, films = _play(team, source, panels, seed, steps, pictures=not paths)
    if not films and not paths:
        log.info("%s gives no pictures, so feature paths are drawn.", source.name)
    return write_output(
        path, _gif(panels, episodes, films or draw_paths(system_of(team), episodes))
    )


def film_of_skills(team: Team, source: EnvSource) -> bytes | None:
    """A GIF of every skill, if the environment draws itself."""
    panels = _panels(team, None)
    episodes, films = _play(team, source, panels, 0, _REPORT_STEPS, pictures=True)
    return _gif(panels, episodes, films) if films else None


def _play(
    team: Team, source: EnvSource, panels: Sequence[_Panel], seed: int, steps: int, pictures: bool
) -> tuple[list[Episode], list[Film]]:
    """An episode for each panel, from one start. There are no films unless all were filmed."""
    cameras, episodes = list[Camera](), list[Episode]()
    with Player(system_of(team), source, 1, seed, render=pictures) as player:
        for _, vectors in panels:
            filming = pictures and all(camera.works for camera in cameras)
            camera = Camera(player.envs.render if filming else None, _MOST_FRAMES)
            watch = functools.partial(_shoot, camera, steps)
            episodes += player.play(
                team.params, 1, True, vectors, watch, keep_paths=True, scene=0, most_steps=steps
            )
            cameras.append(camera)
    filmed = all(camera.works for camera in cameras)
    return episodes, [camera.picture for camera in cameras if filmed]


def _gif(panels: Sequence[_Panel], episodes: Sequence[Episode], films: Sequence[Film]) -> bytes:
    longest = max(episode.steps for episode in episodes) + 1
    moments = np.unique(np.linspace(0, longest - 1, _MOST_FRAMES).round().astype(int)).tolist()
    captions = [(label, _outcome(e)) for (label, _), e in zip(panels, episodes, strict=True)]
    return _encode([_sheet([film(t) for film in films], captions) for t in moments])


def _shoot(camera: Camera, steps: int, segment: Segment) -> None:
    camera.shoot(last=bool(segment.frames.over.any()) or camera.moments >= steps)


def _panels(team: Team, skills: Any) -> list[_Panel]:
    system = system_of(team)
    if skills is not None:
        label = f"{skills} skills" if isinstance(skills, str) else "chosen skills"
        return [(label, skill_vectors(team, skills))]
    spaces = {g: plan.skills for g, plan in enumerate(system.learner.plans) if plan.skills}
    if not spaces:
        return [(team.config.algo, system.blank_step(1).skills)]
    count = max(s.size if s.kind == "discrete" else _CONTINUOUS_PANELS for s in spaces.values())
    if count > _MOST_PANELS:
        log.info("Showing %d of %d skills. Pick another with --skills.", _MOST_PANELS, count)
    count = min(count, _MOST_PANELS)
    # Equal generators give groups that share a team skill the same vectors.
    options = {g: s.spread(count, np.random.default_rng(0)) for g, s in spaces.items()}
    leader, panels = max(options, key=lambda g: len(options[g])), []
    for k, skill in enumerate(options[leader]):
        vectors = system.blank_step(1).skills
        for g, choices in options.items():
            plan = system.learner.plans[g]
            if plan.distinct_skills:  # Roles rotate through the group from panel to panel.
                roles = (k + np.arange(plan.size)) % plan.skill_size
                vectors[g][:] = np.eye(plan.skill_size)[roles]
            else:
                vectors[g][:] = choices[k % len(choices)]
        values = ", ".join([f"{value:.1f}" for value in skill[:3]] + ["..."] * (len(skill) > 3))
        label = f"skill {k}" if spaces[leader].kind == "discrete" else f"[{values}]"
        if system.learner.plans[leader].distinct_skills:
            assigned = [str(role) for role in vectors[leader][0].argmax(axis=-1)]
            label = f"skills {', '.join(assigned[:4] + ['...'] * (len(assigned) > 4))}"
        panels.append((label, vectors))
    return panels


def _outcome(episode: Episode) -> str:
    return f"return {episode.team_return:.4g}"


def _sheet(pictures: Sequence[Image.Image], captions: Sequence[tuple[str, str]]) -> Image.Image:
    rows = math.ceil(len(pictures) / 4) if len(pictures) != 5 else 1
    columns = math.ceil(len(pictures) / rows)
    width, height = SIDE + _GAP, max(picture.height for picture in pictures) + _CAPTION + _GAP
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height), _BACKGROUND)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    places = itertools.product(range(rows), range(columns))
    for picture, (label, outcome), (row, column) in zip(pictures, captions, places, strict=False):
        left, top = _GAP + column * width, row * height + _CAPTION
        sheet.paste(picture, (left + (SIDE - picture.width) // 2, top))
        pen.text((left, top - 6), label, _INK, font, "ls")
        pen.text((left + SIDE, top - 6), outcome, "#5b6470", font, "rs")
    return sheet


def _encode(sheets: Sequence[Image.Image]) -> bytes:
    # One palette for all frames: still parts do not flicker, and so need not be stored again.
    samples = np.concatenate([sheets[i] for i in (0, len(sheets) // 2, -1)])
    palette = Image.fromarray(samples).quantize(255, Image.Quantize.MAXCOVERAGE)
    first, *rest = (sheet.quantize(palette=palette, dither=Image.Dither.NONE) for sheet in sheets)
    durations = [_FRAME_MILLISECONDS] * len(rest) + [_LAST_MILLISECONDS]
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    return file.getvalue()
