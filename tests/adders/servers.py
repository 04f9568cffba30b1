"""Real Reverb servers, for tests under `private_network`."""

import tree

from mava_ext.adders.reverb import server as reverb_server
from mava_ext.adders.reverb import start_server
from tests.netns import is_private


def serve(tables):
    assert is_private(), "Reverb listens on every interface: use @private_network"
    return start_server(tables, allow_open_ports=True)


def queues(signatures):
    """Tables that give each item back once, in order, from a dict of `tf.TensorSpec` nests."""
    make = reverb_server.reverb().Table.queue
    return [make(name, 10_000, signature=own) for name, own in signatures.items()]


def drain(client, table, signature):
    """Takes every item out of a queue, and gives them with their priorities."""
    size = client.server_info(5)[table].current_size
    samples = list(client.sample(table, size, emit_timesteps=False)) if size else []
    items = [tree.unflatten_as(signature, sample.data) for sample in samples]
    return items, [sample.info.priority for sample in samples]
