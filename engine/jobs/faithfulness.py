from __future__ import annotations

import numpy as np

from ..deleting import Deleter, mean_curve
from ..job import Job
from ..methods.deletion import Curve
from ..reports import Report
from ..study import NothingToExplain, Study

RANDOM_ORDERS = 3
LEAST_GAP = 0.01  # of the curve's start: a smaller lead over chance means nothing in practice


def run(job: Job) -> None:
    study = Study(job, job.feedback.part(0, 0.05))
    relevance, deleter = (
        study.overlay(job.options["relevance"]),
        Deleter(study, job.options["labels"]),
    )
    columns = [
        "fraction",
        deleter.measure,
        f"{deleter.measure}_random",
        f"{deleter.measure}_least_first",
    ]
    try:
        order = deleter.order_by(relevance.read)
        orders = [order, order[::-1], *map(deleter.random_order, range(RANDOM_ORDERS))]
        best, worst, *random = deleter.curves(orders, job.feedback.part(0.05, 1))
    except NothingToExplain as reason:
        job.conclude(str(reason))
        job.record["auc"] = None
        job.write_table("curve", [], columns)
        job.write_text("report", Report(f"Faithfulness on {study.name}", str(reason)).html())
        return
    chance = mean_curve(random)
    job.record |= {"auc": best.auc, "auc_random": chance.auc, "auc_least_first": worst.auc}
    job.conclude(_verdict(job, best, random))
    rows = zip(best.fractions, best.values, chance.values, worst.values, strict=True)
    job.write_table("curve", [dict(zip(columns, row, strict=True)) for row in rows])
    report = Report(f"Faithfulness on {study.name}", job.record["message"])
    against = f" against {'the labels' if job.options['labels'] else 'the original prediction'}"
    report.section(
        "Deletion curve",
        f"Squares are deleted one after another, and the model's {deleter.measure}"
        f"{against if deleter.measure == 'dice' else ''} is measured each time. A faithful map "
        "makes it fall early. "
        f"The grey band spans {RANDOM_ORDERS} random orders.",
    )
    with report.figure("Deletion curves", height=4) as (axes,):
        spread = np.array([curve.values for curve in random])
        axes.fill_between(best.fractions, spread.min(0), spread.max(0), color="#dddddd")
        named = (
            ("most relevant first", best, "#e66101"),
            ("random order", chance, "#777777"),
            ("least relevant first", worst, "#5e3c99"),
        )
        for name, curve, colour in named:
            axes.plot(*curve, color=colour, label=f"{name} (AUC {curve.auc:.3f})")
        axes.set(xlabel="share of squares deleted", ylabel=deleter.measure, xlim=(0, 1))
        axes.legend()
    job.write_text("report", report.html())


def _verdict(job: Job, best: Curve, random: list[Curve]) -> str:
    areas = [curve.auc for curve in random]
    # Three standard deviations, because they are estimated from few orders.
    lead, noise = (
        np.mean(areas) - best.auc,
        max(3 * np.std(areas, ddof=1), LEAST_GAP * abs(best.values[0])),
    )
    job.record["beats_chance"] = bool(lead > noise)
    verdict = (
        "beats chance"
        if lead > noise
        else "is worse than chance"
        if lead < -noise
        else "is not clearly better than chance"
    )
    return (
        f"This map {verdict}: deleting in its order gives an AUC of {best.auc:.3f}, against "
        f"{np.mean(areas):.3f} in random order (lower is better)."
    )
