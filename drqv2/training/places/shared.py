"""One run on the devices of several hosts. Host 0 has the run, and the others only compute."""

import hashlib
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import numpy as np
from jax.sharding import Mesh

from drqv2.errors import Preempted, UserError, WorkerError
from drqv2.system.hosts import Hosts
from drqv2.training.places.single import Program
from drqv2.training.places.spread import Spread


class Finished(Exception):
    """Host 0 has finished the run. The message is its folder."""


class Shared(Spread):
    """Before each program, host 0 sends the others its inputs, and whatever it has `put` since."""

    def __init__(self, hosts: Hosts, mesh: Mesh, deterministic: bool = False) -> None:
        super().__init__(mesh, deterministic)
        self._hosts, self._unsent = hosts, set[str]()
        self._programs: list[tuple[Callable[[Any, Any], Any], Any]] = []  # With blank inputs.

    def put(self, name: str, tree: Any) -> None:
        super().put(name, tree)
        self._unsent.add(name)

    def compile(self, program: Program, own: Any, shared: Any) -> Callable[[Any, Any], Any]:
        number, blank = len(self._programs), jax.tree.map(_zeros, (own, shared))
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), self._arrays)
        text = jax.jit(program).lower(shapes, own, shared).as_text()
        digest = hashlib.sha256(text.encode()).hexdigest()
        if any(each.get("program") != digest for each in self.tell({"program": digest})):
            raise UserError(
                "The hosts would compute different updates. Give them all the same kind of device, "
                "and the same versions of JAX, drqv2 and your own code."
            )
        self._programs.append((super().compile(program, own, shared), blank))

        def run(own: Any, shared: Any) -> Any:
            order = {"run": number, "arrays": sorted(self._unsent)}
            self.tell(order)
            return self._run(order, (own, shared))

        return run

    def tell(self, message: dict[str, Any]) -> list[dict[str, Any]]:
        """Returns each host's message. Raises if another host has come to its end."""
        messages = self._hosts.exchange(message)
        for host, each in enumerate(messages):
            if "ending" in each:
                self._hosts.in_touch = False
                if each["ending"] == "failed":
                    raise WorkerError(f"Host {host} failed. {each['text']}")
                raise (Preempted if each["ending"] == "stopped" else Finished)(each["text"])
        return messages

    def serve(self) -> NoReturn:
        """For the other hosts."""
        while True:
            order = self.tell({})[0]
            self._run(order, self._programs[order["run"]][1])

    def _run(self, order: dict[str, Any], inputs: Any) -> Any:
        arrays = {name: self.get(name) for name in order["arrays"]}
        arrays, inputs = self._hosts.from_the_first((arrays, inputs))
        for name, tree in arrays.items():
            self.put(name, tree)
        self._unsent.clear()
        with self._hosts.together():
            return self._programs[order["run"]][0](*inputs)

    def _placed(self, tree: Any, shardings: Any) -> Any:
        def placed(array: Any, sharding: Any) -> jax.Array:
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

        return jax.tree.map(placed, jax.tree.map(np.array, tree), shardings)


def _zeros(like: Any) -> Any:
    return np.zeros(like.shape, like.dtype)
