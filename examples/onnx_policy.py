"""Runs a policy from `drqv2 export` with ONNX Runtime and NumPy alone."""

import numpy as np
import onnxruntime

TYPES = {"tensor(float)": "float32", "tensor(uint8)": "uint8", "tensor(int32)": "int32"}


class OnnxPolicy:
    def __init__(self, path, seed=0):
        self.session = onnxruntime.InferenceSession(path)
        self.action_repeat = int(self.session.get_modelmeta().custom_metadata_map["action_repeat"])
        self.random = np.random.default_rng(seed)
        self.reset()

    def reset(self):
        """Call it before each episode."""
        inputs = (x for x in self.session.get_inputs() if x.name.startswith("memory_"))
        self.memory = {x.name: np.zeros(x.shape, TYPES[x.type]) for x in inputs}

    def __call__(self, observation):
        """Takes a dict, {"pixels": image} or {"state": vector}, and returns the task's action."""
        types = {x.name: TYPES[x.type] for x in self.session.get_inputs()}
        seen = {
            name: np.asarray(x).astype(types[name], casting="same_kind")
            for name, x in observation.items()
        }
        noise = (x for x in self.session.get_inputs() if x.name == "noise" and x.name not in seen)
        seen |= {x.name: self.random.standard_normal(x.shape, np.float32) for x in noise}
        outputs = ["action", *(f"next_{name}" for name in self.memory)]
        action, *memory = self.session.run(outputs, seen | self.memory)
        self.memory = dict(zip(self.memory, memory, strict=True))
        return action
