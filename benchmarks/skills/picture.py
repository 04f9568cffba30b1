"""Draws the README's picture from a SMERL run on navigation.

python -m benchmarks.skills.picture RUN docs/images/navigation.png
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

import mava_ext
from mava_ext.envs.navigation import LAYOUTS, NavigationConfig, parallel_env
from mava_ext.reports.paths import colour


def play(team, skills, **env_args):
    """Each agent's path and goal, and whether it arrived."""
    env = parallel_env(**env_args)
    seen, _ = env.reset(seed=0)
    paths = {agent: [own["position"]] for agent, own in seen.items()}
    goals, arrived = {agent: own["goal"] for agent, own in seen.items()}, {}
    while env.agents:
        seen, _, ended, *_ = env.step(team.act({a: seen[a] for a in env.agents}, skills))
        arrived |= ended
        for agent, own in seen.items():
            paths[agent].append(own["position"])
    return [(np.array(paths[agent]), goals[agent], arrived[agent]) for agent in paths]


def draw(axes, title, episodes, boxes=()):
    for left, bottom, right, top in boxes:
        axes.add_patch(Rectangle((left, bottom), right - left, top - bottom, color="#59616b"))
    for episode in episodes:
        for i, (path, goal, arrived) in enumerate(episode):
            ink = colour(i, len(episode))
            axes.plot(*path.T, color=ink, linewidth=1.5 if len(episodes) > 1 else 2.4, alpha=0.85)
            axes.plot(*path[0], "o", color=ink, markersize=7)
            axes.add_patch(Circle(goal, NavigationConfig().goal_radius, color=ink, fill=False))
            if not arrived:
                axes.plot(*path[-1], "x", color=ink, markersize=7, markeredgewidth=2)
    axes.set(xlim=(-1, 1), ylim=(-1, 1), xticks=[], yticks=[], aspect="equal", title=title)
    axes.spines[:].set_color("#c9ced6")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("out")
    parser.add_argument("--layout", type=int, default=1)
    args = parser.parse_args()
    team, boxes = mava_ext.load(args.run), LAYOUTS[args.layout]
    figure = Figure((10.5, 3.8), layout="constrained")
    learned, blocked, adapted = figure.subplots(1, 3)
    count = team.config.skills.count
    draw(learned, f"Each agent learns {count} routes", [play(team, k) for k in range(count)])
    fastest = team.adapt(save=False)["skills"]
    stuck = play(team, fastest, layout=args.layout)
    draw(blocked, "An obstacle blocks the fastest", [stuck], boxes)
    choice = team.adapt(env_args={"layout": args.layout}, save=False)
    title = f"adapt picks others in {choice['episodes']} episodes"
    draw(adapted, title, [play(team, choice["skills"], layout=args.layout)], boxes)
    figure.savefig(args.out, dpi=130)


if __name__ == "__main__":
    main()
