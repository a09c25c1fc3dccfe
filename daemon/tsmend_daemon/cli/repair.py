"""`tsmend repair`"""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from tsmend.options import Detect, PeerScope
from tsmend_daemon.cli.compiling import notice_of_compiling
from tsmend_daemon.cli.groups import NO_MAPPING, NO_RULES, MappingFlags, RuleFlags
lazy from tsmend.api.job import Job, Outputs, run
lazy from tsmend.api.methods import way_of

_REVIEW = Parameter(group=Group("Review and drift", sort_key=0))
_IMR = Parameter(group=Group("IMR", sort_key=3))


def repair(
    file: list[Path],
    /,
    *,
    out: Path,
    model: Path | None = None,
    method: Literal["hold", "linear", "imr"] | None = None,
    events: Annotated[Path | None, _REVIEW] = None,
    report: Annotated[Path | None, _REVIEW] = None,
    reviewed: Annotated[Path | None, _REVIEW] = None,
    references: Annotated[Path | None, _REVIEW] = None,
    live: Annotated[bool, Parameter(negative=())] = False,
    detect: Detect | None = None,
    max_gap: int | None = None,
    max_outage: str | None = None,
    peers: PeerScope | None = None,
    device: str | None = None,
    mapping: MappingFlags = NO_MAPPING,
    declared: RuleFlags = NO_RULES,
    imr_order: Annotated[int | None, _IMR] = None,
    imr_threshold: Annotated[float | None, _IMR] = None,
    imr_clip: Annotated[bool | None, _IMR] = None,
) -> None:
    """Repair a file.

    A model remembers the mapping and rules that it was trained with. Rules given here win over those.

    Parameters
    ----------
    file
        CSV, TSV, Parquet, JSON Lines, Excel or npz files, or a folder of them.
    out
        The file to write. Its name ends in .csv, .tsv, .parquet, .jsonl or .xlsx.
    model
        The file that train wrote. By default the base model, which needs no training.
    method
        In place of a model, a classical repair.
    events
        Write a table with a row for each run of faulty, suspect or missing points.
    report
        Write one HTML page with a summary of each sensor, and plots of each series and of the largest events.
    reviewed
        A table of events, with accept or reject in its verdict column, and any rows that you added.
    references
        Hand-held or calibration readings, in any table that tsmend reads. Drift between them is taken out.
    live
        Repair from the past alone, as the output topic does. By default values are final.
    detect
        What happens to a faulty value that nobody flagged. By default it is marked.
    max_gap
        The longest gap that is filled, in slots. 96 by default; 0 turns filling off.
    max_outage
        How long a run of faults is repaired for. By default 7d, and longer while the series' peers give a good repair.
    peers
        Which related series a repair reads: all (the default), or with off only those of its own sensor.
    device
        auto (the default), cpu, cuda or cuda:N.
    imr_order
        The order of IMR's model of the error. 1 by default.
    imr_threshold
        The smallest change that IMR makes, in the channel's units. By default 0.05 standard deviations.
    imr_clip
        Keep each of IMR's repairs near its neighbours, as is the default.
    """
    settings = {"detect": detect, "max_gap": max_gap, "max_outage": max_outage, "peers": peers, "device": device}
    imr = {"imr_order": imr_order, "imr_threshold": imr_threshold, "imr_clip": imr_clip}
    chosen = {name: value for name, value in (settings | imr).items() if value is not None}
    job = Job(file, way_of(model, method, live, declared.read(), chosen), mapping.overrides(), reviewed, references)
    outputs = Outputs(out, events, report)
    outputs.check(job, [model] if model else [])
    with notice_of_compiling(), run(job, outputs.need_a_trace) as outcome:
        outcome.write(outputs)
        account = outcome.account()
    print(*account, *(f"wrote {path}" for path in outputs.paths), sep="\n")
