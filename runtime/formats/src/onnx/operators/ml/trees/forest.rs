//! Walks decision trees.

use megenginelite_graph::{DType, Limits, Result, Tensor, ensure};

use crate::onnx::operators::ml::scores::Rows;

pub enum Test {
    AtMost(f64),
    Below(f64),
    AtLeast(f64),
    Above(f64),
    Equal(f64),
    Unequal(f64),
    Among(Box<[f64]>),
}

impl Test {
    fn passes(&self, value: f64) -> bool {
        match *self {
            Self::AtMost(bound) => value <= bound,
            Self::Below(bound) => value < bound,
            Self::AtLeast(bound) => value >= bound,
            Self::Above(bound) => value > bound,
            Self::Equal(other) => value == other,
            Self::Unequal(other) => value != other,
            Self::Among(ref set) => set.contains(&value),
        }
    }
}

pub enum TreeNode {
    /// `next` has the node for a feature that fails the test, then for one that passes.
    Branch { feature: usize, test: Test, nan_passes: bool, next: [usize; 2] },
    /// Targets, each with a weight.
    Leaf(Vec<(usize, f64)>),
}

impl TreeNode {
    fn children(&self) -> &[usize] {
        if let Self::Branch { next, .. } = self { next } else { &[] }
    }
}

#[derive(Clone, Copy)]
pub enum Aggregate {
    Sum,
    Average,
    Min,
    Max,
}

/// Every index in it is in range, and no path comes back on itself.
pub struct Forest {
    nodes: Vec<TreeNode>,
    roots: Vec<usize>,
    /// The fewest that a sample may have.
    features: usize,
    targets: usize,
    aggregate: Aggregate,
    limits: Limits,
}

impl Forest {
    pub fn new(
        nodes: Vec<TreeNode>,
        roots: Vec<usize>,
        targets: usize,
        aggregate: Aggregate,
        limits: Limits,
    ) -> Result<Self> {
        let named = roots.iter().chain(nodes.iter().flat_map(TreeNode::children));
        ensure!(
            named.max().is_none_or(|&last| last < nodes.len()),
            InvalidModel,
            "a tree leads to a node that is not there"
        );
        ensure!(!has_cycle(&nodes), InvalidModel, "a tree leads round in a circle");
        let needed =
            |node: &TreeNode| if let TreeNode::Branch { feature, .. } = node { feature.saturating_add(1) } else { 0 };
        let features = nodes.iter().map(needed).max().unwrap_or(0);
        let forest = Self { nodes, roots, features, targets, aggregate, limits };
        ensure!(
            forest.weights().all(|(target, _)| target < targets),
            InvalidModel,
            "a leaf is for none of the {targets} scores"
        );
        Ok(forest)
    }

    pub fn weights(&self) -> impl Iterator<Item = (usize, f64)> {
        self.nodes.iter().flat_map(|node| if let TreeNode::Leaf(weights) = node { &weights[..] } else { &[] }).copied()
    }

    fn leaf(&self, mut at: usize, sample: &[f64]) -> &[(usize, f64)] {
        loop {
            match &self.nodes[at] {
                TreeNode::Leaf(weights) => return weights,
                TreeNode::Branch { feature, test, nan_passes, next } => {
                    let value = sample[*feature];
                    at = next[usize::from(test.passes(value) | (*nan_passes & value.is_nan()))];
                }
            }
        }
    }

    /// A target that no leaf names scores 0.
    pub fn scores(&self, x: &Tensor) -> Result<Rows> {
        let samples = Rows::features(x)?;
        ensure!(
            samples.width() >= self.features,
            InvalidModel,
            "it takes {} features, not {}",
            self.features,
            samples.width()
        );
        // Five votes of 0.1f32 must tie at a half, as they do in f32 but not in f64.
        let is_double = x.dtype() == DType::F64;
        let add = |sum: f64, weight: f64| if is_double { sum + weight } else { f64::from(sum as f32 + weight as f32) };
        // `min` and `max` take the number over a NaN.
        let is_sum = matches!(self.aggregate, Aggregate::Sum | Aggregate::Average);
        let mut all =
            samples.map(self.targets, self.limits, |_, scores| scores.fill(if is_sum { 0.0 } else { f64::NAN }))?;
        // A tree stays in the cache while it takes a block of samples.
        let mut pairs: Vec<_> = samples.iter().zip(all.iter_mut()).collect();
        for block in pairs.chunks_mut(256) {
            for &root in &self.roots {
                for (sample, scores) in block.iter_mut() {
                    for &(target, weight) in self.leaf(root, sample) {
                        scores[target] = match self.aggregate {
                            Aggregate::Sum | Aggregate::Average => add(scores[target], weight),
                            Aggregate::Min => scores[target].min(weight),
                            Aggregate::Max => scores[target].max(weight),
                        };
                    }
                }
            }
        }
        for score in all.iter_mut().flatten() {
            match self.aggregate {
                Aggregate::Average => *score /= self.roots.len() as f64,
                Aggregate::Min | Aggregate::Max if score.is_nan() => *score = 0.0,
                _ => {}
            }
        }
        Ok(all)
    }
}

/// Takes away nodes that nothing leads to, until none is left or only cycles are.
fn has_cycle(nodes: &[TreeNode]) -> bool {
    let mut parents = vec![0_usize; nodes.len()];
    nodes.iter().flat_map(TreeNode::children).for_each(|&child| parents[child] += 1);
    let mut free: Vec<_> = (0..nodes.len()).filter(|&at| parents[at] == 0).collect();
    while let Some(at) = free.pop() {
        for &child in nodes[at].children() {
            parents[child] -= 1;
            free.extend((parents[child] == 0).then_some(child));
        }
    }
    parents.iter().any(|&count| count > 0)
}
