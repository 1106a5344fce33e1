//! `--save-nodes`: every node's output, from a run of its own, as fused kernels keep none of them.

use std::path::Path;

use anyhow::Result;
use megenginelite_engine::formats::{self, ReadOptions};
use megenginelite_engine::{self as engine, Device, Model, Options};

use crate::args;
use crate::array::Array;
use crate::files::{atomic, npz};
use crate::session::{self, Session};

pub fn save(path: &Path, session: &Session, args: &args::Session) -> Result<()> {
    let read = ReadOptions {
        folder: args.model.path.parent().map(Path::to_owned),
        overridden: session.network.inputs().iter().map(|input| input.name.clone()).collect(),
        intermediates: true,
        ..ReadOptions::default()
    };
    let program = session::with_plain_model(&args.model, |bytes| formats::read(bytes, &read))?;
    let device = Device::open(session.network.device().to_string().parse()?)?;
    let options = Options {
        device,
        precision: session::precision(&args.model),
        allows_tf32: session::allows_tf32(&args.model),
        ..Options::default()
    };
    let model = Model::from_program(program, options)?;

    let inputs = session.inputs.iter().map(|input| Array::from_tensor(input)?.to_runtime());
    let mut run = engine::Session::new(model.clone(), Some(session.network.threads()), None)?;
    let values = run.run_tensors(&inputs.collect::<Result<Vec<_>>>()?)?;
    let named =
        model.outputs().iter().zip(values).map(|(port, value)| (port.name.clone(), Array::from_runtime(&value)));
    let mut arrays: Vec<_> = named.collect();
    // The model's own outputs go last, so that the first array that differs is nearest to the cause.
    let own_outputs = session.network.outputs().len().min(arrays.len());
    arrays.rotate_left(own_outputs);
    arrays.retain(|(_, array)| !array.bytes.is_empty());
    atomic::write(path, |out| npz::write(out, &arrays))
}
