//! Recurrent layers, unrolled over time.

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

/// Takes the builder, the time, that time's input and the states, and updates the states.
pub(crate) type Step<'a> = dyn FnMut(&mut Builder, usize, Value, &mut [Value]) -> Result<()> + 'a;

/// Runs `step` along `inputs [time, n, ..]`, and returns the first state after each step, as `[time, n, ..]` in the
/// inputs' order. Project the inputs beforehand: one large product is faster than one for each step.
pub(crate) fn scan(
    builder: &mut Builder,
    inputs: Value,
    states: &mut [Value],
    reverse: bool,
    step: &mut Step,
) -> Result<Value> {
    let steps = builder.size(inputs, 0)?;
    builder.limits().check_nodes(steps)?;
    if steps == 0 {
        let one = builder.unsqueeze(states[0], 0)?;
        return builder.narrow(one, 0, 0, 0);
    }
    let mut outputs = vec![states[0]; steps];
    for count in 0..steps {
        let time = if reverse { steps - 1 - count } else { count };
        let input = builder.narrow(inputs, 0, time, 1)?;
        let input = builder.squeeze(input, 0)?;
        step(builder, time, input, states)?;
        outputs[time] = states[0];
    }
    builder.stack(&outputs, 0)
}
