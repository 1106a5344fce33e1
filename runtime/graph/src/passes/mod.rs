//! Rewrites that keep a graph's meaning and make it faster.
//!
//! A back end's graph goes through [`restructure`] and then [`fuse`]. Until `fuse`, every `Map` holds one mode or one
//! cast, and no epilogue does more than round the sum.
//!
//! A rewrite that is only a shortcut tests sizes with [`matches`](crate::Size::matches), to keep the family wide.

mod activations;
mod algebra;
mod attention;
mod byte_sums;
mod concats;
mod fusion;
mod group_norm;
mod halves;
mod normalisation;
mod precision;
mod requantization;
mod reshapes;
mod rewrite;
mod scales;
mod sensitivity;
mod siblings;
mod slices;
mod statistics;
mod transposes;
mod widen;

pub use byte_sums::sum_bytes;
pub use precision::{narrow, narrow_to};
pub use rewrite::Signature;
pub use widen::{widen, widen_as};

use crate::{Graph, Op, Result};

type Pass = fn(&Graph) -> Result<Graph>;

fn run(graph: &Graph, first: Pass, rest: &[Pass]) -> Result<Graph> {
    let mut graph = rest.iter().try_fold(first(graph)?, |graph, pass| pass(&graph))?;
    for node in &mut graph.nodes {
        if let Op::Scan(scan) = &mut node.op {
            scan.body = run(&scan.body, first, rest)?.into();
        }
    }
    Ok(graph)
}

/// Finds the large operators that a model decomposes, cancels transposes, and folds scales into weights.
pub fn restructure(graph: &Graph) -> Result<Graph> {
    let rest = [
        algebra::simplify,
        slices::hoist,
        normalisation::recognise,
        normalisation::absorb_casts,
        attention::recognise,
        concats::nest,
        transposes::sink,
        reshapes::sink,
        sensitivity::mark,
        scales::fold,
        requantization::fold,
    ];
    run(graph, statistics::keep_axes, &rest)
}

/// Merges operators into fewer kernels.
pub fn fuse(graph: &Graph) -> Result<Graph> {
    run(graph, siblings::merge_gates, &[fusion::fuse_maps, halves::split, fusion::fuse_residuals, siblings::merge])
}
