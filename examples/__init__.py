"""This file keeps the folder from being hidden by the `examples` that rlax and Distrax install."""
