"""One module for each algorithm, with a `run(job)` that ties methods to inputs and outputs."""
