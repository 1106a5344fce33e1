//! The inputs that MegEngine stores after a model that was dumped with `input_data=`.

use megenginelite_graph::{Result, Tensor, ensure, error};

use super::file::File;
use crate::ReadOptions;

/// For each case, a tensor for each input, in the order of the inputs' names. Most models have no case.
pub fn test_cases(bytes: &[u8], options: &ReadOptions) -> Result<Vec<Vec<Tensor>>> {
    let read = || File::read_test_cases(bytes, &options.limits)?.iter().map(|graph| inputs(graph, options)).collect();
    let cases: Result<_> = read();
    cases.map_err(|error| error.context("the model's test cases"))
}

fn inputs(graph: &File, options: &ReadOptions) -> Result<Vec<Tensor>> {
    let mut values = Vec::new();
    for operator in &graph.operators {
        ensure!(!operator.tensors.is_empty(), Unsupported, "a case computes its inputs");
        for stored in &operator.tensors {
            values.push(stored.load(options)?.0.tensor()?);
        }
    }
    let input = |&(number, _): &(usize, _)| {
        values.get(number).cloned().ok_or_else(|| error!(InvalidModel, "a case has no value {number}"))
    };
    graph.outputs.iter().map(input).collect()
}
