//! The test cases of a `.mge` file that was dumped with `input_data=`.

use std::fs::File;
use std::io::Read;

use anyhow::{Result, ensure};
use megenginelite_engine::formats::{self, ReadOptions};

use crate::array::Array;
use crate::shapes::Declared;
use crate::{args, session};

/// For each case, an array for each input.
pub fn test_cases(inputs: &[Declared], model: &args::Model) -> Result<Vec<Vec<Array>>> {
    // Reading a large model once more would cost time and memory, and a pipe cannot be read twice.
    if !model.path.is_file() {
        return Ok(Vec::new());
    }
    let mut start = Vec::new();
    File::open(&model.path)?.take(32).read_to_end(&mut start)?;
    if ![formats::TEST_CARRIER, formats::PACKED_TAG].iter().any(|tag| start.starts_with(tag))
        && model.cryption.is_none()
    {
        return Ok(Vec::new());
    }
    let cases = session::with_plain_model(model, |bytes| formats::test_cases(bytes, &ReadOptions::default()))?;
    let mut sorted_names: Vec<_> = inputs.iter().map(|input| &input.name).collect();
    sorted_names.sort();
    let in_model_order = |case: &Vec<_>| {
        ensure!(case.len() == inputs.len(), "a test case has {} inputs, and the model {}", case.len(), inputs.len());
        let stored = |input: &Declared| &case[sorted_names.partition_point(|name| **name < input.name)];
        Ok(inputs.iter().map(stored).map(Array::from_runtime).collect())
    };
    cases.iter().map(in_model_order).collect()
}
