from __future__ import annotations

from ..job import Job
from ..layers import write_prediction
from ..study import Study


def run(job: Job) -> None:
    study = Study(job, job.feedback.part(0, 0.9))
    study.require(detector=False)
    counts = study.prediction.counts
    write_prediction(study)
    if not counts.any():
        job.conclude("The raster holds only nodata, and so do the outputs.")
    elif study.model.task != "regression":
        job.conclude(
            f"{counts[study.class_id] / counts.sum():.1%} of the pixels are {study.class_name}."
        )
