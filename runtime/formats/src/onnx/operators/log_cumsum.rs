//! `LogCumSumExp`. Each prefix has a scale of its own, which a running sum of exponentials would lose.

use megenginelite_graph::program::Action;
use megenginelite_graph::{Result, Tensor, shape};

use super::{Operator, host};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[host("LogCumSumExp", 1, log_cumsum_exp)];

fn log_add_exp(a: f64, b: f64) -> f64 {
    // Two equal infinities have no difference.
    let gap = if a == b { 0.0 } else { (a - b).abs() };
    a.max(b) + (-gap).exp().ln_1p()
}

fn log_cumsum_exp(site: &mut Site) -> Result<Action> {
    let axis = site.int_or("axis", 0)?;
    Ok(Action::host(move |args| {
        let x = args.get(0)?;
        let [_, length, inner] = shape::around(x.shape(), shape::axis(axis, x.shape().len())?);
        let mut values = x.to_vec::<f64>()?;
        for at in (0..values.len()).filter(|at| at / inner % length > 0) {
            values[at] = log_add_exp(values[at - inner], values[at]);
        }
        Tensor::from_fn(x.ty().clone(), |at| values[at].into())
    }))
}
