"""The weights of one recall, which the Recall and Age views both show."""

from dataclasses import replace

from memtui.experiments.settings import DEFAULTS, Settings
from memtui.explorer.jobs import Weigh
from memtui.explorer.snapshot import UPDATING, Pane, Snapshot, chart_pane, waiting_pane


def weights_job(settings: Settings) -> Weigh:
    plain = settings.but(trials=1, top1=False, value_dim=1, value_format=DEFAULTS["value_format"])
    return Weigh(plain.without_unused())


def weights_pane(now: Snapshot, settings: Settings) -> Pane:
    chart, is_current = now.picture_of(job := weights_job(settings), "weights")
    if chart is None:
        return waiting_pane(now, "Weight of each memory, relative to the target", job, share=7)
    pane = chart_pane(now, chart, share=7)
    return pane if is_current else replace(pane, caption=[UPDATING], key=(), chart=None)
