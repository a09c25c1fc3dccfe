"""How many of the model's peers a repair could read, given where the sample shows each sensor to be."""

from collections.abc import Iterator, Sequence

import numpy as np

from tsmend.model import Model
from tsmend.options import PeerScope
from tsmend.printable import percent
from tsmend.windows.run_memory import MAX_PEERS
from tsmend_daemon.checking.finding import Finding

_UNSEEN = -1
_BY_SITE = "keying messages by site keeps a site's peers on one partition"


def judge_peers(model: Model, sensors: Sequence[set[str]], scope: PeerScope) -> Iterator[Finding]:
    """`sensors` holds those of each partition. A peer counts once for each sampled series that has it."""
    if not model.peer_period:
        yield Finding("peers", "the model has none on other sensors")
        return
    table, found = model.peers, {sensor: number for number, own in enumerate(sensors) for sensor in own}
    homes = np.array([found.get(sensor, _UNSEEN) for sensor in model.settings.sensors])
    series, place = np.nonzero((np.arange(MAX_PEERS) < table["count"][:, None]) & (homes[table["sensor"], None] >= 0))
    if not (total := len(series)):
        yield Finding("peers", "no series in the sample has any")
        return
    ours, theirs = table["sensor"][series], table["sensor"][table["peers"][series, place]]
    places = {"off": ours == theirs, "partition": homes[ours] == homes[theirs], "all": homes[theirs] != _UNSEEN}
    reach = {name: int(np.count_nonzero(within)) for name, within in places.items()}
    share = percent(reach[scope] / total)
    yield Finding("peers", f"{reach[scope]:,} of {total:,} ({share}) are within reach with --peers {scope}")
    if unseen := total - reach["all"]:
        yield Finding("peers", f"{unseen:,} are on sensors that sent nothing in the sample")
    if (apart := reach["all"] - reach["partition"]) and scope != "off":
        unread = "are read only while one daemon holds both" if scope == "all" else "are not read"
        yield Finding("peers", f"{apart:,} lie on another partition than their series, and {unread}: {_BY_SITE}")
