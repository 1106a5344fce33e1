//! Ensembles of decision trees, in both of their encodings.

mod forest;

use std::collections::{HashMap, HashSet};

use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Result, bail, ensure, error};

use self::forest::{Aggregate, Forest, Test, TreeNode};
use super::scores::{Classes, Transform, best, numbers};
use crate::onnx::operators::{Operator, host};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    host("TreeEnsemble", 1, ensemble),
    host("TreeEnsembleClassifier", 1, classifier),
    host("TreeEnsembleRegressor", 1, regressor),
];

type Comparison = fn(f64) -> Test;

/// In the order of their numbers.
const COMPARISONS: [(&str, Comparison); 6] = [
    ("BRANCH_LEQ", Test::AtMost),
    ("BRANCH_LT", Test::Below),
    ("BRANCH_GTE", Test::AtLeast),
    ("BRANCH_GT", Test::Above),
    ("BRANCH_EQ", Test::Equal),
    ("BRANCH_NEQ", Test::Unequal),
];

/// The list of an attribute that has an entry for each of `count` nodes or weights.
fn column(site: &mut Site, name: &str, count: usize) -> Result<Vec<i64>> {
    let values = site.ints(name)?.unwrap_or_default();
    ensure!(values.len() == count, InvalidModel, "the attribute {name} has {} entries, not {count}", values.len());
    Ok(values)
}

/// Where a NaN goes, for each node that says.
fn missing_values(site: &mut Site) -> Result<impl Fn(usize) -> bool + use<>> {
    let flags = site.ints("nodes_missing_value_tracks_true")?.unwrap_or_default();
    Ok(move |node: usize| flags.get(node).is_some_and(|&flag| flag != 0))
}

fn position(number: i64) -> Result<usize> {
    usize::try_from(number).map_err(|_| error!(InvalidModel, "a tree has the index {number}"))
}

/// The older encoding: nodes and weights, each named by a tree and a number in it. `role` starts the weights' attributes.
fn read_by_names(site: &mut Site, role: &str) -> Result<(Vec<TreeNode>, Vec<usize>)> {
    site.without_effect(&["nodes_hitrates", "nodes_hitrates_as_tensor"]);
    let (modes, thresholds) = (site.required("nodes_modes", Site::texts)?, numbers(site, "nodes_values")?);
    let (count, nan_passes) = (modes.len(), missing_values(site)?);
    ensure!(thresholds.len() == count, InvalidModel, "there are {count} nodes, but {} values", thresholds.len());
    let (trees, ids) = (column(site, "nodes_treeids", count)?, column(site, "nodes_nodeids", count)?);
    let features = column(site, "nodes_featureids", count)?;
    let children = [column(site, "nodes_falsenodeids", count)?, column(site, "nodes_truenodeids", count)?];
    let positions: HashMap<_, _> = (0..count).map(|at| ((trees[at], ids[at]), at)).collect();
    let find = |tree, id| {
        positions.get(&(tree, id)).copied().ok_or_else(|| error!(InvalidModel, "tree {tree} has no node {id}"))
    };
    let mut nodes = Vec::new();
    for (at, mode) in modes.into_iter().enumerate() {
        nodes.push(match COMPARISONS.iter().find(|(name, _)| *name == mode) {
            Some((_, test)) => TreeNode::Branch {
                feature: position(features[at])?,
                test: test(thresholds[at]),
                nan_passes: nan_passes(at),
                next: [find(trees[at], children[0][at])?, find(trees[at], children[1][at])?],
            },
            None if mode == "LEAF" => TreeNode::Leaf(Vec::new()),
            None => bail!(Unsupported, "the node mode {}", crate::quoted(mode)),
        });
    }

    let weights = numbers(site, &format!("{role}_weights"))?;
    let mut of_weights = |name: &str| column(site, &format!("{role}_{name}"), weights.len());
    let (weight_trees, weight_nodes, targets) = (of_weights("treeids")?, of_weights("nodeids")?, of_weights("ids")?);
    for (at, &weight) in weights.iter().enumerate() {
        // Some exporters give branches weights too, which count for nothing.
        if let TreeNode::Leaf(own) = &mut nodes[find(weight_trees[at], weight_nodes[at])?] {
            own.push((position(targets[at])?, weight));
        }
    }
    let mut seen = HashSet::new();
    Ok((nodes, (0..count).filter(|&at| seen.insert(trees[at])).collect()))
}

fn base_values(site: &mut Site, targets: usize) -> Result<Vec<f64>> {
    let base = numbers(site, "base_values")?;
    ensure!(base.len() <= targets, InvalidModel, "there are {} base values for {targets} scores", base.len());
    Ok(base)
}

/// `dtype` is the result's; without one it is the input's.
fn regress(forest: Forest, base: Vec<f64>, transform: Transform, dtype: Option<DType>) -> Action {
    Action::host(move |args| {
        let x = args.get(0)?;
        let mut scores = forest.scores(&x)?;
        for row in scores.iter_mut() {
            row.iter_mut().zip(&base).for_each(|(score, base)| *score += base);
            transform.apply(row);
        }
        scores.to_tensor(dtype.unwrap_or(x.dtype()))
    })
}

fn regressor(site: &mut Site) -> Result<Action> {
    use Aggregate::{Average, Max, Min, Sum};
    let aggregate =
        site.choice("aggregate_function", &[("SUM", Sum), ("AVERAGE", Average), ("MIN", Min), ("MAX", Max)])?;
    let ((nodes, roots), targets) = (read_by_names(site, "target")?, site.count("n_targets")?.unwrap_or(1));
    let forest = Forest::new(nodes, roots, targets, aggregate, site.limits())?;
    Ok(regress(forest, base_values(site, targets)?, Transform::read(site)?, Some(DType::F32)))
}

fn classifier(site: &mut Site) -> Result<Action> {
    let (classes, transform) = (Classes::read(site, "classlabels_int64s")?, Transform::read(site)?);
    let ((nodes, roots), count, limits) = (read_by_names(site, "class")?, classes.count(), site.limits());
    let (forest, base) = (Forest::new(nodes, roots, count, Aggregate::Sum, limits)?, base_values(site, count)?);
    // Two classes often have one score, which is the second's whichever column holds it.
    let only_column =
        (0..count).filter(|_| count == 2).find(|&class| forest.weights().all(|(target, _)| target == class));
    let is_probability = forest.weights().all(|(_, weight)| weight >= 0.0);
    Ok(Action::host(move |args| {
        classes.outputs(&forest.scores(&args.get(0)?)?, count, limits, |sums, scores| {
            if let Some(column) = only_column {
                let score = sums[column] + base.last().unwrap_or(&0.0);
                scores.copy_from_slice(&transform.of_pair(score, is_probability));
                return usize::from(score > if is_probability { 0.5 } else { 0.0 });
            }
            scores.copy_from_slice(sums);
            scores.iter_mut().zip(&base).for_each(|(score, base)| *score += base);
            let class = best(scores);
            transform.apply(scores);
            class
        })
    }))
}

fn numbered<T: Copy>(site: &mut Site, name: &str, default: i64, choices: &[T]) -> Result<T> {
    let number = site.int_or(name, default)?;
    let choice = usize::try_from(number).ok().and_then(|at| choices.get(at));
    choice.copied().ok_or_else(|| error!(Unsupported, "{name} = {number}"))
}

/// The newer encoding: branches and leaves in lists of their own.
fn ensemble(site: &mut Site) -> Result<Action> {
    const MEMBERSHIP: usize = COMPARISONS.len();
    site.without_effect(&["nodes_hitrates"]);
    let mut doubles = |name: &str| site.tensor(name)?.map_or(Ok(Vec::new()), |tensor| tensor.to_vec::<f64>());
    let (modes, splits) = (doubles("nodes_modes")?, doubles("nodes_splits")?);
    let (weights, members) = (doubles("leaf_weights")?, doubles("membership_values")?);
    let (count, nan_passes, mut sets) = (modes.len(), missing_values(site)?, members.split(|value| value.is_nan()));
    ensure!(splits.len() == count, InvalidModel, "there are {count} nodes, but {} splits", splits.len());
    let features = column(site, "nodes_featureids", count)?;
    let children = [column(site, "nodes_falsenodeids", count)?, column(site, "nodes_truenodeids", count)?];
    let are_leaves = [column(site, "nodes_falseleafs", count)?, column(site, "nodes_trueleafs", count)?];
    let mut nodes = Vec::new();
    for at in 0..count {
        let test = match modes[at] as usize {
            mode @ ..MEMBERSHIP => COMPARISONS[mode].1(splits[at]),
            MEMBERSHIP => {
                Test::Among(sets.next().ok_or_else(|| error!(InvalidModel, "a node has no set of values"))?.into())
            }
            mode => bail!(Unsupported, "the node mode {mode}"),
        };
        let next = |side: usize| {
            position(children[side][at]).map(|child| child + if are_leaves[side][at] == 0 { 0 } else { count })
        };
        nodes.push(TreeNode::Branch {
            feature: position(features[at])?,
            test,
            nan_passes: nan_passes(at),
            next: [next(0)?, next(1)?],
        });
    }
    for (target, weight) in column(site, "leaf_targetids", weights.len())?.into_iter().zip(weights) {
        nodes.push(TreeNode::Leaf(vec![(position(target)?, weight)]));
    }
    let (roots, targets) = (site.counts("tree_roots", 0)?, site.required("n_targets", Site::count)?);
    let aggregates = [Aggregate::Average, Aggregate::Sum, Aggregate::Min, Aggregate::Max];
    let forest =
        Forest::new(nodes, roots, targets, numbered(site, "aggregate_function", 1, &aggregates)?, site.limits())?;
    let (_, transform) = numbered(site, "post_transform", 0, &Transform::NAMES)?;
    Ok(regress(forest, Vec::new(), transform, None))
}
