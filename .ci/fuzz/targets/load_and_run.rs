//! A model of either format, loaded and run on the CPU with inputs of the shapes that it declares.
#![no_main]

use megenginelite::{DType, Device, Dim, DynTensor, ErrorKind, Limit, Network, Result};

const LARGEST_INPUT: usize = 1 << 14;

fn load_and_run(bytes: &[u8]) -> Result<()> {
    let builder = Network::builder().device(Device::Cpu).threads(1);
    let builder = builder.limit(Limit::MemoryBytes, 1 << 20).limit(Limit::Nodes, 5000).limit(Limit::LoopTrips, 100);
    let mut network = builder.load_from_memory(bytes)?;
    for (position, input) in network.inputs().to_vec().into_iter().enumerate() {
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 2 };
        let shape: Vec<_> = input.dims.iter().flatten().map(size).collect();
        let count = shape.iter().fold(1_usize, |count, &size| count.saturating_mul(size));
        if count > LARGEST_INPUT {
            return Ok(());
        }
        // Small integers, which serve as indices and sizes.
        let dtype = input.dtype.unwrap_or(DType::F32);
        let values =
            (0..count * dtype.size()).map(|at| if at % dtype.size() == 0 { bytes[at % bytes.len()] % 2 } else { 0 });
        network.set_input(position, &DynTensor::from_bytes(dtype, shape, &values.collect::<Vec<_>>())?)?;
    }
    network.run()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = load_and_run(bytes) {
        assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
    }
});
