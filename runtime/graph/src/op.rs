//! The operator set. Every operator has one output.

use std::fmt;

use crate::{Constant, Expr, Result, Scalar, ensure, error};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The graph's input with this number.
    Input(usize),
    Constant(Constant),
    /// An expression of the inputs, which broadcast against each other.
    Map(Expr),
    Conv(Conv),
    MatMul(MatMul),
    Pool(Pool),
    /// Keeps `axis`, with size 1.
    Reduce {
        mode: ReduceMode,
        axis: usize,
    },
    /// Inclusive running sums, or products, along `axis`.
    Cumulative {
        product: bool,
        axis: usize,
    },
    /// The i64 positions that sort the last axis. Equal elements keep their order; NaN is greatest.
    Argsort {
        descending: bool,
    },
    /// Along the last axis.
    Softmax {
        log: bool,
    },
    Norm(Norm),
    Attention(Attention),
    /// Inputs `data, indices` (i32 or i64): `axis` is replaced by the indices' shape. A negative index counts from
    /// the end, and one out of range is an error.
    Gather {
        axis: usize,
    },
    /// Inputs `data [n, ..], indices [m], updates [m, ..]`: `data` with row `indices[i]` combined with `updates[i]`,
    /// in order of `i`. Indices are as for `Gather`.
    Scatter(Combine),
    Reshape(Vec<usize>),
    /// Axis `i` of the output is axis `order[i]` of the input.
    Transpose(Vec<usize>),
    /// One range for each axis.
    Slice(Vec<Range>),
    Broadcast(Vec<usize>),
    Concat {
        axis: usize,
    },
}

/// The elements `start, start + step, ...`, `count` of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    pub start: usize,
    pub step: usize,
    pub count: usize,
}

impl Range {
    pub fn all(count: usize) -> Self {
        Self { start: 0, step: 1, count }
    }
}

/// How a kernel slides along one spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pad_before: usize,
    pub pad_after: usize,
}

impl Window {
    /// Stride 1, no dilation, no padding.
    pub const fn dense(size: usize) -> Self {
        Self { size, stride: 1, dilation: 1, pad_before: 0, pad_after: 0 }
    }

    /// The distance from the first tap to just past the last.
    pub fn extent(&self) -> usize {
        (self.size - 1) * self.dilation + 1
    }

    /// Checks that every field is small enough for index arithmetic in 64 bits, and not 0 where that is meaningless.
    pub fn check(&self) -> Result<()> {
        let Self { size, stride, dilation, pad_before, pad_after } = *self;
        ensure!(size.min(stride).min(dilation) > 0, InvalidModel, "a kernel size, stride or dilation is 0");
        let largest = stride.max(size.saturating_mul(dilation)).max(pad_before).max(pad_after);
        ensure!(largest < 1 << 30, InvalidModel, "a kernel size, stride or padding of {largest} is too large");
        Ok(())
    }

    /// How many whole windows fit in `input` elements and the padding.
    pub fn output(&self, input: usize) -> Result<usize> {
        self.check()?;
        let padded = input + self.pad_before + self.pad_after;
        let room = padded.checked_sub(self.extent());
        let room =
            room.ok_or_else(|| error!(InvalidModel, "a kernel of {} exceeds {padded} elements", self.extent()))?;
        Ok(room / self.stride + 1)
    }

    /// The input position that `tap` reads for `output`; `None` in the padding.
    #[inline]
    pub fn source(&self, output: usize, tap: usize, input: usize) -> Option<usize> {
        (output * self.stride + tap * self.dilation).checked_sub(self.pad_before).filter(|&at| at < input)
    }
}

/// Cross-correlation with zero padding. Inputs `data [n, h, w, c], weights [out, kh, kw, c / groups]`, then the
/// epilogue's; output `[n, oh, ow, out]`. Dtypes and the epilogue are as for [`MatMul`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    /// Height, then width.
    pub window: [Window; 2],
    pub groups: usize,
    pub epilogue: Expr,
}

/// Inputs `a [.., m, k], b [.., k, n]` of one rank, whose batch axes broadcast, then the epilogue's.
///
/// Both have one dtype, or `a` is u8 or i8 and `b` is i8. Products are summed in the dtype's
/// [accumulator](crate::DType::accumulator).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MatMul {
    /// Makes the output. Its input 0 is the sum; its input `i` is the node's input `i + 1`, broadcast to the output.
    pub epilogue: Expr,
}

/// Input `[n, h, w, c]`, output `[n, output[0], output[1], c]`. The last windows may reach past the padding.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pool {
    pub window: [Window; 2],
    pub output: [usize; 2],
    pub mode: PoolMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PoolMode {
    /// Padding is ignored; a window with nothing else gives the dtype's least value.
    Max,
    /// Floats only. Divides by the taps on data (a window with none gives 0).
    Average,
    /// Floats only. Divides by the taps on data or padding.
    AverageWithPadding,
}

/// Half floats are accumulated in f32, and integers wrap. `Max` and `Min` give NaN if any element is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReduceMode {
    Sum,
    /// Floats only.
    Mean,
    Product,
    Max,
    Min,
    /// The i64 position of the first greatest element, or of the first NaN.
    ArgMax,
    /// The i64 position of the first least element, or of the first NaN.
    ArgMin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    Replace,
    Add,
    Mul,
    Min,
    Max,
}

/// Layer or RMS normalisation of the last axis, with statistics in at least f32.
///
/// Inputs `data [.., n], scale [n], bias [n]`, and optionally a residual like `data` that is added first. The scale
/// and bias have the data's dtype, or both are f32.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Norm {
    /// Whether the mean is subtracted (layer norm) or not (RMS norm).
    pub centre: bool,
    pub epsilon: Scalar,
}

/// `softmax(scale * q k^T + mask) v`, with scores in at least f32. A query that sees no key gives zeros.
///
/// Inputs `q [batch, queries, heads, d], k [batch, keys, kv_heads, d], v [batch, keys, kv_heads, dv]`, and optionally
/// a mask (of their dtype, or f32) that broadcasts to `[batch, heads, queries, keys]`. Output
/// `[batch, queries, heads, dv]`. Head `h` reads key head `h / (heads / kv_heads)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub scale: Scalar,
    /// With `Some(offset)`, query `i` sees only the keys `j <= i + offset`.
    pub causal: Option<i64>,
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Input(_) => "Input",
            Self::Constant(_) => "Constant",
            Self::Map(_) => "Map",
            Self::Conv(_) => "Conv",
            Self::MatMul(_) => "MatMul",
            Self::Pool(_) => "Pool",
            Self::Reduce { .. } => "Reduce",
            Self::Cumulative { .. } => "Cumulative",
            Self::Argsort { .. } => "Argsort",
            Self::Softmax { .. } => "Softmax",
            Self::Norm(Norm { centre: true, .. }) => "LayerNorm",
            Self::Norm(_) => "RMSNorm",
            Self::Attention(_) => "Attention",
            Self::Gather { .. } => "Gather",
            Self::Scatter(_) => "Scatter",
            Self::Reshape(_) => "Reshape",
            Self::Transpose(_) => "Transpose",
            Self::Slice(_) => "Slice",
            Self::Broadcast(_) => "Broadcast",
            Self::Concat { .. } => "Concat",
        }
    }

    pub fn epilogue(&self) -> Option<&Expr> {
        match self {
            Self::Conv(Conv { epilogue, .. }) | Self::MatMul(MatMul { epilogue }) => Some(epilogue),
            _ => None,
        }
    }

    pub fn epilogue_mut(&mut self) -> Option<&mut Expr> {
        match self {
            Self::Conv(Conv { epilogue, .. }) | Self::MatMul(MatMul { epilogue }) => Some(epilogue),
            _ => None,
        }
    }
}

/// A short description for plans and profiles, such as `Conv 3x3/2 + add, max`.
impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        if let Self::Conv(Conv { window: [rows, columns], .. }) | Self::Pool(Pool { window: [rows, columns], .. }) =
            self
        {
            write!(f, " {}x{}", rows.size, columns.size)?;
            match (rows.stride, columns.stride) {
                (1, 1) => {}
                (down, across) if down == across => write!(f, "/{down}")?,
                (down, across) => write!(f, "/{down}x{across}")?,
            }
        }
        match self {
            Self::Map(expr) => write!(f, " {expr}")?,
            Self::Conv(Conv { groups, .. }) if *groups > 1 => write!(f, " in {groups} groups")?,
            Self::Pool(Pool { mode, .. }) => write!(f, " {mode:?}")?,
            Self::Reduce { mode, .. } => write!(f, " {mode:?}")?,
            _ => {}
        }
        match self.epilogue() {
            Some(epilogue) if !epilogue.is_identity() => write!(f, " + {epilogue}"),
            _ => Ok(()),
        }
    }
}
