"""Several parts of one step, when their series are each other's peers."""

import numpy as np

from tests.support.engine import Output
from tests.support.streams import gusty_history
from tsmend.engine.buffers import ROOM
from tsmend.engine.engine import Engine
from tsmend.model import Model
from tsmend.options import RepairOptions
from tsmend.readings import Mark


def test_parts_taken_in_turns_give_what_one_stream_does(peered_model):
    """The output fills up on the way, and the last part has a run whose end is kept for a second scan."""
    model, readings = Model.load(peered_model), gusty_history(12, 1500)
    slots, sensors = np.divmod(np.arange(len(readings)), 12)
    readings.marks[(slots > 50) & ((slots // 4 + sensors) % 5 == 0)] = Mark.FLAGGED
    readings.marks[(sensors == 11) & (slots > 700) & (slots < 900), 0] = Mark.FLAGGED
    outputs = []
    for homes in (sensors * 0, sensors // 3):
        engine = Engine(model, RepairOptions(device="cpu"), twice=True)
        parts = [(engine.new_state(), readings.take(np.flatnonzero(homes == home))) for home in np.unique(homes)]
        outputs.append(output := Output())
        for result in engine.step(parts):
            output.add(result)
        assert [bool(state.ends) for state, _ in parts] == [False] * (len(parts) - 1) + [True]
    for name in ("repairs", "revisions"):
        whole, apart = ({key: point.value for key, point in sorted(getattr(one, name).items())} for one in outputs)
        assert len(whole) > ROOM
        assert whole.keys() == apart.keys()
        assert np.mean(np.equal(list(whole.values()), list(apart.values()))) > 0.999
