//! Local identities, which also give later passes fewer patterns to know.

use super::rewrite::{Rewrite, rewrite};
use crate::op::{Conv, Op, Pool, PoolMode, Range, ReduceMode, Window};
use crate::{DType, Graph, Mode, Node, Result, Size, Value, shape};

pub(super) fn simplify(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |frame, value, node| {
        let simpler = match &node.op {
            Op::Map(_) => match mean(frame, value)? {
                Some(mean) => Some(mean),
                None => elementwise(frame, node)?,
            },
            Op::Conv(conv) => absorb_padding(frame, conv, node)?,
            Op::Pool(pool) => global_pool(frame, pool, node)?,
            Op::Slice(ranges) => slice_of_parts(frame, ranges, node)?,
            _ => None,
        };
        simpler.map(|simpler| frame.new.broadcast(simpler, node.ty.shape())).transpose()
    })
}

/// A sum over its count.
fn mean(frame: &mut Rewrite, value: Value) -> Result<Option<Value>> {
    let old = frame.old;
    let found = old.scaled(value).and_then(|(sum, factor)| {
        let (x, axis) = old.reduced(ReduceMode::Sum, sum)?;
        let count = old[x].ty.shape()[axis];
        ((factor * count.present() as f64 - 1.0).abs() < 1e-7 && count.matches(count.present())).then_some((x, axis))
    });
    found.map(|(x, axis)| frame.new.push(Op::Reduce { mode: ReduceMode::Mean, axis }, &[frame.get(x)])).transpose()
}

fn elementwise(frame: &mut Rewrite, node: &Node) -> Result<Option<Value>> {
    let (inputs, new, dtype) = (frame.inputs(node), &mut frame.new, node.ty.dtype());
    if node.cast_source().is_some() {
        let lossless = |&source: &Value| holds_all_of(new.dtype(inputs[0]), new.dtype(source));
        return new.node(inputs[0]).cast_source().filter(lossless).map(|source| new.cast(source, dtype)).transpose();
    }
    let number = |position: usize| inputs.get(position).and_then(|&input| new.uniform(input)).map(|n| n.to_f64());
    let x = inputs[0];
    Ok(Some(match (node.mode(), number(0), number(1)) {
        (Some(Mode::Select), Some(condition), _) => inputs[if condition != 0.0 { 1 } else { 2 }],
        (Some(Mode::Add | Mode::Sub), _, Some(0.0)) | (Some(Mode::Mul | Mode::Div | Mode::Pow), _, Some(1.0)) => x,
        (Some(Mode::Add), Some(0.0), _) | (Some(Mode::Mul), Some(1.0), _) => inputs[1],
        (Some(Mode::Max), Some(f64::NEG_INFINITY), _) => inputs[1],
        (Some(Mode::Max), _, Some(f64::NEG_INFINITY)) => x,
        (Some(Mode::Pow), _, Some(2.0)) => new.mul(x, x)?,
        (Some(Mode::Pow), _, Some(3.0)) => new.mul(x, x).and_then(|square| new.mul(square, x))?,
        (Some(Mode::Pow), _, Some(-1.0)) if dtype.is_float() => new.scalar_map(Mode::Div, 1, x)?,
        (Some(Mode::Pow), _, Some(0.5)) => new.unary(Mode::Sqrt, x)?,
        (Some(Mode::Pow), _, Some(-0.5)) => {
            new.unary(Mode::Sqrt, x).and_then(|root| new.scalar_map(Mode::Div, 1, root))?
        }
        _ => return Ok(None),
    }))
}

/// Whether a cast through `wide` changes nothing that a direct cast from `narrow` would not.
fn holds_all_of(wide: DType, narrow: DType) -> bool {
    let bounds = |dtype: DType| (dtype.range().0.to_i128(), dtype.range().1.to_i128());
    match (wide.is_float(), narrow.is_float()) {
        (true, _) => wide.size() > narrow.size(),
        (false, true) => false,
        (false, false) => bounds(wide).0 <= bounds(narrow).0 && bounds(narrow).1 <= bounds(wide).1,
    }
}

/// Zeros joined to the edges of a convolution's data become its padding.
fn absorb_padding(frame: &mut Rewrite, conv: &Conv<Size>, node: &Node) -> Result<Option<Value>> {
    let (old, mut conv, mut data) = (frame.old, conv.clone(), node.inputs[0]);
    // The convolution's axis `i` is axis `order[i]` of `data`.
    let mut order = vec![0, 1, 2, 3];
    loop {
        match &old[data].op {
            Op::Transpose(inner) => order = shape::permute(inner, &order),
            &Op::Concat { axis } => {
                let Some(spatial) = order[1..3].iter().position(|&padded| padded == axis) else { break };
                let parts = &old[data].inputs;
                let filled: Vec<_> = (0..parts.len()).filter(|&part| old.number(parts[part]) != Some(0.0)).collect();
                let [middle] = filled[..] else { break };
                let length = |parts: &[Value]| parts.iter().map(|&part| old[part].ty.shape()[axis]).sum::<Size>();
                conv.window[spatial].pad_before += length(&parts[..middle]);
                conv.window[spatial].pad_after += length(&parts[middle + 1..]);
                data = parts[middle];
                continue;
            }
            _ => break,
        }
        data = old[data].inputs[0];
    }
    let mut inputs = frame.inputs(node);
    inputs[0] = frame.new.transpose(frame.get(data), &order)?;
    frame.new.push(Op::Conv(conv), &inputs).map(Some)
}

/// One window over the whole image is a reduction, which spreads over more threads.
fn global_pool(frame: &mut Rewrite, pool: &Pool<Size>, node: &Node) -> Result<Option<Value>> {
    let x = frame.get(node.inputs[0]);
    let covers = |(window, &size): (&Window<Size>, &Size)| {
        window.dilation == 1
            && shape::matches(&[size, window.pad_before, window.pad_after], &crate::sizes![window.size, 0, 0])
    };
    if !shape::matches(&pool.output, &[Size::ONE; 2])
        || !pool.window.iter().zip(&frame.new.ty(x).shape()[1..]).all(covers)
    {
        return Ok(None);
    }
    frame.new.reduce(if pool.mode == PoolMode::Max { ReduceMode::Max } else { ReduceMode::Mean }, x, &[1, 2]).map(Some)
}

/// A slice of a concatenation is taken from the parts, where that adds no copy: when it lies in one part, or when
/// nothing needs the parts joined.
fn slice_of_parts(frame: &mut Rewrite, ranges: &[Range<Size>], node: &Node) -> Result<Option<Value>> {
    /// More would make taking each part back out quadratic.
    const MOST_PARTS: usize = 16;
    let joined = frame.new.node(frame.get(node.inputs[0])).clone();
    let Op::Concat { axis } = joined.op else { return Ok(None) };
    let (wanted, mut offset, mut pieces) = (ranges[axis], Size::ZERO, Vec::new());
    if wanted.step != 1 || joined.inputs.len() > MOST_PARTS {
        return Ok(None);
    }
    for part in joined.inputs {
        let size = frame.new.size(part, axis)?;
        let (start, end) = (wanted.start.max(offset), (wanted.start + wanted.count).min(offset + size));
        if start < end {
            let mut ranges = ranges.to_vec();
            ranges[axis] = Range { start: start - offset, step: 1, count: end - start };
            pieces.push(frame.new.push(Op::Slice(ranges), &[part])?);
        }
        offset += size;
    }
    let only_sliced = frame
        .readers(node.inputs[0])
        .take(MOST_PARTS)
        .all(|reader| matches!(reader, Some(Node { op: Op::Slice(_), .. })));
    (pieces.len() == 1 || only_sliced).then(|| frame.new.concat(&pieces, axis)).transpose()
}
