"""Which shape of tile to compile: a standard one that serves many sizes, or one fitted to a job."""

import dataclasses
from typing import NamedTuple

from pacjax._base.backend import call_work, ceil_div, cores, even_size, on_cpu
from pacjax._simulate.load import KERNEL_OPERATIONS, Load
from pacjax._simulate.stragglers import SHRINK, Packing

BLOCK = 16
"""The steps whose noise is drawn at once."""


class Budget(NamedTuple):
    """What a tile should be like on one kind of hardware."""

    lanes: int
    """The wanted number of (policy, scenario) pairs in a tile."""
    least_lanes: int
    """Below this, the fixed cost of each array operation outweighs staying in cache."""
    scenarios: int
    """The fewest scenarios in a tile, if there are that many: the length of its inner loop."""
    cache: int
    """Bytes for a tile's policies, and as many for a block of its noise."""
    memory: int
    """Bytes that no one part of a tile may exceed."""


CPU = Budget(lanes=2**13, least_lanes=2**11, scenarios=2**8, cache=2**19, memory=2**25)
ACCELERATOR = Budget(lanes=2**21, least_lanes=2**20, scenarios=2**10, cache=2**25, memory=2**30)

_TOLERANCE = 1.25
"""How many times the work of a fitted tile a standard one may take, besides a few milliseconds."""
_LONG_OPERATION = 16
"""How many times a core's usual tile is large enough for XLA to split each operation among the cores."""
_NARROW = 16
_USUAL_CROWD = 2**8
_CROWD_WIDTH = 2**7
_CROWD_STRIP = 2**4
_WIDE = 2**11
_FEW_TABLES = 8
_TABLES_IN_A_TILE = 2**22
"""Bytes."""
_HEAVY_STEP = 8
_LONG_ENOUGH_TO_PACK = 64
_WORTH_PACKING = 2**30
_LONG_JOB = 2**24
_TINY_STEP = 40
"""Operations. In a step of so few, the trips through memory outweigh the arithmetic, and copies compile quickly."""
_FEW_DRAWS = 8
_KERNEL_LANES = 2
"""A kernel's tile, in budgets of lanes. It and the draws are few, since XLA splits a kernel on 256 kB."""


@dataclasses.dataclass(frozen=True)
class Shape:
    """A tile of `policies` by `scenarios`, and the tricks that suit it. It is all of a job's size that is compiled."""

    policies: int
    scenarios: int
    strip: int
    """How many of the policies step together. It divides their number, and strips that only pad are skipped."""
    block: int = BLOCK
    crowd: int = 0
    """If not 0, the tile steps the model's form for so many policies on one scenario."""
    packing: Packing = Packing.NEVER
    unrolls: bool = False
    """Whether several steps are written out in one turn of the loop, which takes longer to compile."""


def budget() -> Budget:
    return CPU if on_cpu() else ACCELERATOR


def reusable(load: Load) -> Shape:
    """The first standard shape that wastes little on this job, or else one that is fitted to it."""
    own = fitted(load)
    if load.lane.has_effects:  # The lanes that pad a tile would have them too.
        return own
    slack = call_work() // 4
    allowed = _TOLERANCE * work(load, own) + slack
    candidates = _standard(load)
    if load.work > slack and (for_tables := _standard_for_tables(load)):
        # The usual shapes do as little work on paper, but share no draws.
        candidates = [for_tables] if own.crowd else [for_tables, *candidates]
    for shape in candidates:
        if _fits_in_memory(load, shape) and work(load, shape) <= allowed:
            return _packed(load, shape)
    return own


def fitted(load: Load) -> Shape:
    """The fastest shape for a job, with next to no padding."""
    limits = budget()
    lanes = max(1, min(limits.lanes, limits.memory // _lane_bytes(load)))
    block = min(_block(load), load.steps)
    if _is_crowd(load):
        policies = even_size(load.policies, 2 * _crowd(load))
        return _crowd_shape(load, policies, _even_width(load, _CROWD_WIDTH), block)
    if _is_kernel(load):
        return _packed(load, _fitted_kernel(load, block))
    members = _members(load, lanes, limits)
    width = _even_width(load, _width(load, lanes, limits, members))
    return _packed(load, Shape(members, width, members, block, unrolls=not on_cpu()))


def for_one_stream(load: Load) -> Shape:
    """The shape inside a caller's `jit`. There only XLA can use several cores, and it splits only long operations.

    A kernel gains more from staying in one core's cache.
    """
    shape = fitted(load)
    if not on_cpu() or cores() == 1 or _is_kernel(load):
        return shape
    limits = budget()
    limits = limits._replace(lanes=_LONG_OPERATION * limits.lanes, cache=_LONG_OPERATION * limits.cache)
    lanes = max(1, min(limits.lanes, limits.memory // _lane_bytes(load)))
    members = _members(load, lanes, limits)
    width = _even_width(load, _width(load, lanes, limits, members))
    crowd = min(shape.crowd, members) if members >= (load.lane.least_crowd or 0) else 0
    return _packed(load, dataclasses.replace(shape, policies=members, scenarios=width, strip=members, crowd=crowd))


def in_whole_blocks(load: Load, shape: Shape) -> Shape:
    """For a loop that cannot stop inside a block. A step that may print or raise must not run past the horizon."""
    if not load.lane.calls_python:
        return shape
    divisors = [block for block in range(1, shape.block + 1) if load.steps % block == 0]
    return dataclasses.replace(shape, block=max(divisors))


def _standard(load: Load) -> list[Shape]:
    """Shapes that depend on no size of the job, from the most useful."""
    limits = budget()
    in_cache = max(1, limits.cache // load.lane.policy_bytes)
    if not on_cpu():
        tiles = [(min(members, in_cache), limits.least_lanes // members) for members in (2**8, 2**3, 1, 2**12)]
        return [Shape(members, width, members, unrolls=True) for members, width in tiles]
    if _is_kernel(load):
        return _standard_kernels(load)

    # A heavy step gains little from sharing noise, and more from leaving tiles for every core.
    smaller = 4 if load.lane.step_work >= _HEAVY_STEP else 1
    together = limits.least_lanes // smaller
    shapes = []
    for width in limits.scenarios, together, ceil_div(limits.scenarios, 4), min(_NARROW, limits.scenarios):
        strip = max(1, min(together // width, in_cache))
        # Strips share a block's noise. Where there is none to share, or steps are recorded, a tile is one strip.
        has_strips = load.common and not load.lane.record_bytes
        strips = max(1, min(limits.lanes // smaller // width, in_cache) // strip) if has_strips else 1
        shapes.append(Shape(strips * strip, width, strip, _block(load)))
    return shapes


def work(load: Load, shape: Shape) -> float:
    """What a job costs in tiles of this shape, padding included."""
    tiles_across = ceil_div(load.n, shape.scenarios)
    groups = ceil_div(load.policies, shape.policies)
    strips = ceil_div(load.policies, shape.strip)
    stepping = strips * load.steps * _strip_work(load, shape)
    starting = groups * shape.policies * shape.scenarios * load.lane.lane_bytes / 32
    noisy_lanes = shape.scenarios * (groups if load.common else groups * shape.policies)
    drawing = noisy_lanes * shape.block * ceil_div(load.steps, shape.block) * load.lane.draws / 2
    binding = groups * shape.policies * load.lane.bind_work
    return load.repetitions * (tiles_across * (starting + stepping + drawing) + binding)


def _strip_work(load: Load, shape: Shape) -> float:
    """Of one step. Each of its operations has a fixed cost, worth that of some lanes."""
    lanes = shape.strip * shape.scenarios
    operations = load.lane.operations
    if operations is None:
        return (lanes + budget().least_lanes // 16) * load.lane.step_work
    waits_for_memory = operations <= _TINY_STEP and not shape.unrolls
    return (lanes + 16) * (operations + 12 * waits_for_memory) / KERNEL_OPERATIONS


def _block(load: Load) -> int:
    """A light step gains from a longer block. No size may decide this, since it changes how returns are rounded."""
    lane = load.lane
    is_light = lane.operations is not None and lane.operations <= KERNEL_OPERATIONS
    return 2 * BLOCK if is_light and not lane.can_end and lane.draws <= _FEW_DRAWS // 2 else BLOCK


def _noise_bytes(load: Load) -> int:
    """For one scenario and one block of steps."""
    return 4 * _block(load) * load.lane.draws


def _lane_bytes(load: Load) -> int:
    own_noise = 0 if load.common else _noise_bytes(load)
    return load.lane.lane_bytes + own_noise + load.steps * load.lane.record_bytes


def _fits_in_memory(load: Load, shape: Shape) -> bool:
    lanes = shape.policies * shape.scenarios * _lane_bytes(load)
    return max(lanes, shape.scenarios * _noise_bytes(load)) <= budget().memory


def _standard_for_tables(load: Load) -> Shape | None:
    """For a long job of many policies that are tables, if one suits it better than the usual shapes."""
    if not _shares_lookups(load):
        return None
    if _is_crowd(load):
        return _crowd_shape(load, policies=2 * _crowd(load), scenarios=_CROWD_WIDTH, block=BLOCK)

    # A tile with more policies than stay in cache draws its noise less often, and makes a call long enough.
    members = _TABLES_IN_A_TILE // load.lane.policy_bytes
    if members < _FEW_TABLES:
        # To cut out a strip is to copy its tables, which are too large for that.
        few = _FEW_TABLES // 2
        return Shape(few, CPU.scenarios, few) if few <= load.policies and members else None
    fills_wide_tiles = -load.n % _WIDE <= load.n // 8
    # A model that has a form for crowds is small and gains little, and a sweep of it would need a third shape.
    if fills_wide_tiles and load.policies >= _FEW_TABLES and load.lane.least_crowd is None:
        # One policy at a time keeps its table, and the rows that it uses, in cache.
        return Shape(min(members, 2**6), _WIDE, 1)
    if members >= _USUAL_CROWD and load.policies >= 4 * _USUAL_CROWD:
        return Shape(_USUAL_CROWD, _CROWD_WIDTH, _CROWD_STRIP)
    return None


def _shares_lookups(load: Load) -> bool:
    """Whether all is tables on shared noise. If lanes may be packed, that gains more, and they then share nothing."""
    lane = load.lane
    may_pack = lane.can_end and load.steps >= _LONG_ENOUGH_TO_PACK
    is_tables = lane.draws_from_tables and lane.looks_up
    return on_cpu() and is_tables and load.common and not (lane.record_bytes or may_pack)


def _crowd(load: Load) -> int:
    """How many policies the model's form is chosen for. A tile has room for twice as many, so few are left over."""
    usual = 2 * _USUAL_CROWD if load.policies >= 8 * _USUAL_CROWD else _USUAL_CROWD
    return max(usual, load.lane.least_crowd or 0)


def _is_crowd(load: Load) -> bool:
    """Whether enough policies meet each scenario to share its draws, and enough scenarios fill the vectors."""
    lane = load.lane
    if lane.least_crowd is None or not _shares_lookups(load):
        return False
    is_large = load.policies >= max(lane.least_crowd, _USUAL_CROWD // 2) and load.n >= _CROWD_WIDTH // 2
    return is_large and 2 * _crowd(load) * lane.policy_bytes <= budget().memory


def _crowd_shape(load: Load, policies: int, scenarios: int, block: int) -> Shape:
    strips = ceil_div(policies, _CROWD_STRIP)
    strip = ceil_div(policies, strips)
    return Shape(strips * strip, scenarios, strip, block, crowd=_crowd(load))


def _is_kernel(load: Load) -> bool:
    """Whether a few lanes at a time can go through a block, in a core's first cache, on noise that all share."""
    return load.lane.operations is not None and load.common and load.lane.draws <= _FEW_DRAWS


def _is_tiny(load: Load) -> bool:
    return load.lane.operations is not None and load.lane.operations <= _TINY_STEP


def _standard_kernels(load: Load) -> list[Shape]:
    """A strip is one policy where the scenarios allow, so that none is padding and each stops when it has ended."""
    limits = budget()
    width = limits.scenarios
    block = _block(load)
    shapes = [
        Shape(ceil_div(limits.lanes // 2, width), width, 1, block),
        Shape(ceil_div(_KERNEL_LANES * limits.lanes, width), width, 1, block, unrolls=_is_tiny(load)),
    ]
    for strip in 4, 16:
        shapes.append(Shape(16 * strip, ceil_div(width, strip), strip, block))
    return shapes


def _fitted_kernel(load: Load, block: int) -> Shape:
    limits = budget()
    width = _even_width(load, limits.scenarios)
    strip = even_size(load.policies, limits.scenarios // width)
    strips = even_size(ceil_div(load.policies, strip), _KERNEL_LANES * limits.lanes // (strip * width))
    is_long = load.policies * load.n * load.steps * load.repetitions >= _LONG_JOB
    return Shape(strips * strip, width, strip, block, unrolls=is_long and _is_tiny(load))


def _members(load: Load, lanes: int, limits: Budget) -> int:
    """The policies in a tile: as many as stay in cache, or more if the tile would else be too small."""
    in_cache = min(lanes // min(limits.scenarios, load.n), limits.cache // load.lane.policy_bytes)
    to_fill = min(min(lanes, limits.least_lanes) // load.n, limits.memory // load.lane.policy_bytes)
    return even_size(load.policies, max(in_cache, to_fill))


def _width(load: Load, lanes: int, limits: Budget, members: int) -> int:
    """The scenarios in a tile: as many as keep their noise in cache, or more if the tile would else be too small."""
    wanted = max(limits.cache // _noise_bytes(load), limits.least_lanes // members)
    return max(1, min(wanted, lanes // members, limits.memory // _noise_bytes(load)))


def _even_width(load: Load, most: int) -> int:
    """A width in whole vectors of eight. If the tiles are few, it is no more than they need."""
    width = most if load.n > 8 * most else even_size(load.n, most)
    return 8 * ceil_div(width, 8) if width >= 32 else width


def _packed(load: Load, shape: Shape) -> Shape:
    return dataclasses.replace(shape, packing=_packing(load, shape))


def _packing(load: Load, shape: Shape) -> Packing:
    """Packing compiles the loop a second time, so a job must be long enough to repay that."""
    lane = load.lane
    may_end_early = lane.can_end and not lane.record_bytes and load.steps >= _LONG_ENOUGH_TO_PACK
    enough_work = 2 * call_work() if lane.looks_up else _WORTH_PACKING
    packed_lanes = shape.policies * shape.scenarios // SHRINK
    if not may_end_early or load.work < enough_work or packed_lanes < 2 or load.policies < shape.policies // 2:
        return Packing.NEVER
    # Lookups lose more from having a table each than they gain from the tighter packing.
    if not lane.looks_up and shape.policies > 1 and packed_lanes * lane.policy_bytes <= 4 * budget().cache:
        return Packing.ACROSS
    return Packing.BY_POLICY if shape.scenarios >= 2 * SHRINK else Packing.NEVER
