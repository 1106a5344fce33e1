//! Rounding to floats of 8 and 4 bits. The results are held in f16, as stored weights of those types are.

use megenginelite_graph::{Builder, DType, Mode, Result, Value};

use crate::lower::formula::formula;
use crate::onnx::element::SmallFloat;

/// To the nearest value, and halves to the even one. With `saturate`, what is too large becomes the largest.
pub fn round_to(builder: &mut Builder, x: Value, format: SmallFloat, saturate: bool) -> Result<Value> {
    let SmallFloat { mantissa, least_normal, largest, overflow } = format;
    let overflow = overflow.filter(|_| !saturate);
    let least_normal = builder.scalar(least_normal, DType::F32)?;
    formula(builder, [x, least_normal], |[x, mut power]| {
        let x = x.cast(DType::F32);
        let x = if overflow.is_some() { x } else { x.clamp(-largest, largest) };
        // The greatest power of two that is not above the value, found by halving the range: a logarithm is not exact.
        for exponent in [16, 8, 4, 2, 1] {
            let higher = power * f64::from(1 << exponent);
            power = higher.le(x.abs()).select(higher, power);
        }
        let spacing = power / f64::from(1 << mantissa);
        let rounded = (x / spacing).unary(Mode::RoundEven) * spacing;
        overflow.map_or(rounded, |beyond| rounded.abs().gt(largest).select(rounded * beyond, rounded)).cast(DType::F16)
    })
}
