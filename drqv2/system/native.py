"""Compiles C++ with the Clang that Warp carries. Warp caches it by source and by processor."""

from collections.abc import Sequence
from pathlib import Path

from drqv2.system.warp_runtime import seal_builds, start_warp

# Only with -march=native does the cache tell processors apart.
_FLAGS = "-march=native -mprefer-vector-width=512"


def build(
    header: Path, count: int, flags: str, libraries: Sequence[Path] = (), given: int = 0
) -> list[int]:
    """What the header's `drqv2_function(number, given)` returns, for the first `count` numbers.

    It may include what lies in its own folder, and in the folders of `libraries`.
    """
    start_warp()
    import warp

    folders = [header.parent, *libraries]
    sources = warp.ModuleBuildOptions(
        extra_cpu_include_dirs=folders,
        extra_cpu_preamble=f'#include "{header.name}"',
        extra_build_dependencies=[path for each in folders for path in sorted(each.rglob("*.h"))],
    )
    options = {"extra_build_options": sources, "cpu_compiler_flags": f"{_FLAGS} {flags}"}
    options |= {"optimization_level": 3, "mode": "release"}

    @warp.func_native("return reinterpret_cast<wp::uint64>(drqv2_function(number, given));")
    def address(number: int, given: warp.uint64) -> warp.uint64: ...

    @warp.kernel(name=header.stem, module="unique", module_options=options, enable_backward=False)
    def list_addresses(addresses: warp.array(dtype=warp.uint64), given: warp.uint64):
        addresses[warp.tid()] = address(warp.tid(), given)

    addresses = warp.zeros(count, warp.uint64, device="cpu")
    warp.launch(list_addresses, count, [addresses, given], device="cpu")
    seal_builds()
    found: list[int] = addresses.numpy().tolist()
    return found
