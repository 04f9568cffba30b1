"""id-mava's `table_network_config`: tables that take the agents who use certain networks."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mava_ext.errors import UsageError

_NETWORK_IDS = "network_int_keys"


class NetworkRouter:
    """Each table lists networks, and takes every set of agents that uses those."""

    def __init__(
        self,
        net_ids_to_keys: Sequence[str] | None,
        table_network_config: Mapping[str, Sequence[str]],
        tables: Iterable[str],
    ) -> None:
        if net_ids_to_keys is None:
            raise UsageError("table_network_config needs net_ids_to_keys, to name each network.")
        self._names = net_ids_to_keys
        self._wanted = {table: list(table_network_config.get(table, ())) for table in tables}
        for table, networks in self._wanted.items():
            if not networks:
                raise UsageError(f"table_network_config gives table {table!r} no network.")

    def split(self, item: Any) -> list[tuple[str, Any]]:
        """The item's parts with their tables. A part's agents take the team's first names."""
        # Mava names the slots of these tables in this order, so the environment's will not do.
        agents = sorted(item.actions, key=_natural)
        network = {agent: self._network(item, agent) for agent in agents}
        parts = []
        for table, wanted in self._wanted.items():
            users = {name: [a for a in agents if network[a] == name] for name in wanted}
            while all(len(users[name]) >= wanted.count(name) for name in wanted):
                slots = dict(zip(agents, [users[name].pop() for name in wanted], strict=False))
                parts.append((table, _narrow(item, slots)))
        if not parts:
            raise UsageError(f"No table in table_network_config takes the networks {network}.")
        return parts

    def _network(self, item: Any, agent: str) -> str:
        try:
            return self._names[int(np.ravel(item.extras[_NETWORK_IDS][agent])[0])]
        except (LookupError, TypeError):
            raise UsageError(
                f"With table_network_config, extras[{_NETWORK_IDS!r}][{agent!r}] must be an "
                "index into net_ids_to_keys."
            ) from None


def _natural(key: str) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", key)]


def _narrow(item: Any, slots: Mapping[str, str]) -> Any:
    def pick(entry: Any) -> Any:
        if isinstance(entry, Mapping) and all(agent in entry for agent in slots.values()):
            return {slot: entry[agent] for slot, agent in slots.items()}
        return entry

    return type(item)(
        *(
            {name: pick(entry) for name, entry in value.items()}
            if field.endswith("extras")
            else pick(value)
            for field, value in item._asdict().items()
        )
    )
