"""The inner products of 8-bit codes, written for LLVM.

After a change here, delete `__pycache__`: Numba would keep the kernels of `beams.py` as they were.
"""

import itertools
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

# The bytes of a code that are multiplied at once. Those after the last whole step are left out.
STEP = 64


def _inner_products(_: Any, left: Any, right: Any, ahead: Any) -> Any:
    """Give the inner products of two tuples of codes, while those `ahead` come into the cache.

    This is portable vector code, in the shape that LLVM knows as a multiply-and-add of pairs. The
    loops that Numba would make take twice as long.
    """
    count = len(left) * len(right)
    lanes, int32 = max(16, STEP // count), ir.IntType(32)  # so that all sums stay in registers
    narrow, wide = ir.VectorType(ir.IntType(8), lanes), ir.VectorType(int32, lanes)
    sums = ir.VectorType(int32, lanes // 2)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def declare(name: str, result: Any, *parameters: Any) -> Any:
            kind = ir.FunctionType(result, parameters)
            return cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")

        def arrays(kinds: Any, values: Any) -> list[Any]:
            typed = zip(kinds, cgutils.unpack_tuple(builder, values), strict=True)
            return [context.make_array(kind)(context, builder, value) for kind, value in typed]

        def part(code: Any) -> Any:
            return builder.gep(builder.bitcast(code.data, narrow.as_pointer()), [loop.index])

        def widened(codes: list[Any]) -> list[Any]:
            return [builder.sext(builder.load(part(code), align=1), wide) for code in codes]

        fetch = declare("prefetch.p0", ir.VoidType(), cgutils.voidptr_t, int32, int32, int32)
        add_up = declare(f"vector.reduce.add.v{sums.count}i32", int32, sums)
        first, second, later = map(arrays, signature.args, arguments)
        totals = [cgutils.alloca_once_value(builder, sums(None)) for _ in range(count)]
        size = first[0].nitems
        with cgutils.for_range(builder, builder.udiv(size, size.type(lanes))) as loop:
            for code in later:
                to_read_soon = int32(0), int32(3), int32(1)
                builder.call(fetch, [builder.bitcast(part(code), cgutils.voidptr_t), *to_read_soon])
            pairs = itertools.product(widened(first), widened(second))
            for total, terms in zip(totals, itertools.starmap(builder.mul, pairs), strict=True):
                picks = (sums(list(range(start, lanes, 2))) for start in (0, 1))
                added = builder.add(*(builder.shuffle_vector(terms, terms, at) for at in picks))
                builder.store(builder.add(builder.load(total), added), total)
        found = [builder.call(add_up, [builder.load(total)]) for total in totals]
        return context.make_tuple(builder, signature.return_type, found)

    return numba.types.UniTuple(numba.int32, count)(left, right, ahead), generate


inner_products: Any = intrinsic(_inner_products)
