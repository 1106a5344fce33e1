//! Makes [`Table`]s, and does a model's shape arithmetic on sizes while it is traced.

use std::ops::Range;
use std::sync::Arc;

use crate::op::{Combine, GraphOp, ReduceMode};
use crate::size::{Function, encode};
use crate::{
    Builder, DType, Element, Expr, GraphType, IntoSize, Mode, Op, Result, Scalar, Size, Table, Tensor, TensorType,
    Term, Value, reference, shape, size, with_element,
};

/// A tensor of sizes has at most this many elements: enough for the two pads of each axis.
pub(crate) const MOST_ELEMENTS: usize = 32;

/// A small tensor, element by element, as [`encode`] gives them.
#[derive(Clone)]
pub(super) struct Elements {
    pub ty: crate::TensorType,
    pub sizes: Vec<Size>,
}

impl Builder {
    pub(super) fn add_table(&mut self, table: Table) -> Result<Value> {
        self.check(table.ty())?;
        if table.is_fixed() {
            return self.tensor(table.evaluate(Size::present)?);
        }
        self.push(Op::Table(table.into()), &[])
    }

    /// [`Self::generate`], where the shape and the elements depend on `parameters`. See [`Table`].
    pub fn table<const N: usize>(
        &mut self,
        dtype: DType,
        shape: &[impl IntoSize],
        parameters: [Size; N],
        element: impl Fn(usize, [i64; N]) -> Scalar + Send + Sync + 'static,
    ) -> Result<Value> {
        let rule = move |ty: TensorType, values: &[i64]| {
            let values = std::array::from_fn(|at| values[at]);
            // Tables of indices are the long ones.
            if ty.dtype() != DType::I64 {
                return Tensor::from_fn(ty, |at| element(at, values));
            }
            Tensor::build(ty, |all: &mut [i64]| {
                all.iter_mut().enumerate().for_each(|(at, index)| *index = element(at, values).to_element());
                Ok(())
            })
        };
        self.add_table(Table::of_rule(GraphType::of(dtype, size::list(shape))?, parameters.into(), Arc::new(rule)))
    }

    /// [`Self::table`] for a matrix, whose rows `fill` writes whole.
    pub fn table_of_rows<const N: usize>(
        &mut self,
        dtype: DType,
        shape: [Size; 2],
        parameters: [Size; N],
        fill: impl Fn(usize, [i64; N], &mut [f64]) + Send + Sync + 'static,
    ) -> Result<Value> {
        let rule = move |ty: TensorType, values: &[i64]| {
            const ROWS_AT_ONCE: usize = 64;
            let (values, width) = (std::array::from_fn(|at| values[at]), ty.shape()[1].max(1));
            let mut rows = vec![0.0; ty.count().min(ROWS_AT_ONCE * width)];
            let fill_rows: &dyn Fn(usize, &mut [f64]) = &|first, rows| {
                (first..).zip(rows.chunks_mut(width)).for_each(|(number, row)| fill(number, values, row))
            };
            with_element!(ty.dtype(), T => Tensor::build(ty, |all: &mut [T]| {
                for (batch, elements) in all.chunks_mut(ROWS_AT_ONCE * width).enumerate() {
                    fill_rows(batch * ROWS_AT_ONCE, &mut rows[..elements.len()]);
                    elements.iter_mut().zip(&rows).for_each(|(element, &value)| *element = Element::from_f64(value));
                }
                Ok(())
            }))
        };
        self.add_table(Table::of_rule(GraphType::of(dtype, shape)?, parameters.into(), Arc::new(rule)))
    }

    /// `start, start + step, ...`, `count` of them, cast to `dtype`.
    pub fn arange(&mut self, dtype: DType, start: impl IntoSize, step: i64, count: impl IntoSize) -> Result<Value> {
        let (start, count): (Size, Size) = (start.into(), count.into());
        if count.fixed() == Some(1) {
            return self.size_vector(&[start], dtype);
        }
        self.add_table(Table::of_progression(GraphType::of(dtype, [count])?, start, step))
    }

    /// `0, 1, ..., count - 1`.
    pub fn iota(&mut self, dtype: DType, count: impl IntoSize) -> Result<Value> {
        self.arange(dtype, 0, 1, count)
    }

    /// A value of rank 1, cast to `dtype`.
    pub fn size_vector(&mut self, sizes: &[Size], dtype: DType) -> Result<Value> {
        let vector =
            self.add_table(Table::of_elements(GraphType::of(DType::I64, [sizes.len().into()])?, sizes.into()))?;
        self.cast(vector, dtype)
    }

    /// A value of rank 0, cast to `dtype`.
    pub fn size_scalar(&mut self, size: impl IntoSize, dtype: DType) -> Result<Value> {
        let size: Size = size.into();
        if let Some(number) = size.fixed() {
            return self.scalar(number, dtype);
        }
        let vector = self.size_vector(&[size], dtype)?;
        self.reshape_to_scalar(vector)
    }

    /// A small tensor whose elements are `sizes`, as [`encode`] gives them.
    pub(crate) fn encoded(&mut self, ty: GraphType, sizes: Vec<Size>) -> Result<Value> {
        self.add_table(Table::of_elements(ty, sizes))
    }

    /// The first index, the step and the count, if `indices` are a table of evenly spaced ones.
    pub(super) fn progression(&self, indices: Value) -> Option<(Size, i64, Size)> {
        let node = self.node(indices);
        let source = if let Op::Reshape(_) = node.op { self.node(node.inputs[0]) } else { node };
        let (Op::Table(table), DType::I64) = (&source.op, node.ty.dtype()) else { return None };
        match table.elements() {
            Some(&[only]) => Some((only, 1, Size::ONE)),
            _ => table.progression().map(|(start, step)| (start, step, node.ty.count())),
        }
    }

    /// The elements of a small constant or of a table of sizes.
    pub(super) fn elements(&self, value: Value) -> Result<Option<Elements>> {
        let node = self.node(value);
        Ok(match &node.op {
            Op::Constant(constant) if constant.ty().count() <= MOST_ELEMENTS => Some(Elements::of(&constant.tensor()?)),
            Op::Table(table) => {
                table.elements().zip(node.ty.fixed()).map(|(sizes, ty)| Elements { ty, sizes: sizes.into() })
            }
            _ => None,
        })
    }

    pub(super) fn fold_sizes(&mut self, op: &GraphOp, inputs: &[Value], ty: &GraphType) -> Result<Option<Value>> {
        let is_leaf = |&input: &Value| matches!(self.node(input).op, Op::Constant(_) | Op::Table(_));
        if inputs.is_empty() || !inputs.iter().all(is_leaf) {
            return Ok(None);
        }
        let inputs = inputs.iter().map(|&input| self.elements(input)).collect::<Result<Option<Vec<_>>>>()?;
        let result = inputs.map(|inputs| Elements::apply(op, &inputs, ty)).transpose()?.flatten();
        result.map(|result| self.encoded(result.ty.into(), result.sizes)).transpose()
    }
}

impl Elements {
    pub fn of(tensor: &Tensor) -> Self {
        Self { ty: tensor.ty().clone(), sizes: (0..tensor.count()).map(|at| encode(tensor.get(at)).into()).collect() }
    }

    pub fn pin(&self) -> Result<Tensor> {
        Table::of_elements((&self.ty).into(), self.sizes.clone()).evaluate(Size::pin)
    }

    /// `op` of `inputs`, whose result has type `ty`. `None` if that is more than shape arithmetic.
    pub fn apply(op: &GraphOp, inputs: &[Self], ty: &GraphType) -> Result<Option<Self>> {
        let Some((op, ty)) = op.fixed().zip(ty.fixed().filter(|ty| ty.count() <= MOST_ELEMENTS)) else {
            return Ok(None);
        };
        let sizes = match &op {
            Op::Map(expr) => Some(map(expr, inputs, ty.shape())?),
            &Op::Reduce { mode, .. } if ty.count() == 1 => reduce(mode, &inputs[0].sizes, ty.dtype()),
            Op::Gather { .. } | Op::GatherNd => rearrange(&op, inputs, 1..inputs.len())?,
            Op::Scatter(Combine::Replace) => rearrange(&op, inputs, 1..inputs.len() - 1)?,
            _ if op.is_view() || matches!(op, Op::Concat { .. }) => rearrange(&op, inputs, 0..0)?,
            _ => None,
        };
        Ok(sizes.map(|sizes| Self { ty, sizes }))
    }
}

/// Finds where each element goes by letting the reference move their numbers. The inputs `indices` stay as they are.
fn rearrange(op: &Op, inputs: &[Elements], indices: Range<usize>) -> Result<Option<Vec<Size>>> {
    let (mut sizes, mut numbered) = (Vec::<Size>::new(), Vec::new());
    for (position, input) in inputs.iter().enumerate() {
        if !indices.contains(&position) {
            numbered.push(Tensor::from_fn(input.ty.with_dtype(DType::I64), |at| ((sizes.len() + at) as u64).into())?);
            sizes.extend(&input.sizes);
        } else if input.sizes.iter().all(|index| index.fixed().is_some()) {
            numbered.push(input.pin()?);
        } else {
            return Ok(None);
        }
    }
    let moved = reference::evaluate(op, &numbered)?;
    Ok(Some(moved.as_slice::<i64>()?.iter().map(|&number| sizes[number as usize]).collect()))
}

fn reduce(mode: ReduceMode, sizes: &[Size], dtype: DType) -> Option<Vec<Size>> {
    if !dtype.is_integer() || dtype == DType::U64 {
        return None;
    }
    let mode = match mode {
        ReduceMode::Sum | ReduceMode::SumOfBytes => Mode::Add,
        ReduceMode::Product => Mode::Mul,
        ReduceMode::Min => Mode::Min,
        ReduceMode::Max => Mode::Max,
        ReduceMode::Mean | ReduceMode::ArgMax | ReduceMode::ArgMin => return None,
    };
    let (&first, rest) = sizes.split_first()?;
    rest.iter()
        .try_fold(first, |total, &size| within(arithmetic(mode, &[total, size])?, dtype))
        .map(|total| vec![total])
}

fn map(expr: &Expr, inputs: &[Elements], shape: &[usize]) -> Result<Vec<Size>> {
    let function = Function { expr: expr.clone(), inputs: inputs.iter().map(|input| input.ty.dtype()).collect() };
    let element = |at: usize| {
        let argument = |input: &Elements| {
            let strides = shape::broadcast_strides(input.ty.shape(), &shape::strides(input.ty.shape()), shape);
            input.sizes[shape::offset_of(at, shape, &strides)]
        };
        let arguments: Vec<_> = inputs.iter().map(argument).collect();
        integer_expression(expr, &arguments).map_or_else(|| Size::computed(&function, &arguments), Ok)
    };
    (0..shape.iter().product()).map(element).collect()
}

/// `None` if the expression has floats, wraps around, or uses a mode that sizes lack.
fn integer_expression(expr: &Expr, arguments: &[Size]) -> Option<Size> {
    if expr.terms().iter().any(|(_, dtype)| dtype.is_float() || *dtype == DType::U64) {
        return None;
    }
    let mut values: Vec<Size> = Vec::new();
    for (term, dtype) in expr.terms() {
        values.push(match term {
            Term::Input(index) => arguments[*index],
            Term::Literal(value) => encode(*value).into(),
            Term::Cast(from) if *dtype == DType::Bool => truth(values[*from] != 0),
            Term::Cast(from) => within(values[*from], *dtype)?,
            Term::Apply(Mode::Not, of) if *dtype == DType::Bool => truth(values[of[0]] == 0),
            Term::Apply(Mode::And, of) if *dtype == DType::Bool => truth(values[of[0]] != 0 && values[of[1]] != 0),
            Term::Apply(Mode::Or, of) if *dtype == DType::Bool => truth(values[of[0]] != 0 || values[of[1]] != 0),
            Term::Apply(mode, of) => within(arithmetic(*mode, &shape::permute(&values, of))?, *dtype)?,
        });
    }
    values.pop()
}

fn truth(holds: bool) -> Size {
    i64::from(holds).into()
}

/// `size`, unless it has saturated or `dtype` would wrap it.
fn within(size: Size, dtype: DType) -> Option<Size> {
    let (least, most) = (encode(dtype.range().0), encode(dtype.range().1));
    let fits = if dtype == DType::I64 {
        least < size.present() && size.present() < most
    } else {
        size >= least && size <= most
    };
    fits.then_some(size)
}

fn arithmetic(mode: Mode, arguments: &[Size]) -> Option<Size> {
    Some(match (mode, arguments) {
        (Mode::Neg, &[x]) => -x,
        (Mode::Abs, &[x]) => x.max(-x),
        (Mode::Add, &[a, b]) => a + b,
        (Mode::Sub, &[a, b]) => a - b,
        (Mode::Mul, &[a, b]) => a * b,
        (Mode::FloorDiv, &[a, b]) if b > 0 => a / b,
        (Mode::Mod, &[a, b]) if b > 0 => a % b,
        (Mode::Div, &[a, b]) if b > 0 && a >= 0 => a / b,
        (Mode::Rem, &[a, b]) if b > 0 && a >= 0 => a % b,
        (Mode::Min, &[a, b]) => a.min(b),
        (Mode::Max, &[a, b]) => a.max(b),
        (Mode::Eq, &[a, b]) => truth(a == b),
        (Mode::Ne, &[a, b]) => truth(a != b),
        (Mode::Lt, &[a, b]) => truth(a < b),
        (Mode::Le, &[a, b]) => truth(a <= b),
        (Mode::Select, &[condition, a, b]) => {
            if condition != 0 {
                a
            } else {
                b
            }
        }
        _ => return None,
    })
}
