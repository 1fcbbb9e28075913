"""All algorithms, in the order in which the command and the docs list them."""

from .explaining import CLAIM, COUNTERFACTUAL, DETECT, OCCLUSION, PREDICT
from .modelling import INSPECT, TRAIN
from .trusting import COMPARE, FAITHFULNESS, SCENES

ALGORITHMS = {
    algorithm.name: algorithm
    for algorithm in (
        PREDICT,
        DETECT,
        OCCLUSION,
        CLAIM,
        COUNTERFACTUAL,
        FAITHFULNESS,
        COMPARE,
        SCENES,
        TRAIN,
        INSPECT,
    )
}
