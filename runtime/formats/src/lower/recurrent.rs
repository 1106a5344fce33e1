//! What the recurrent layers of both formats share. They project their inputs before the scan, as one large product is
//! faster than one for each step.

use megenginelite_graph::{Builder, Result, Value};

/// `x weights^T + bias`, for weights `[outputs, inputs]`.
pub(crate) fn linear(builder: &mut Builder, x: Value, weights: Value, bias: Option<Value>) -> Result<Value> {
    let weights = builder.transpose_matrix(weights)?;
    let product = builder.matmul(x, weights)?;
    bias.map_or(Ok(product), |bias| builder.add(product, bias))
}

/// The `N` equal parts of the last axis.
pub(crate) fn gates<const N: usize>(builder: &mut Builder, x: Value) -> Result<[Value; N]> {
    let axis = builder.axis(x, -1)?;
    let parts = builder.split(x, axis, &[builder.size(x, axis)? / N; N])?;
    Ok(std::array::from_fn(|gate| parts[gate]))
}
