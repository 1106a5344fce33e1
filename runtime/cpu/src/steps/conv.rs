//! Chooses the method of a convolution, and plans the direct one.

use megenginelite_graph::op::{Conv, Window};
use megenginelite_graph::schedule::{Layout, Operand};
use megenginelite_graph::{DType, Op, Result, Tensor, TensorType, error};

use super::product::{LeftRows, Operands, Product, Windows};
use super::{depthwise, left, map, merging, right, winograd, winograd_1d};
use crate::frame::Address;
use crate::packing::Packing;
use crate::planner::Planner;

pub fn plan(planner: &mut Planner, op: &Conv, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let (channels, filters) = (inputs[0].layout.shape[3], output.layout.shape[3]);
    if op.groups > 1 && op.groups == channels && filters == channels && depthwise::is_exact(op, inputs[0].dtype) {
        return depthwise::plan(planner, op, inputs, output);
    }
    if op.local_error {
        return direct(planner, op, inputs, output);
    }
    if let Some((op, weights)) = merging::groups(planner, op, &inputs[1])? {
        return direct(planner, &op, &[&inputs[..1], &[weights], &inputs[2..]].concat(), output);
    }
    if let Some(side) = winograd::side(planner, op, inputs, output) {
        return winograd::plan(planner, side, op, inputs, output);
    }
    if let Some(weights) = winograd_1d::weights(planner, op, inputs, output) {
        return winograd_1d::plan(planner, &weights, op, inputs, output);
    }
    let shape = &output.layout.shape;
    let Some((wide, weights)) = merging::pixels(planner, op, &inputs[1], shape[2])? else {
        return direct(planner, op, inputs, output);
    };
    let (pixels, accumulator) = (wide.window[1].stride, inputs[0].dtype.accumulator());
    let sums = planner.temporary(accumulator, &[shape[0], shape[1], shape[2].div_ceil(pixels), pixels * filters])?;
    direct(planner, &wide, &[inputs[0].clone(), weights], &sums)?;
    let strides = vec![sums.layout.strides[0], sums.layout.strides[1], filters, 1];
    let sums = Operand { layout: Layout::new(shape.clone(), strides, 0), ..sums };
    map::plan(planner, &op.epilogue, &[&[sums], &inputs[2..]].concat(), output).map(|()| "merged pixels")
}

/// `count` bytes that stand in for a pixel of the padding.
pub fn padding(planner: &mut Planner, byte: u8, count: usize) -> Result<Address> {
    let tensor = Tensor::build(TensorType::new(DType::U8, [count.next_power_of_two()])?, |bytes| {
        bytes.fill(byte);
        Ok(())
    })?;
    planner.generated(tensor)
}

fn direct(planner: &mut Planner, op: &Conv, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    const SHORT_RUN: usize = 16;
    let (groups, [vertical, mut horizontal]) = (op.groups, op.window);
    let (shape, result) = (&inputs[0].layout.shape, &output.layout.shape);
    let (depth, columns) = (shape[3] / groups, result[3] / groups);
    let gemm = planner.gemm_for(&inputs[1], depth)?;
    let mut packing = Packing::new(gemm, columns, vertical.size * horizontal.size, depth);

    // With few channels, as in a network's first layer, a row of the filter is taken as one run of memory.
    let modest_padding = horizontal.pad_before.max(horizontal.pad_after) < horizontal.size;
    let joins = groups == 1
        && horizontal.size > 1
        && horizontal.dilation == 1
        && packing.depth_words() < SHORT_RUN
        && modest_padding;
    let margin = joins.then_some((2, [horizontal.pad_before, horizontal.pad_after]));
    let layout = inputs[0].layout.reshape(&[&shape[..3], &[groups, depth]].concat());
    let grouped = Operand { layout: layout.ok_or_else(|| error!(Internal, "channels are not dense"))?, ..inputs[0] };
    let (data, shift) = left::in_words(planner, &grouped, gemm.words, margin)?;
    packing.shift = shift;
    let arrangement = [Op::Reshape(vec![groups, columns, vertical.size, horizontal.size, depth])];
    let mut weights = right::pack(planner, &inputs[1], &arrangement, packing, false)?;
    if joins {
        weights.packing = Packing { taps: vertical.size, depth: horizontal.size * data.layout.shape[4], ..packing };
        horizontal = Window { stride: horizontal.stride, ..Window::dense(1) };
    }

    let strides = [0, 1, 2].map(|axis| data.layout.strides[axis] / gemm.words.elements());
    let source = if op.window == [Window::dense(1); 2] {
        let pixel_axis = (0..3).rev().find(|&axis| shape[axis] > 1).unwrap_or(2);
        LeftRows::Matrices { stride: strides[pixel_axis], batch: Vec::new() }
    } else {
        LeftRows::Windows(Windows {
            window: [vertical, horizontal],
            input: [data.layout.shape[1], data.layout.shape[2]],
            output: [result[1], result[2]],
            strides,
            padding: padding(planner, left::zero_byte(shift), 4 * groups * weights.packing.depth_words())?,
        })
    };
    let (left, rows) = (planner.address(&data)?, result[..3].iter().product());
    let operands = Operands { left, source, batch: Vec::new(), rows, groups, weights, weights_batch: Vec::new() };
    let product = Product::new(planner, gemm, operands, &op.epilogue, &inputs[2..], output)?;
    planner.push(product);
    Ok(gemm.name)
}
