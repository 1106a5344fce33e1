//! Checks inputs against what a model declares.

use megenginelite_graph::program::{Dim, Port};
use megenginelite_graph::{Result, TensorType, ensure};

pub(crate) fn check(ports: &[Port], inputs: &[TensorType]) -> Result<()> {
    ensure!(
        ports.len() == inputs.len(),
        InvalidArgument,
        "the model takes {} inputs, not {}",
        ports.len(),
        inputs.len()
    );
    for (port, given) in ports.iter().zip(inputs) {
        let dim_fits = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if fixed != size);
        // A model saved with usual sizes declares no more than its dtype: even another rank may work.
        let shape_fits = |dims: &Vec<Dim>| {
            let is_usual = !dims.is_empty() && dims.iter().all(|dim| matches!(dim, Dim::Usual(_)));
            is_usual || (dims.len() == given.rank() && dims.iter().zip(given.shape()).all(dim_fits))
        };
        let fits = port.dtype.is_none_or(|dtype| dtype == given.dtype()) && port.shape.as_ref().is_none_or(shape_fits);
        ensure!(fits, InvalidArgument, "input {:?} must be {}, but is {given}", port.name, declared(port));
    }
    Ok(())
}

/// The types that the model was saved with, if it gives every size.
pub(crate) fn usual(ports: &[Port]) -> Option<Vec<TensorType>> {
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) | Dim::Usual(size) => Some(*size),
        Dim::Named(_) => None,
    };
    let ty = |port: &Port| {
        let sizes = port.shape.as_ref()?.iter().map(size).collect::<Option<Vec<_>>>()?;
        TensorType::new(port.dtype?, sizes).ok()
    };
    ports.iter().map(ty).collect()
}

/// As in `"data" is f32[1, 4, 8, 8] (saved as f32[1, 3, 8, 8])`.
pub(crate) fn describe(ports: &[Port], inputs: &[TensorType]) -> String {
    let one = |(port, given): (&Port, &TensorType)| format!("{:?} is {given} (saved as {})", port.name, declared(port));
    ports.iter().zip(inputs).take(4).map(one).collect::<Vec<_>>().join(", ")
}

fn declared(port: &Port) -> String {
    let dim = |dim: &Dim| match dim {
        Dim::Fixed(size) | Dim::Usual(size) => size.to_string(),
        Dim::Named(name) if name.is_empty() => "?".to_owned(),
        Dim::Named(name) => name.escape_debug().to_string(),
    };
    let shape = port.shape.as_ref().map(|dims| format!("[{}]", dims.iter().map(dim).collect::<Vec<_>>().join(", ")));
    format!("{}{}", port.dtype.map_or("", |dtype| dtype.name()), shape.unwrap_or_default())
}
