"""Cases of the operators of ai.onnx.ml."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from small_models import ML, RANDOM, Case, f32, i32, i64, integers, node, normal, pick

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
COMPARISONS = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]


def floats(count: int) -> list[float]:
    return normal(count).tolist()


def feature_operators() -> Iterator[Case]:
    x, whole = normal(4, 3), integers(-2, 3, 4, 3)
    for data in (x, x[0], whole, x.astype("f8")):
        yield from node("Scaler", ML, data, offset=floats(3), scale=floats(3))
        yield from node("Scaler", ML, data, offset=[0.5], scale=[2.0])
        yield from node("ArrayFeatureExtractor", ML, data, i64([[2, 0], [0, 1]]))
    for norm in ("MAX", "L1", "L2"):
        yield from node("Normalizer", ML, f32([[-4, 2], [0, 0], [-1, -2]]), norm=norm)
        yield from node("Normalizer", ML, i32([1, -2, 3]), norm=norm)
    yield from node("Binarizer", ML, x, threshold=0.25)
    holes = np.where(whole == 0, np.nan, x)
    yield from node("Imputer", ML, holes, imputed_value_floats=floats(3), replaced_value_float=np.nan)
    yield from node("Imputer", ML, f32(whole), imputed_value_floats=[0.5], replaced_value_float=1.0)
    yield from node("Imputer", ML, whole, imputed_value_int64s=[7, 8, 9], replaced_value_int64=-1)
    yield from node("OneHotEncoder", ML, whole, cats_int64s=[2, -1, 0])
    yield from node("OneHotEncoder", ML, f32([1.5, 2]), cats_int64s=[1, 2, 3], zeros=0)
    yield from node("FeatureVectorizer", ML, x, normal(4, 1), normal(4, 2), inputdimensions=[2, 3, 2])
    yield from node("LabelEncoder", ML, whole, keys_int64s=[1, -1, 1], values_floats=floats(3), default_float=9.0)
    yield from node("LabelEncoder", ML, f32(whole), keys_floats=[0.0, 2.0], values_int64s=[2**60, 5])


def linear_models() -> Iterator[Case]:
    for transform, scores, data in itertools.product(TRANSFORMS, (1, 2, 3), (normal(6, 4), integers(-3, 3, 4))):
        model = {"coefficients": floats(4 * scores), "intercepts": floats(scores), "post_transform": transform}
        labels = [5, -9, 7][: max(2, scores)]
        yield from node("LinearClassifier", ML, data, **model, classlabels_ints=labels, multi_class=1, outputs="c,y")
        yield from node("LinearRegressor", ML, f32(data), **model, targets=scores)
    # ONNX Runtime's probit is good to 1e-3 only near the middle.
    yield from node("LinearRegressor", ML, f32([[0.3], [0.8]]), coefficients=[1.0], post_transform="PROBIT")


def support_vector_machines() -> Iterator[Case]:
    x = normal(9, 3)
    for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID"):
        for sizes, is_calibrated in itertools.product(([2, 3], [2, 1, 3], [1, 2, 2, 1]), (False, True)):
            count, pairs = sum(sizes), len(sizes) * (len(sizes) - 1) // 2
            model: dict[str, Any] = {"kernel_type": kernel, "kernel_params": [0.4, 0.3, 3.0], "rho": floats(pairs)}
            model |= {"support_vectors": floats(3 * count), "coefficients": floats((len(sizes) - 1) * count)}
            if is_calibrated:
                model |= {"prob_a": floats(pairs), "prob_b": floats(pairs)}
            model |= {"classlabels_ints": [4, 8, 6, 2][: len(sizes)], "post_transform": pick(*TRANSFORMS[:3])}
            yield from node("SVMClassifier", ML, x, **model, vectors_per_class=sizes, outputs="c,y")
        model = {"kernel_type": kernel, "kernel_params": [0.4, 0.3, 2.0], "rho": [0.1], "support_vectors": floats(15)}
        for one_class in (0, 1):
            yield from node("SVMRegressor", ML, x, **model, coefficients=floats(5), n_supports=5, one_class=one_class)
    model = {"kernel_params": [0.0, 0.0, 0.0], "rho": [0.2]}
    yield from node("SVMRegressor", ML, x, **model, coefficients=floats(3), n_supports=0)
    yield from node("SVMClassifier", ML, x, **model, coefficients=floats(9), classlabels_ints=[4, 8, 6], outputs="c,y")


def forest(role: str, targets: int, least_weight: float) -> dict[str, Any]:
    """Five full trees of three levels over four features. Each leaf has a weight for each target."""
    nodes = list(itertools.product(range(5), range(15)))
    weights = [(tree, at, target) for tree, at in nodes if at >= 7 for target in range(targets)]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [at for _, at in nodes],
        "nodes_modes": [pick(*COMPARISONS) if at < 7 else "LEAF" for _, at in nodes],
        "nodes_truenodeids": [(2 * at + 1) * (at < 7) for _, at in nodes],
        "nodes_falsenodeids": [(2 * at + 2) * (at < 7) for _, at in nodes],
        "nodes_featureids": integers(0, 4, len(nodes)).tolist(),
        "nodes_values": f32(integers(-1, 2, len(nodes))).tolist(),
        "nodes_missing_value_tracks_true": integers(0, 2, len(nodes)).tolist(),
        "nodes_hitrates": [1.0] * len(nodes),
        f"{role}_treeids": [tree for tree, _, _ in weights],
        f"{role}_nodeids": [at for _, at, _ in weights],
        f"{role}_ids": [target for _, _, target in weights],
        f"{role}_weights": RANDOM.uniform(least_weight, 0.2, len(weights)).tolist(),
    }


def tree_ensembles() -> Iterator[Case]:
    whole = integers(-2, 3, 24, 4)
    x = f32(np.where(normal(24, 4) > 1, np.nan, whole))
    for aggregate, targets in itertools.product(("SUM", "AVERAGE", "MIN", "MAX"), (1, 3)):
        model = forest("target", targets, -0.2) | {"base_values": pick(None, floats(targets)), "n_targets": targets}
        model |= {"aggregate_function": aggregate, "post_transform": pick(*TRANSFORMS)}
        yield from node("TreeEnsembleRegressor", ML, x, **model)
    for transform, scores, least in itertools.product(TRANSFORMS, (1, 3), (0.0, -0.2)):
        model = forest("class", scores, least) | {"base_values": pick(None, (normal(scores) / 9).tolist())}
        model |= {"classlabels_int64s": [5, -9, 7][: max(2, scores)], "post_transform": transform}
        yield from node("TreeEnsembleClassifier", ML, pick(x, x.astype("f8"), whole), **model, outputs="c,y")
