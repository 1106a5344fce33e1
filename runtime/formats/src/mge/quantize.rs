//! Conversions between the file's dtypes, computed on the plain ones that store them.

use megenginelite_graph::{Builder, DType, Result, Value};

use super::dtype::{Kind, Quantized};
use crate::lower::formula::{Term, formula};

/// The numbers that `x` stands for: f32 if it is quantized, else `x` itself.
pub(super) fn dequantize(builder: &mut Builder, x: Value, quantized: Option<Quantized>) -> Result<Value> {
    let Some(Quantized { scale, zero_point, .. }) = quantized else { return Ok(x) };
    formula(builder, [x], |[x]| shifted(x.cast(DType::F32), -zero_point) * f64::from(scale))
}

/// `x`, whose dtype is `from` if it is quantized, as `to`.
pub(super) fn convert(builder: &mut Builder, x: Value, from: Option<Quantized>, to: Kind) -> Result<Value> {
    if from.is_some() && from == to.quantized() {
        return Ok(x);
    }
    let real = dequantize(builder, x, from)?;
    let Kind::Quantized(to) = to else { return builder.cast(real, to.storage()) };
    // The greatest i32 that f32 holds.
    const GREATEST: f64 = 2_147_483_520.0;
    let (low, high) = to.range();
    formula(builder, [real], |[real]| {
        let steps = (real.cast(DType::F32) / f64::from(to.scale)).round();
        shifted(steps, to.zero_point).clamp(low, high.min(GREATEST)).cast(to.storage)
    })
}

fn shifted(x: Term, by: i32) -> Term {
    if by == 0 { x } else { x + f64::from(by) }
}

/// The zero point as a value of the storage dtype, unless it is 0.
pub(super) fn zero_point(builder: &mut Builder, quantized: Option<Quantized>) -> Result<Option<Value>> {
    let shifted = quantized.filter(|quantized| quantized.zero_point != 0);
    shifted.map(|quantized| builder.scalar(quantized.zero_point, quantized.storage)).transpose()
}

/// Floats as `dtype`, the way picture operators store them: integers are rounded and saturate.
pub(super) fn round_to(builder: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    if !builder.dtype(x).is_float() || dtype.is_float() {
        return builder.cast(x, dtype);
    }
    let (low, high) = dtype.range();
    formula(builder, [x], |[x]| x.round().clamp(low.to_f64(), high.to_f64()).cast(dtype))
}
