"""Stream time: the median of a partition's last readings' times, so that one wild timestamp moves nothing."""

from tsmend.windows.kernels import Record, kernel
from tsmend.windows.layout import RING, record

_VOTES = 15

STREAM = record(
    time="i8",
    run="i8",  # an odometer: all that stream time has moved forward, counting a jump as RING slots at most
    count="i8",
    votes=("i8", _VOTES),
    swept="i8",  # the period in which quiet sensors were last filled,
    sweep="i8",  # and how far that has come
)


@kernel
def tick(stream: Record, time: int, period: int) -> None:
    if stream.count == 0:
        stream.time = time
        for i in range(_VOTES):
            stream.votes[i] = time
    stream.votes[stream.count % _VOTES] = time
    stream.count += 1
    if time == stream.time or _is_median(stream, stream.time):
        return
    for i in range(_VOTES):
        vote = stream.votes[(stream.count + _VOTES // 2 + i) % _VOTES]  # in an ordered stream, the first is right
        if _is_median(stream, vote):
            stream.run += min(max(vote - stream.time, 0), RING * period)
            stream.time = vote
            return


@kernel
def _is_median(stream: Record, time: int) -> bool:
    above = below = 0
    for i in range(_VOTES):
        above += stream.votes[i] > time
        below += stream.votes[i] < time
    return max(above, below) <= _VOTES // 2
