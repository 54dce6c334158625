"""The rule that draws the steps whose actions a person chose."""

from drqv2.sampling.selectors import Selector


class Corrections(Selector):
    """Draws evenly from a run's corrected steps, or from all the steps of a dataset.

    A sample's weight is the number of such steps. While a run has none, its other steps stand in,
    with a weight of 0.
    """
