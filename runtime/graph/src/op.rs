//! The operator set. Every operator has one output.

mod sampling;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use sampling::{BinPoints, Border, Filter, RoiAlign, Sample};

use crate::{Constant, Expr, Extent, Graph, IntoSize, Result, Scalar, Size, Table, ensure};

/// An operator of a graph, whose sizes may be open.
pub type GraphOp = Op<Size>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op<S: Extent = usize> {
    /// The graph's input with this number.
    Input(usize),
    Constant(Constant),
    Table(Arc<Table>),
    /// An expression of the inputs, which broadcast against each other.
    Map(Expr),
    Conv(Conv<S>),
    MatMul(MatMul),
    Pool(Pool<S>),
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
    /// The first `count` of the i64 positions that sort the last axis. Equal elements keep their order; NaN is greatest.
    Argsort {
        descending: bool,
        count: S,
    },
    /// Along the last axis.
    Softmax {
        log: bool,
    },
    Norm(Norm),
    Attention(Attention<S>),
    /// Inputs `data, indices` (i32 or i64): `axis` is replaced by the indices' shape. A negative index counts from
    /// the end, and one out of range is an error.
    Gather {
        axis: usize,
    },
    /// Inputs `data`, then indices of one dtype for each of its first axes. They broadcast to one shape, which replaces
    /// those axes. Each is as for `Gather`.
    GatherNd,
    /// Inputs as for `GatherNd`, then updates of the type that it gives: `data` with the updates combined into what it
    /// reads, in row-major order.
    Scatter(Combine),
    /// Inputs `data, starts [count]` (i64) and `weights [count, taps]` in the data's accumulator dtype. Element `i` of
    /// `axis` is the sum of `weights[i, t]` times the data's element `starts[i] + t * step`, or the nearest one that
    /// there is. A weight of 0 adds nothing, even of an infinity.
    Resample {
        axis: usize,
        step: S::Signed,
    },
    Sample(Sample),
    RoiAlign(RoiAlign),
    Reshape(Vec<S>),
    /// Axis `i` of the output is axis `order[i]` of the input.
    Transpose(Vec<usize>),
    /// One range for each axis.
    Slice(Vec<Range<S>>),
    Broadcast(Vec<S>),
    Concat {
        axis: usize,
    },
    /// Its own value means nothing: `ScanOutput`s read its results.
    Scan(Scan),
    /// The body's output with this number: a state after the last trip, or else every trip's value, stacked in the
    /// order of the sequences.
    ScanOutput(usize),
}

/// Runs `body` for each row of its sequences.
///
/// Its inputs are the first states, then sequences `[trips, ..]`, then what every trip reads whole. The body takes the
/// same, with one row of each sequence. It gives the next states, and then the values to collect.
#[derive(Clone, Debug)]
pub struct Scan {
    pub body: Arc<Graph>,
    pub states: usize,
    /// At least 1.
    pub sequences: usize,
    /// Whether the last rows come first.
    pub reversed: bool,
}

impl PartialEq for Scan {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.body, &other.body)
    }
}

impl Eq for Scan {}

impl Hash for Scan {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.body).hash(state);
    }
}

/// The elements `start, start + step, ...`, `count` of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Range<S = usize> {
    pub start: S,
    pub step: usize,
    pub count: S,
}

impl<S: Extent> Range<S> {
    pub fn all(count: S) -> Self {
        Self { start: S::ZERO, step: 1, count }
    }
}

/// How a kernel slides along one spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window<S = usize> {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pad_before: S,
    pub pad_after: S,
}

impl Window {
    /// Stride 1, no dilation, no padding.
    pub const fn dense(size: usize) -> Self {
        Self { size, stride: 1, dilation: 1, pad_before: 0, pad_after: 0 }
    }

    /// The input position that `tap` reads for `output`; `None` in the padding.
    #[inline]
    pub fn source(&self, output: usize, tap: usize, input: usize) -> Option<usize> {
        (output * self.stride + tap * self.dilation).checked_sub(self.pad_before).filter(|&at| at < input)
    }
}

impl<S: Extent> Window<S> {
    /// The same window with other padding.
    pub fn padded(self, before: impl IntoSize, after: impl IntoSize) -> Window<Size> {
        let Self { size, stride, dilation, .. } = self;
        Window { size, stride, dilation, pad_before: before.into(), pad_after: after.into() }
    }

    /// As a graph holds it.
    pub fn sized(self) -> Window<Size> {
        self.padded(self.pad_before, self.pad_after)
    }

    /// The distance from the first tap to just past the last.
    pub fn extent(&self) -> usize {
        (self.size - 1) * self.dilation + 1
    }

    /// Checks that every field is small enough for index arithmetic in 64 bits, and not 0 where that is meaningless.
    pub fn check(&self) -> Result<()> {
        let Self { size, stride, dilation, pad_before, pad_after } = *self;
        ensure!(size.min(stride).min(dilation) > 0, InvalidModel, "a kernel size, stride or dilation is 0");
        for part in [stride.into(), size.saturating_mul(dilation).into(), pad_before, pad_after] {
            let fits = S::ZERO <= part && part < S::from(1_usize << 30);
            ensure!(fits, InvalidModel, "a kernel size, stride or padding of {part} is too large");
        }
        Ok(())
    }

    /// How many whole windows fit in `input` elements and the padding.
    pub fn output(&self, input: S) -> Result<S> {
        self.check()?;
        let (padded, extent) = (input + self.pad_before + self.pad_after, S::from(self.extent()));
        ensure!(padded >= extent, InvalidModel, "a kernel of {extent} exceeds {padded} elements");
        Ok((padded - extent) / S::from(self.stride) + S::ONE)
    }
}

/// Cross-correlation with zero padding. Inputs `data [n, h, w, c], weights [out, kh, kw, c / groups]`, then the
/// epilogue's; output `[n, oh, ow, out]`. Dtypes and the epilogue are as for [`MatMul`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv<S = usize> {
    /// Height, then width.
    pub window: [Window<S>; 2],
    pub groups: usize,
    pub epilogue: Expr,
    /// Whether each result must be the plain sum over its own window: exact for whole numbers, and untouched by a huge
    /// or infinite value elsewhere. This rules out Winograd's method, and weights that are filled up with zeros.
    pub local_error: bool,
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
pub struct Pool<S = usize> {
    pub window: [Window<S>; 2],
    pub output: [S; 2],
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
    /// The i32 sum of u8 or i8. Only [`sum_bytes`](crate::passes::sum_bytes) makes it, so a GPU never sees it.
    SumOfBytes,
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

/// `softmax(scale * q k^T + mask) v`, with scores in at least f32.
///
/// Inputs `q [batch, queries, heads, d], k [batch, keys, kv_heads, d], v [batch, keys, kv_heads, dv]`, and optionally
/// a mask (of their dtype, or f32) that broadcasts to `[batch, heads, queries, keys]`. Output
/// `[batch, queries, heads, dv]`. Head `h` reads key head `h / (heads / kv_heads)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention<S: Extent = usize> {
    pub scale: Scalar,
    /// With `Some(offset)`, query `i` sees only the keys `j <= i + offset`.
    pub causal: Option<S::Signed>,
    pub unseen: Unseen,
}

/// What a query gives whose scores are all minus infinity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unseen {
    /// As the attention operators of both formats define it.
    Zero,
    /// As a plain softmax does.
    Nan,
}

impl Op {
    /// The operator as a graph holds it.
    pub fn sized(&self) -> GraphOp {
        self.map_sizes(Size::from, Size::from)
    }
}

impl GraphOp {
    /// The operator with `value` of each size.
    pub fn evaluate(&self, value: impl Fn(Size) -> i64) -> Op {
        self.map_sizes(|size| value(size) as usize, &value)
    }

    /// The operator, if it is the same for the whole family.
    pub fn fixed(&self) -> Option<Op> {
        let is_open = std::cell::Cell::new(false);
        let op = self.evaluate(|size| {
            is_open.set(is_open.get() || size.fixed().is_none());
            size.present()
        });
        (!is_open.get()).then_some(op)
    }
}

impl<S: Extent> Op<S> {
    fn map_sizes<T: Extent>(&self, count: impl Fn(S) -> T + Copy, signed: impl Fn(S::Signed) -> T::Signed) -> Op<T> {
        let window = |Window { size, stride, dilation, pad_before, pad_after }| Window {
            size,
            stride,
            dilation,
            pad_before: count(pad_before),
            pad_after: count(pad_after),
        };
        let range = |&Range { start, step, count: length }| Range { start: count(start), step, count: count(length) };
        match *self {
            Self::Input(index) => Op::Input(index),
            Self::Constant(ref constant) => Op::Constant(constant.clone()),
            Self::Table(ref table) => Op::Table(table.clone()),
            Self::Map(ref expr) => Op::Map(expr.clone()),
            Self::Conv(Conv { window: windows, groups, ref epilogue, local_error }) => {
                Op::Conv(Conv { window: windows.map(window), groups, epilogue: epilogue.clone(), local_error })
            }
            Self::MatMul(ref product) => Op::MatMul(product.clone()),
            Self::Pool(Pool { window: windows, output, mode }) => {
                Op::Pool(Pool { window: windows.map(window), output: output.map(count), mode })
            }
            Self::Reduce { mode, axis } => Op::Reduce { mode, axis },
            Self::Cumulative { product, axis } => Op::Cumulative { product, axis },
            Self::Argsort { descending, count: kept } => Op::Argsort { descending, count: count(kept) },
            Self::Softmax { log } => Op::Softmax { log },
            Self::Norm(ref norm) => Op::Norm(norm.clone()),
            Self::Attention(Attention { scale, causal, unseen }) => {
                Op::Attention(Attention { scale, causal: causal.map(&signed), unseen })
            }
            Self::Gather { axis } => Op::Gather { axis },
            Self::GatherNd => Op::GatherNd,
            Self::Scatter(combine) => Op::Scatter(combine),
            Self::Resample { axis, step } => Op::Resample { axis, step: signed(step) },
            Self::Sample(sample) => Op::Sample(sample),
            Self::RoiAlign(align) => Op::RoiAlign(align),
            Self::Reshape(ref shape) => Op::Reshape(shape.iter().copied().map(count).collect()),
            Self::Transpose(ref order) => Op::Transpose(order.clone()),
            Self::Slice(ref ranges) => Op::Slice(ranges.iter().map(range).collect()),
            Self::Broadcast(ref shape) => Op::Broadcast(shape.iter().copied().map(count).collect()),
            Self::Concat { axis } => Op::Concat { axis },
            Self::Scan(ref scan) => Op::Scan(scan.clone()),
            Self::ScanOutput(index) => Op::ScanOutput(index),
        }
    }

    /// Whether it only says which elements of its one input to read.
    pub fn is_view(&self) -> bool {
        matches!(self, Self::Reshape(_) | Self::Transpose(_) | Self::Slice(_) | Self::Broadcast(_))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Input(_) => "Input",
            Self::Constant(_) => "Constant",
            Self::Table(_) => "Table",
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
            Self::GatherNd => "GatherNd",
            Self::Scatter(_) => "Scatter",
            Self::Resample { .. } => "Resample",
            Self::Sample(_) => "Sample",
            Self::RoiAlign(_) => "RoiAlign",
            Self::Reshape(_) => "Reshape",
            Self::Transpose(_) => "Transpose",
            Self::Slice(_) => "Slice",
            Self::Broadcast(_) => "Broadcast",
            Self::Concat { .. } => "Concat",
            Self::Scan(_) => "Scan",
            Self::ScanOutput(_) => "ScanOutput",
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
impl<S: Extent> fmt::Display for Op<S> {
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
