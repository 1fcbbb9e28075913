from __future__ import annotations

from ..job import Job
from ..layers import write_detections
from ..study import Study


def run(job: Job) -> None:
    study = Study(job, job.feedback)
    study.require(detector=True)
    write_detections(study)
    count, threshold = len(study.detections), job.options["confidence"]
    found = f"{count} detection{'s' * (count > 1)}" if count else "Nothing was detected"
    job.conclude(f"{found} with a confidence of at least {threshold:g}.")
