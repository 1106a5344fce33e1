//! Operators that read or write at positions given by a tensor.

use megenginelite_graph::op::Combine;
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Value, bail, ensure};

use super::{Operator, op};
use crate::lower::formula::formula;
use crate::lower::sample::positions;
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("Gather", 2, gather),
    op("GatherElements", 2, gather_elements),
    op("GatherND", 2, gather_nd),
    op("ReverseSequence", 2, reverse_sequence),
    op("Scatter", 3, scatter_elements),
    op("ScatterElements", 3, scatter_elements),
    op("ScatterND", 3, scatter_nd),
    op("TensorScatter", 3, tensor_scatter),
];

fn gather(site: &mut Site) -> Result<Action> {
    let axis = site.int_or("axis", 0)?;
    Ok(Action::lower(move |builder, args| {
        let [x, indices] = args.first()?;
        builder.gather(x, indices, builder.axis(x, axis)?)
    }))
}

fn gather_elements(site: &mut Site) -> Result<Action> {
    let axis = site.int_or("axis", 0)?;
    Ok(Action::lower(move |builder, args| {
        let [x, indices] = args.first()?;
        builder.gather_elements(x, indices, builder.axis(x, axis)?)
    }))
}

/// One index tensor for each entry of the last axis of `indices`, which address axes of `x`.
fn coordinates(builder: &mut Builder, x: Value, indices: Value) -> Result<Vec<Value>> {
    let last = builder.axis(indices, -1)?;
    let count = builder.pinned_size(indices, last)?;
    ensure!(
        (1..=builder.rank(x)).contains(&count),
        InvalidModel,
        "{count} coordinates cannot address {}",
        builder.ty(x)
    );
    builder.split(indices, last, &vec![1; count])?.into_iter().map(|part| builder.squeeze(part, last)).collect()
}

fn gather_nd(site: &mut Site) -> Result<Action> {
    let batch_axes = site.count_unless_zero("batch_dims")?.unwrap_or(0);
    Ok(Action::lower(move |builder, args| {
        let [x, indices] = args.first()?;
        let (coordinates, rank) = (coordinates(builder, x, indices)?, builder.rank(indices) - 1);
        let batch = (0..batch_axes).map(|axis| positions(builder, DType::I64, builder.size(x, axis)?, axis, rank));
        let all = [batch.collect::<Result<_>>()?, coordinates].concat();
        builder.gather_nd(x, &all, 0)
    }))
}

/// Combines updates into data, given as `[data, updates]`.
type Scatter<'a> = dyn Fn(&mut Builder, [Value; 2], Combine) -> Result<Value> + 'a;

/// How the updates of one element and its old value become its new one.
#[derive(Clone, Copy)]
enum Reduction {
    Plain(Combine),
    Mean,
}

impl Reduction {
    fn read(site: &mut Site) -> Result<Self> {
        use Combine::{Add, Max, Min, Mul, Replace};
        use Reduction::{Mean, Plain};
        let choices = [
            ("none", Plain(Replace)),
            ("add", Plain(Add)),
            ("mul", Plain(Mul)),
            ("min", Plain(Min)),
            ("max", Plain(Max)),
            ("mean", Mean),
        ];
        site.choice("reduction", &choices)
    }

    fn apply(self, builder: &mut Builder, operands: [Value; 2], scatter: &Scatter) -> Result<Value> {
        let dtype = builder.dtype(operands[0]);
        match self {
            Self::Plain(Combine::Add) if dtype == DType::Bool => scatter(builder, operands, Combine::Max),
            Self::Plain(Combine::Mul) if dtype == DType::Bool => scatter(builder, operands, Combine::Min),
            Self::Plain(combine) => scatter(builder, operands, combine),
            Self::Mean => {
                let wide = match dtype {
                    DType::U64 => dtype,
                    _ if dtype.is_float() => dtype.accumulator(),
                    _ => DType::I64,
                };
                let [x, updates] = operands;
                let values = [builder.cast(x, wide)?, builder.cast(updates, wide)?];
                let ones = [builder.full(1, wide, &builder.shape(x))?, builder.full(1, wide, &builder.shape(updates))?];
                let totals = [scatter(builder, values, Combine::Add)?, scatter(builder, ones, Combine::Add)?];
                let means = builder.map(if dtype.is_float() { Mode::Div } else { Mode::FloorDiv }, &totals)?;
                builder.cast(means, dtype)
            }
        }
    }
}

fn scatter_elements(site: &mut Site) -> Result<Action> {
    let (axis, reduction) = (site.int_or("axis", 0)?, Reduction::read(site)?);
    Ok(Action::update(move |builder, args| {
        let [x, indices, updates] = args.first()?;
        reduction.apply(builder, [x, updates], &|builder, [x, updates], combine| {
            builder.scatter_elements(x, indices, updates, builder.axis(x, axis)?, combine)
        })
    }))
}

fn scatter_nd(site: &mut Site) -> Result<Action> {
    let reduction = Reduction::read(site)?;
    Ok(Action::update(move |builder, args| {
        let [x, indices, updates] = args.first()?;
        let coordinates = coordinates(builder, x, indices)?;
        reduction.apply(builder, [x, updates], &|builder, [x, updates], combine| {
            builder.scatter_nd(x, &coordinates, updates, combine)
        })
    }))
}

/// Writes `update` into `cache` along `axis`, from the position in `starts` of each entry of the first axis.
pub fn write_cache(
    builder: &mut Builder,
    [cache, update, starts]: [Value; 3],
    axis: usize,
    circular: bool,
) -> Result<Value> {
    ensure!(axis > 0, InvalidModel, "the sequence axis cannot be the batch axis");
    let (capacity, rank) = (builder.size(cache, axis)?, axis + 1);
    let steps = positions(builder, DType::I64, builder.size(update, axis)?, axis, rank)?;
    let starts = builder.along_axis(starts, 0, rank)?;
    let places = formula(builder, [starts, steps], |[start, step]| {
        let place = start.cast(DType::I64) + step;
        if circular { place.binary(Mode::Mod, capacity) } else { place.lt(0.0).select(capacity, place) }
    })?;
    let before = (0..axis).map(|outer| positions(builder, DType::I64, builder.size(cache, outer)?, outer, rank));
    let indices = [before.collect::<Result<_>>()?, vec![places]].concat();
    builder.scatter_nd(cache, &indices, update, Combine::Replace)
}

fn tensor_scatter(site: &mut Site) -> Result<Action> {
    let (axis, circular) = (site.int_or("axis", -2)?, site.choice("mode", &[("linear", false), ("circular", true)])?);
    Ok(Action::lower(move |builder, args| {
        let [cache, update] = args.first()?;
        let starts = args.optional(2)?.map_or_else(|| builder.scalar(0, DType::I64), Ok)?;
        write_cache(builder, [cache, update, starts], builder.axis(cache, axis)?, circular)
    }))
}

fn reverse_sequence(site: &mut Site) -> Result<Action> {
    let (batch_axis, time_axis) = match (site.int_or("batch_axis", 1)?, site.int_or("time_axis", 0)?) {
        (0, 1) => (0, 1),
        (1, 0) => (1, 0),
        axes => bail!(InvalidModel, "the batch and time axes cannot be {axes:?}"),
    };
    Ok(Action::lower(move |builder, args| {
        let [x, lengths] = args.first()?;
        let times = positions(builder, DType::I64, builder.size(x, time_axis)?, time_axis, 2)?;
        let lengths = builder.along_axis(lengths, batch_axis, 2)?;
        let mut indices = [positions(builder, DType::I64, builder.size(x, batch_axis)?, batch_axis, 2)?; 2];
        indices[time_axis] =
            formula(builder, [times, lengths], |[time, length]| time.lt(length).select(length - time - 1.0, time))?;
        builder.gather_nd(x, &indices, 0)
    }))
}
