"""The replay node: a Reverb server with one packed table."""

import contextlib

from mava_ext.adders.reverb import RowPacker, packed_table, start_server


class ReplayNode:
    def __init__(
        self,
        packer: RowPacker,
        max_rows: int,
        min_rows: int,
        priority_exponent: float,
        allow_open_ports: bool,
    ) -> None:
        # The learner paces actors and updates, so the table needs no rate limiter to deadlock on.
        table = packed_table(
            packer, max_rows=max_rows, min_rows=min_rows, priority_exponent=priority_exponent
        )
        self._closing = contextlib.ExitStack()
        server = start_server([table], allow_open_ports=allow_open_ports)
        self._client = self._closing.enter_context(server)

    def address(self) -> str:
        return self._client.server_address

    def close(self) -> None:
        self._closing.close()
