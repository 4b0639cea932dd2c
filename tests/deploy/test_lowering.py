"""Every operation that can be exported gives JAX's result in onnxruntime."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxprs_in_params

from covey.core.errors import CoveyError
from covey.deploy.onnx.lowering import RULES, to_onnx
from covey.networks.layers import ACTIVATIONS

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((2, 3, 4, 5), np.float32)
WHOLE = np.array([[-7, 7, -8, 0, 3, 120], [2, -2, -3, 5, 0, 7]], np.int32)
EDGES = np.array([-np.inf, -2.5, -1.5, -0.5, -0.49999997, 0, 0.5, 1.5, 2.7, np.inf, np.nan], "f4")


def smooth(x, y):
    plain = (jnp.exp, jnp.expm1, jnp.exp2, jnp.sin, jnp.cos, jnp.arctan, jnp.sinh, jnp.arcsinh)
    positive = (jnp.log, jnp.log1p, jnp.log2, jnp.sqrt, lax.rsqrt)
    return (
        [function(x) for function in (*plain, jnp.square, lax.erf, lax.erfc)],
        [function(jnp.abs(x) + 0.1) for function in positive],
        (jnp.arctanh(x / 5), x**3, x**-2, x**0, jnp.abs(x) ** y, x / y, x % y, lax.rem(x, y)),
    )


def activations(x):
    others = (jax.nn.gelu, jax.nn.silu, jax.nn.softplus, jax.nn.softmax, jax.nn.log_softmax)
    others += (jax.nn.relu, jax.nn.selu, jax.nn.mish, jax.nn.hard_tanh, jax.nn.standardize)
    return [f(3 * x) for f in (*ACTIVATIONS.values(), *others)], jax.nn.gelu(x, approximate=False)


def edges(x):
    rounded = jnp.round(x), lax.round(x), jnp.floor(x), jnp.ceil(x), jnp.sign(x[:-1])
    return rounded, jnp.isfinite(x), jnp.isnan(x), jnp.isinf(x), jnp.nan_to_num(x), x.clip(-1, 1)


def ordering(x, y):
    compared = x < y, x <= y, x > y, x >= y, x == y, x != y
    extremes = jnp.maximum(x, y), jnp.minimum(x, y), x.max(), x.min(0), x.argmax(), x.argmin()
    moved = jnp.where(x > y, x, y), jnp.pad(x, 2), jnp.tile(x, 2), x[::-1], x[np.array([3, 0])]
    return compared, extremes, moved, x.astype("f4"), x.astype(bool), x.sum(), x.any(), x.all()


def integers(x, y):
    divided = lax.div(x, y), lax.rem(x, y), x // y, x % y, x // 3, x % 3
    bits = x & y, x | y, x ^ y, ~x
    others = x + y, x - y, x * y, -x, abs(x), jnp.sign(x), x @ y, x.prod(), jnp.cumsum(x), x**2
    return divided, bits, others, x.clip(1, 5), lax.clamp(y, x, y + 2), ordering(x, y)


def shapes(x, y):
    return (
        (x.reshape(6, 10), lax.reshape(x, (20, 3), (2, 0, 1)), x.transpose(1, 2, 0), x[1:, ::2, 3]),
        (jnp.stack([x, y], 2), jnp.unstack(x, axis=1), jnp.split(x, [1, 1, 3], 2), x[:0] + 1),
        (jnp.concatenate([x, y[:0], y]), jnp.broadcast_to(x[:, :1], (2, 3, 6, 5)), jnp.flip(x)),
        lax.pad(x, y[0, 0, 0], [(1, 2, 0), (-1, 0, 2), (0, -2, 1)]),
        (jnp.copy(x), lax.stop_gradient(x), lax.optimization_barrier((x, y)), jnp.tril(x[0])),
        (x.sum((0, 2)), x.sum(()), x.prod(1), x.var(-1), lax.cumsum(x, 1, reverse=True)),
    )


def products(x, y):
    return (
        (x @ y[0].T, x[0, 0] @ y[0, 0], jnp.outer(x[0, 0], y[0, 0]), x[..., :0] @ y[0, :0]),
        (jnp.einsum("bij,bkj->bki", x, y), jnp.einsum("ibj,kbj->ki", x, y)),
        lax.dot_general(x, y, (((2, 0), (2, 0)), ((1,), (1,)))),
    )


def lookups(x, at):
    return (
        (x[at % 3], x[:, at], x[at % 3, :, at % 5], x[at[1]], x[1, at[0]], jnp.take(x, at, axis=2)),
        jnp.take_along_axis(x[0], at[:4, None] % 5, 1),
        jax.vmap(lambda row, start: lax.dynamic_slice_in_dim(row, start, 2))(x, at[:3]),
        (lax.dynamic_slice(x, at[3:], (2, 2, 3)), jnp.asarray(Y)[at], jax.nn.one_hot(at, 4)),
    )


def windows(x, y):
    def pooled(x, start, combine):
        return lax.reduce_window(x, start, combine, (1, 2, 3), (1, 2, 1), "SAME", None, (1, 2, 1))

    layout, whole = ("NHWC", "HWIO", "NHWC"), (9 * x).astype("i4")
    return (
        (pooled(x, -np.inf, lax.max), pooled(x, np.inf, lax.min), pooled(x, 0.0, lax.add)),
        pooled(whole, np.iinfo("i4").min, lax.max),
        lax.conv_general_dilated(
            x[None], y.reshape(3, 2, 5, 2), (2, 1), "SAME", None, None, layout
        ),
        lax.conv_general_dilated(x, y[:2, :2, :2], (1,), [(2, -1)], (2,), (3,), None, 2),
    )


def control(x, which):
    def step(total, row):
        return total * x[0, 0] + row, (total.sum(), row > 0)

    return (
        [lax.scan(step, x[1], x, reverse=reverse) for reverse in (False, True)],
        lax.fori_loop(0, 3, lambda count, total: jnp.sin(total) + count, x),
        [lax.switch(each, (jnp.sin, jnp.cos, jnp.abs), x) for each in which],
        (lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x), jax.checkpoint(jnp.tanh)(x)),
        lax.select_n(which % 3, which, -which, 2 * which),
    )


def equinox_layers():
    nn, key = eqx.nn, jax.random.key(0)
    attend, mlp = nn.MultiheadAttention(2, 5, qk_size=3, key=key), nn.MLP(5, 2, 8, 2, key=key)
    cells = nn.GRUCell(5, 5, key=key), nn.LSTMCell(5, 5, key=key)
    table, dropout = nn.Embedding(9, 3, key=key), nn.Dropout(inference=True)
    on_rows = mlp, nn.LayerNorm(5), nn.RMSNorm(5), dropout
    on_images = nn.Conv2d(3, 2, 3, padding=1, key=key), nn.ConvTranspose2d(3, 2, 2, 2, key=key)
    on_images += nn.MaxPool2d(2, 2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2), nn.GroupNorm(1, 3)

    def layers(x, present, word):
        rows, heads = x[0], x.swapaxes(0, 1)
        return (
            attend(rows, rows, rows, jnp.broadcast_to(present, (4, 4))),
            jax.nn.dot_product_attention(heads, heads, heads, mask=present[None], is_causal=True),
            (cells[0](*rows[:2]), cells[1](rows[0], tuple(rows[1:3])), table(word)),
            ([jax.vmap(layer)(rows) for layer in on_rows], [layer(x) for layer in on_images]),
            [jax.image.resize(x, (3, 3, 2), method) for method in ("linear", "nearest")],
        )

    return layers


CASES = {
    "smooth": (smooth, X, Y),
    "activations": (activations, X),
    "edges": (edges, EDGES),
    "floats": (ordering, *WHOLE.astype("f4").clip(0, 5)),
    "half floats": (lambda x, y: (x * y, x @ y, ordering(x, y)), *WHOLE.astype("f2")),
    **{kind: (integers, *WHOLE.astype(kind)) for kind in ("int32", "int8", "uint8")},
    "booleans": (lambda x, y: (x & y, x | y, x ^ y, ~x, ordering(x, y)), *(WHOLE > 0)),
    "shapes": (shapes, X, Y),
    "products": (products, X, Y),
    "lookups": (lookups, X, np.array([2, -1, 0, 9, 1, -8], np.int32)),
    "windows": (windows, X, Y),
    "control": (control, X, np.array([2, 0, 1, 7], np.int32)),
    "equinox": (equinox_layers(), X, np.array([True, False, True, True]), np.array(7, np.int32)),
}


def lowered(function, *arguments):
    def named(inputs):
        return {f"y{at}": y for at, y in enumerate(jax.tree.leaves(function(*inputs.values())))}

    inputs = {f"x{at}": x for at, x in enumerate(arguments)}
    return to_onnx(named, inputs), inputs


@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_gives_what_jax_gives(case):
    function, *arguments = CASES[case]
    model, inputs = lowered(function, *arguments)
    session = pytest.importorskip("onnxruntime").InferenceSession(model.SerializeToString())
    expected = jax.tree.leaves_with_path(jax.jit(function)(*arguments))
    for ours, (path, truth) in zip(session.run(None, inputs), expected, strict=True):
        np.testing.assert_allclose(
            ours, np.asarray(truth), 1e-5, 2e-6, err_msg=jax.tree_util.keystr(path), strict=True
        )


def test_the_cases_cover_every_rule():
    def primitives(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            for inner in jaxprs_in_params(equation.params):
                yield from primitives(inner)

    jaxprs = (jax.make_jaxpr(function)(*arguments) for function, *arguments in CASES.values())
    assert not RULES.keys() - {name for jaxpr in jaxprs for name in primitives(jaxpr)}


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("sort", jnp.sort),
        ("while", lambda x: lax.while_loop(lambda x: x.sum() < 9, jnp.exp, x)),
        ("pure_callback", lambda x: jax.pure_callback(np.sin, x, x)),
        ("reduce_or on integers", lambda x: lax.reduce_or(x.astype("i4"), (0,))),
    ],
)
def test_an_operation_that_cannot_be_exported_is_named(name, function):
    with pytest.raises(CoveyError, match=f"operation {name}, which cannot be exported"):
        lowered(function, X)


def test_a_model_holds_only_what_its_outputs_need_and_holds_it_once():
    def function(x):
        jnp.sort(x)
        return x + jnp.sort(Y)[1], x * jnp.sort(Y)[1]

    [constant] = lowered(function, X[0])[0].graph.initializer
    assert constant.raw_data == np.sort(Y)[1].tobytes()
