//! Keeps a group norm or an instance norm channels last. As a `Norm` it needs a transpose on each side; made of
//! reductions it needs none, and its last step joins the scale, the bias and the activation in one `Map`.

use super::rewrite::Rewrite;
use crate::op::{Norm, ReduceMode};
use crate::{Builder, DType, Mode, Node, Op, Result, Size, Value, sizes};

/// With fewer elements, the small kernels of the statistics cost more than the transposes.
const WORTHWHILE: usize = 1 << 15;
const SMALL_GROUP: i64 = 64;

/// The replacement of `node`, if it is a plain norm of runs of channels of `[n, c, ..]` data that is stored channels last.
pub(super) fn channels_last(frame: &mut Rewrite, node: &Node) -> Result<Option<Value>> {
    let graph = frame.old;
    let (Op::Norm(Norm { centre: true, epsilon }), &[rows, scale, bias]) = (&node.op, &node.inputs[..]) else {
        return Ok(None);
    };
    let data = if let Op::Reshape(_) = graph[rows].op { graph[rows].inputs[0] } else { rows };
    let (shape, Node { op: Op::Transpose(order), inputs, .. }) =
        (graph[data].ty.shape(), frame.new.node(frame.get(data)).clone())
    else {
        return Ok(None);
    };
    let last = shape.len() - 1;
    let applies = [graph.number(scale), graph.number(bias)] == [Some(1.0), Some(0.0)]
        && node.ty.dtype() == DType::F32
        && node.ty.present_count() >= WORTHWHILE
        && order.iter().copied().eq([0, last].into_iter().chain(1..last));
    let &[images, groups, _] = node.ty.shape() else { return Ok(None) };
    if !(applies && images.matches(shape[0]) && shape[1].is_multiple_of(groups)) {
        return Ok(None);
    }

    let new = &mut frame.new;
    let x = new.flatten(inputs[0], 1..last)?;
    let mean = group_mean(new, x, groups)?;
    // The other way round than below: a difference with two readers would be stored.
    let distance = new.sub(mean, x)?;
    let variance = new.mul(distance, distance).and_then(|squares| group_mean(new, squares, groups))?;
    let deviation = new.map_scalar(Mode::Add, variance, *epsilon).and_then(|sum| new.unary(Mode::Sqrt, sum))?;
    let factor = new.scalar_map(Mode::Div, 1, deviation)?;
    let normal = new.sub(x, mean).and_then(|distance| new.mul(distance, factor))?;
    let stored = new.shape(inputs[0]);
    let normal = new.reshape(normal, &stored).and_then(|normal| new.transpose(normal, &order))?;
    new.reshape(normal, node.ty.shape()).map(Some)
}

/// `[n, pixels, c]` to `[n, 1, c]`: for each channel, the mean of its group.
fn group_mean(new: &mut Builder, x: Value, groups: Size) -> Result<Value> {
    let [images, _, channels] = new.dims(x)?;
    let size = channels / groups;
    let means = new.reduce(ReduceMode::Mean, x, &[1])?;
    let means = new.reshape(means, &sizes![images, groups, 1, size])?;
    // In a small group each channel adds up for itself, which saves a copy.
    let means =
        if size.present() <= SMALL_GROUP { new.broadcast(means, &[images, groups, size, size])? } else { means };
    let means = new.reduce(ReduceMode::Mean, means, &[3])?;
    let means = new.broadcast(means, &sizes![images, groups, size, 1])?;
    new.reshape(means, &sizes![images, 1, channels])
}
