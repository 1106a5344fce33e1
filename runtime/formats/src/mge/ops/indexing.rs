//! `x[...]` and assignment to it. The parameters say which bounds each axis has; their values are further inputs.

use megenginelite_graph::op::Combine;
use megenginelite_graph::program::{Action, Arguments};
use megenginelite_graph::{Builder, DType, Result, Size, Value, ensure, shape};

use super::common::at_least_vector;
use super::shape::NO_AXIS;
use crate::lower::sample::positions;
use crate::mge::node::Node;
use crate::mge::spec::{ANY, Spec, op};

const MASKS: u8 = 66;
const SET: Combine = Combine::Replace;
const ADD: Combine = Combine::Add;

pub(super) const OPERATORS: &[Spec] = &[
    op("Subtensor", MASKS, (1, ANY), |node| get(node, Style::Scalars)).quantized(),
    op("SetSubtensor", MASKS, (2, ANY), |node| set(node, Style::Scalars, SET)).quantized(),
    op("IncrSubtensor", MASKS, (2, ANY), |node| set(node, Style::Scalars, ADD)).quantized(),
    op("IndexingMultiAxisVec", MASKS, (1, ANY), |node| get(node, Style::Vectors)).quantized(),
    op("IndexingSetMultiAxisVec", MASKS, (2, ANY), |node| set(node, Style::Vectors, SET)).quantized(),
    op("IndexingIncrMultiAxisVec", MASKS, (2, ANY), |node| set(node, Style::Vectors, ADD)).quantized(),
    op("MeshIndexing", MASKS, (1, ANY), |node| get(node, Style::Mesh)).quantized(),
    op("SetMeshIndexing", MASKS, (2, ANY), |node| set(node, Style::Mesh, SET)).quantized(),
    op("IncrMeshIndexing", MASKS, (2, ANY), |node| set(node, Style::Mesh, ADD)).quantized(),
    op("BatchedMeshIndexing", MASKS, (1, ANY), |node| get(node, Style::BatchedMesh)).quantized(),
    op("BatchedSetMeshIndexing", MASKS, (2, ANY), |node| set(node, Style::BatchedMesh, SET)).quantized(),
    op("BatchedIncrMeshIndexing", MASKS, (2, ANY), |node| set(node, Style::BatchedMesh, ADD)).quantized(),
    op("IndexingOneHot", 2, (2, 2), one_hot).quantized(),
    op("IndexingSetOneHot", 2, (3, 3), one_hot).quantized(),
    op("IndexingRemap", 27, (2, 2), remap),
];

/// What the indices of several axes mean together.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// Each is one number, and its axis is dropped.
    Scalars,
    /// They broadcast together, as in NumPy.
    Vectors,
    /// Each picks along its own axis.
    Mesh,
    /// As `Mesh`, with a row of indices for each element of the first axis.
    BatchedMesh,
}

/// For one axis: whether it has a start, an end, a step and an index.
struct Mask {
    axis: i64,
    has: [bool; 4],
}

#[derive(Clone, Copy)]
struct Slice {
    axis: usize,
    start: Size,
    step: i64,
    count: Size,
}

/// The part of `data` that an operator addresses. Indices apply after slices, and are sorted by axis.
struct Selection {
    data: Value,
    slices: Vec<Slice>,
    indices: Vec<(usize, Value)>,
}

fn masks(node: &mut Node, data_inputs: usize) -> Result<Vec<Mask>> {
    let mask = |[axis, has @ ..]: [u8; 5]| Mask { axis: (axis as i8).into(), has: has.map(|flag| flag != 0) };
    let masks: Vec<_> = node.list()?.into_iter().map(mask).collect();
    let needed = data_inputs + masks.iter().flat_map(|mask| mask.has).filter(|&has| has).count();
    ensure!(needed == node.inputs.len(), InvalidModel, "it takes {needed} inputs, not {}", node.inputs.len());
    Ok(masks)
}

impl Slice {
    /// A bound past the end is clamped; one before the start is an error.
    fn new(axis: usize, size: Size, [start, end, step]: [Option<Size>; 3]) -> Result<Self> {
        let step = step.map_or(1, Size::pin);
        ensure!(step != 0, InvalidModel, "a slice has the step 0");
        if size == 0 {
            return Ok(Self { axis, start: Size::ZERO, step: 1, count: Size::ZERO });
        }
        let [first, last] = [start, end].map(|bound| bound.map(|bound| if bound < 0 { bound + size } else { bound }));
        let (first, last) = if step > 0 {
            let last = last.unwrap_or(size).min(size);
            (first.unwrap_or(Size::ZERO).min(last), last)
        } else {
            let first = first.unwrap_or(size - 1).min(size - 1);
            (first, last.unwrap_or(-Size::ONE).min(first))
        };
        ensure!(
            first >= 0 && last >= -1,
            InvalidModel,
            "a slice reaches before the start of axis {axis}, of size {size}"
        );
        let distance = if step > 0 { last - first } else { first - last };
        let count = if distance > 0 { (distance - 1) / step.saturating_abs() + 1 } else { Size::ZERO };
        Ok(Self { axis, start: first, step, count })
    }

    fn of(self, builder: &mut Builder, x: Value) -> Result<Value> {
        builder.slice(x, self.axis, self.start, self.step, self.count)
    }

    /// `x` with `part` in place of this slice.
    fn replace(self, builder: &mut Builder, x: Value, part: Value) -> Result<Value> {
        let Self { axis, start, step, count } = self;
        let size = builder.size(x, axis)?;
        if step == 1 {
            let parts = builder.split(x, axis, &[start, count, size - start - count])?;
            return builder.concat(&[parts[0], part, parts[2]], axis);
        }
        let both = builder.concat(&[x, part], axis)?;
        builder.pick_by(both, axis, size, [size, start, count], move |position, [size, start, count]| {
            let distance = position - start;
            let within = distance % step == 0 && (0..count).contains(&(distance / step));
            if within { size + distance / step } else { position }
        })
    }
}

impl Selection {
    fn new(builder: &mut Builder, masks: &[Mask], inputs: Arguments<Value>, data_inputs: usize) -> Result<Self> {
        let mut data = inputs.get(0)?;
        if masks.iter().any(|mask| mask.axis == NO_AXIS) {
            data = builder.flatten(data, 0..builder.rank(data))?;
        }
        let (mut slices, mut indices, mut axes) = (Vec::new(), Vec::new(), Vec::new());
        let mut rest = inputs.all()?.into_iter().skip(data_inputs);
        for mask in masks {
            let axis = if mask.axis == NO_AXIS { 0 } else { builder.axis(data, mask.axis)? };
            ensure!(!axes.contains(&axis), InvalidModel, "axis {axis} is indexed twice");
            axes.push(axis);
            match mask.has.map(|has| if has { rest.next() } else { None }) {
                [.., Some(index)] => indices.push((axis, builder.cast(index, DType::I32)?)),
                [start, end, step, None] => {
                    let mut bound = |bound: Option<Value>| bound.map(|bound| builder.known_size(bound)).transpose();
                    let bounds = [bound(start)?, bound(end)?, bound(step)?];
                    slices.push(Slice::new(axis, builder.size(data, axis)?, bounds)?);
                }
            }
        }
        indices.sort_unstable();
        Ok(Self { data, slices, indices })
    }

    fn sliced(&self, builder: &mut Builder) -> Result<Value> {
        self.slices.iter().try_fold(self.data, |x, slice| slice.of(builder, x))
    }

    /// The indexed axes of `x` and an index for each, such that the indices broadcast together.
    fn joint_indices(&self, builder: &mut Builder, x: Value, style: Style) -> Result<(Vec<usize>, Vec<Value>)> {
        if style == Style::Vectors {
            return Ok(self.indices.iter().copied().unzip());
        }
        let rank = self.indices.last().map_or(0, |(axis, _)| axis + 1);
        let index = |axis| match self.indices.iter().find(|(indexed, _)| *indexed == axis) {
            None => positions(builder, DType::I32, builder.size(x, axis)?, axis, rank),
            Some(&(_, index)) if style == Style::Mesh => builder.along_axis(index, axis, rank),
            Some(&(_, index)) => {
                let mut sizes = vec![Size::ONE; rank];
                [sizes[0], sizes[axis]] = builder.dims(index)?;
                builder.reshape(index, &sizes)
            }
        };
        Ok(((0..rank).collect(), (0..rank).map(index).collect::<Result<_>>()?))
    }

    /// Turns the scalar indices into slices of one element, and returns the shape that is left without their axes.
    fn slice_scalars(&mut self, builder: &mut Builder) -> Result<Vec<Size>> {
        let sliced = self.sliced(builder)?;
        let mut sizes = builder.shape(sliced);
        while let Some((axis, index)) = self.indices.pop() {
            let (index, size) = (builder.known_size(index)?, sizes.remove(axis));
            let start = if index < 0 { index + size } else { index };
            ensure!(
                start >= 0 && start < size,
                InvalidArgument,
                "index {index} is outside axis {axis}, of size {size}"
            );
            self.slices.push(Slice { axis, start, step: 1, count: Size::ONE });
        }
        Ok(sizes)
    }
}

/// The order that brings `axes` to the front.
fn fronted(axes: &[usize], rank: usize) -> Vec<usize> {
    axes.iter().copied().chain((0..rank).filter(|axis| !axes.contains(axis))).collect()
}

/// Where the indices' shape goes in the result: in place of neighbouring axes, and otherwise first.
fn result_axis(axes: &[usize]) -> Option<usize> {
    axes.windows(2).all(|pair| pair[0] + 1 == pair[1]).then(|| axes[0])
}

fn get(node: &mut Node, style: Style) -> Result<Action> {
    let masks = masks(node, 1)?;
    Ok(Action::lower(move |builder, inputs| {
        let selection = Selection::new(builder, &masks, inputs, 1)?;
        let mut x = selection.sliced(builder)?;
        if style == Style::Scalars || selection.indices.is_empty() {
            for &(axis, index) in selection.indices.iter().rev() {
                let index = builder.reshape_to_scalar(index)?;
                x = builder.gather(x, index, axis)?;
            }
            return at_least_vector(builder, x);
        }
        let (axes, indices) = selection.joint_indices(builder, x, style)?;
        if result_axis(&axes).is_none() {
            x = builder.transpose(x, &fronted(&axes, builder.rank(x)))?;
        }
        builder.gather_nd(x, &indices, result_axis(&axes).unwrap_or(0))
    }))
}

fn set(node: &mut Node, style: Style, combine: Combine) -> Result<Action> {
    let masks = masks(node, 2)?;
    Ok(Action::update(move |builder, inputs| {
        let mut selection = Selection::new(builder, &masks, inputs, 2)?;
        let value = inputs.get(1)?;
        let value = if builder.ty(value).count() == 1 { builder.reshape_to_scalar(value)? } else { value };
        let mut part = if style == Style::Scalars || selection.indices.is_empty() {
            let sizes = selection.slice_scalars(builder)?;
            let (old, value) = (selection.sliced(builder)?, builder.broadcast(value, &sizes)?);
            let value = builder.reshape(value, &builder.shape(old))?;
            if combine == ADD { builder.add(old, value)? } else { value }
        } else {
            let old = selection.sliced(builder)?;
            let (axes, indices) = selection.joint_indices(builder, old, style)?;
            scatter(builder, old, &axes, &indices, value, combine)?
        };
        for (done, slice) in selection.slices.iter().enumerate().rev() {
            let whole = selection.slices[..done].iter().try_fold(selection.data, |x, slice| slice.of(builder, x))?;
            part = slice.replace(builder, whole, part)?;
        }
        builder.reshape(part, &builder.shape(inputs.get(0)?))
    }))
}

/// Combines `value`, which broadcasts to the shape that reading would give, into `x`.
fn scatter(
    builder: &mut Builder,
    x: Value,
    axes: &[usize],
    indices: &[Value],
    value: Value,
    combine: Combine,
) -> Result<Value> {
    let order = fronted(axes, builder.rank(x));
    let index_rank = indices.iter().map(|&index| builder.rank(index)).max().unwrap_or(0);
    let (first, value_rank) = (result_axis(axes).unwrap_or(0), builder.rank(x) - axes.len() + index_rank);
    let value = builder.with_rank(value, value_rank)?;
    let value = builder.transpose(value, &fronted(&(first..first + index_rank).collect::<Vec<_>>(), value_rank))?;
    let rows = builder.transpose(x, &order)?;
    let rows = builder.scatter_nd(rows, indices, value, combine)?;
    builder.transpose(rows, &shape::invert(&order))
}

/// Reads one element along an axis for each position of the others, or with a third input writes it.
fn one_hot(node: &mut Node) -> Result<Action> {
    let axis = node.integer(0)?;
    Ok(Action::lower(move |builder, inputs| {
        let [x, index] = inputs.first()?;
        let axis = builder.axis(x, axis)?;
        let mut sizes = builder.shape(x);
        sizes[axis] = Size::ONE;
        let index = builder.reshape(index, &sizes)?;
        match inputs.optional(2)? {
            Some(value) => builder.scatter_elements(x, index, value, axis, SET),
            None => builder.gather_elements(x, index, axis),
        }
    }))
}

/// The last axis of the second input holds a whole position in the first.
fn remap(_: &mut Node) -> Result<Action> {
    Ok(Action::lower(|builder, inputs| {
        let [x, map] = inputs.first()?;
        let last = builder.axis(map, -1)?;
        let parts = builder.split(map, last, &vec![1; builder.rank(x)])?;
        let values = builder.gather_nd(x, &parts, 0)?;
        builder.squeeze(values, last)
    }))
}
