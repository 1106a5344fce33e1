//! Elementwise operators. Operands broadcast, and must already have one dtype.

use crate::op::GraphOp;
use crate::{Builder, DType, Expr, GraphType, IntoSize, Mode, Op, Result, Scalar, Value};

macro_rules! binary {
    ($($name:ident $mode:ident),*) => {$(
        pub fn $name(&mut self, a: Value, b: Value) -> Result<Value> {
            self.map(Mode::$mode, &[a, b])
        }
    )*};
}

impl Builder {
    pub fn map(&mut self, mode: Mode, inputs: &[Value]) -> Result<Value> {
        let dtypes: Vec<_> = inputs.iter().map(|&input| self.dtype(input)).collect();
        self.push(Op::Map(Expr::of_mode(mode, &dtypes)?), inputs)
    }

    pub fn unary(&mut self, mode: Mode, x: Value) -> Result<Value> {
        self.map(mode, &[x])
    }

    binary!(add Add, sub Sub, mul Mul, div Div, min Min, max Max);

    /// `mode(x, number)`, with the number cast to the dtype of `x`.
    pub fn map_scalar(&mut self, mode: Mode, x: Value, number: impl Into<Scalar>) -> Result<Value> {
        let number = self.scalar(number, self.dtype(x))?;
        self.map(mode, &[x, number])
    }

    /// `mode(number, x)`, with the number cast to the dtype of `x`.
    pub fn scalar_map(&mut self, mode: Mode, number: impl Into<Scalar>, x: Value) -> Result<Value> {
        let number = self.scalar(number, self.dtype(x))?;
        self.map(mode, &[number, x])
    }

    /// `mode(x, size)`, with the size cast to the dtype of `x`.
    pub fn map_size(&mut self, mode: Mode, x: Value, size: impl IntoSize) -> Result<Value> {
        let size = self.size_scalar(size, self.dtype(x))?;
        self.map(mode, &[x, size])
    }

    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Result<Value> {
        self.map(Mode::Select, &[condition, a, b])
    }

    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.push(Op::Map(Expr::conversion(self.dtype(x), dtype)), &[x])
    }

    pub fn relu(&mut self, x: Value) -> Result<Value> {
        self.map_scalar(Mode::Max, x, 0)
    }

    pub fn clamp(&mut self, x: Value, low: impl Into<Scalar>, high: impl Into<Scalar>) -> Result<Value> {
        let raised = self.map_scalar(Mode::Max, x, low)?;
        self.map_scalar(Mode::Min, raised, high)
    }

    /// A `Map` broadcasts by itself, so it reads what was broadcast, and does no more work than that needs.
    pub(super) fn map_before_broadcast(
        &mut self,
        op: &GraphOp,
        inputs: &[Value],
        ty: &GraphType,
    ) -> Result<Option<Value>> {
        let sources = inputs.iter().map(|&input| self.before_broadcast(input)).collect::<Result<Vec<_>>>()?;
        if sources == inputs {
            return Ok(None);
        }
        let mapped = self.push(op.clone(), &sources)?;
        self.broadcast(mapped, ty.shape()).map(Some)
    }

    /// What `x` was broadcast from, or else `x`.
    pub(crate) fn before_broadcast(&mut self, x: Value) -> Result<Value> {
        let node = self.node(x);
        match (&node.op, node.constant().and_then(|constant| constant.recipe())) {
            (Op::Broadcast(_), _) => Ok(node.inputs[0]),
            (_, Some((Op::Broadcast(_), [source]))) => self.constant(source.clone()),
            _ => Ok(x),
        }
    }
}
