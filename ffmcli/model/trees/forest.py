"""Regression trees, whose leaves add up."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ffmcli.model.terms.graph import Graph, Tensor
from ffmcli.model.trees.stored import StoredArrays
from ffmcli.native.trees import TreeWalker
from ffmcli.util.arrays import F32, U8, U32, UNKNOWN


@dataclass(frozen=True)
class Forest(StoredArrays):
    """Tree t has the nodes from its root to the next one, and adds to output t modulo their
    number. A row goes right if its input is above the threshold."""

    prefix = "tree_"
    forms: ClassVar[Mapping[str, tuple[type, int]]] = {
        "roots": (np.uint32, 1),
        "inputs": (np.uint32, 1),
        "thresholds": (np.float32, 1),
        "lefts": (np.uint32, 1),
        "missing_goes_right": (np.uint8, 1),
        "values": (np.float32, 1),
    }

    roots: U32
    inputs: U32  # UNKNOWN for a leaf
    thresholds: F32
    lefts: U32  # the right child is the node after the left one
    missing_goes_right: U8
    values: F32  # a leaf's own, or the mean of the leaves below, which only `explain` uses

    def check(self, outputs: int) -> None:
        if not len(self.roots) or len(self.roots) % outputs:
            raise ValueError("roots")
        if np.isnan(self.thresholds).any() or not np.isfinite(self.values).all():
            raise ValueError("nodes")

    def walker(self, inputs: int, outputs: int) -> TreeWalker:
        nodes = self.inputs, self.thresholds, self.lefts, self.missing_goes_right, self.values
        return TreeWalker(self.roots, *nodes, inputs, outputs)

    def graph(self, graph: Graph, inputs: Tensor, outputs: int) -> Tensor:
        count, is_leaf = len(self.values), self.inputs == UNKNOWN
        trees = np.searchsorted(self.roots, np.arange(count), "right") - 1
        firsts = self.roots[trees].astype(np.int64)
        numbers, lefts = np.arange(count) - firsts, np.where(is_leaf, 0, self.lefts - firsts)
        scores = graph(
            "TreeEnsembleRegressor",
            inputs,
            domain="ai.onnx.ml",
            n_targets=outputs,
            nodes_treeids=trees.tolist(),
            nodes_nodeids=numbers.tolist(),
            nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
            nodes_featureids=np.where(is_leaf, 0, self.inputs).tolist(),
            nodes_values=self.thresholds.tolist(),
            nodes_truenodeids=lefts.tolist(),
            nodes_falsenodeids=np.where(is_leaf, 0, lefts + 1).tolist(),
            nodes_missing_value_tracks_true=np.where(self.missing_goes_right, 0, 1).tolist(),
            target_treeids=trees[is_leaf].tolist(),
            target_nodeids=numbers[is_leaf].tolist(),
            target_ids=(trees[is_leaf] % outputs).tolist(),
            target_weights=self.values[is_leaf].tolist(),
        )
        return graph.cast(scores, float)
