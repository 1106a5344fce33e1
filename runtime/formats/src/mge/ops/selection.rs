//! Operators that choose elements by a condition.

use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Result, Scalar, Size, Tensor, TensorType, ensure, shape, sizes};

use crate::lower::formula::formula;
use crate::lower::types::counted;
use crate::mge::node::Node;
use crate::mge::spec::{NO_PARAM, Spec, op};

pub(super) const OPERATORS: &[Spec] = &[
    op("Where", NO_PARAM, (3, 3), choose),
    op("MaskedFill", 93, (2, 2), masked_fill),
    op("CondTake", 25, (2, 2), cond_take).outputs(2).quantized().on_host(),
    op("NonZero", NO_PARAM, (1, 1), non_zero).on_host(),
];

fn choose(_: &mut Node) -> Result<Action> {
    Ok(Action::lower(|builder, inputs| builder.select(inputs.get(0)?, inputs.get(1)?, inputs.get(2)?)))
}

/// The mask covers the leading axes.
fn masked_fill(node: &mut Node) -> Result<Action> {
    let fill = node.float(0.0)?;
    Ok(Action::lower(move |builder, inputs| {
        let [x, mask] = inputs.first()?;
        let mut sizes = builder.shape(mask);
        ensure!(builder.shape(x).starts_with(&sizes), InvalidModel, "the mask does not match the leading axes");
        sizes.resize(builder.rank(x), Size::ONE);
        let mask = builder.reshape(mask, &sizes)?;
        formula(builder, [mask, x], |[mask, x]| mask.select(fill, x))
    }))
}

/// The i32 row-major positions of the elements that pass `test`.
fn positions_where(x: &Tensor, test: impl Fn(f64) -> bool) -> Result<Tensor> {
    ensure!(i32::try_from(x.count()).is_ok(), Limit, "the positions in {} do not fit i32", x.ty());
    let passing = || (0..x.count()).filter(|&position| test(x.get(position).to_f64()));
    Tensor::build(TensorType::new(DType::I32, [passing().count()])?, |positions: &mut [i32]| {
        positions.iter_mut().zip(passing()).for_each(|(slot, position)| *slot = position as i32);
        Ok(())
    })
}

/// Gives the elements whose mask compares as asked with a number, and their positions.
fn cond_take(node: &mut Node) -> Result<Action> {
    const TESTS: [fn(f64, f64) -> bool; 6] = [
        |difference, epsilon| difference.abs() < epsilon,
        |difference, epsilon| difference.is_nan() || difference.abs() >= epsilon,
        |difference, _| difference < 0.0,
        |difference, _| difference <= 0.0,
        |difference, _| difference > 0.0,
        |difference, _| difference >= 0.0,
    ];
    let (test, number, epsilon) = (node.choice("mode", &TESTS, 0)?, node.float(0.0)?, node.float(1e-6)?);
    let action = Action::host(move |inputs| {
        let [x, mask]: [Tensor; 2] = inputs.first()?;
        ensure!(x.shape() == mask.shape(), InvalidModel, "the data and the mask differ in shape");
        let number = Scalar::Float(number).cast(mask.dtype()).to_f64();
        let epsilon = if mask.dtype().is_float() { epsilon } else { 0.5 };
        let positions = positions_where(&mask, |element| test(element - number, epsilon))?;
        let taken = positions.as_slice::<i32>()?;
        let values = Tensor::from_fn(positions.ty().with_dtype(x.dtype()), |at| x.get(taken[at] as usize))?;
        Ok([values, positions])
    });
    Ok(action.with_types(|builder, inputs, count| {
        [builder.dtype(inputs.get(0)?), DType::I32].into_iter().map(|dtype| counted(dtype, &[], count, &[])).collect()
    }))
}

/// Gives one row of indices for each axis.
fn non_zero(_: &mut Node) -> Result<Action> {
    let action = Action::host(|inputs| {
        let x: Tensor = inputs.get(0)?;
        let (positions, strides) = (positions_where(&x, |element| element != 0.0)?, shape::strides(x.shape()));
        let positions = positions.as_slice::<i32>()?;
        Tensor::from_fn(TensorType::new(DType::I32, [strides.len(), positions.len()])?, |at| {
            let (axis, position) = (at / positions.len(), positions[at % positions.len()] as usize);
            Scalar::Int((position / strides[axis] % x.shape()[axis]) as i128)
        })
    });
    Ok(action.with_types(|builder, inputs, count| {
        Ok(vec![counted(DType::I32, &sizes![builder.rank(inputs.get(0)?)], count, &[])?])
    }))
}
