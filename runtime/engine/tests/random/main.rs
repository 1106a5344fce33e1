//! Random graphs, through every pass and a back end, against the reference with no passes.
//!
//! `RANDOM_GRAPHS` sets how many are tried, and `RANDOM_DEVICE` the GPU.

mod generator;

use generator::{Random, grow};
use megenginelite_engine::{Device, Model, Options, Session};
use megenginelite_graph::program::{Action, Instruction, Port};
use megenginelite_graph::{Builder, DType, Limits, Program, Tensor, passes, reference};

fn case(seed: u64) -> (Program, Vec<Tensor>) {
    let mut random = Random(seed ^ 0x9e37_79b9_7f4a_7c15);
    let shape = [random.pick(&[1, 1, 2]), random.pick(&[1, 3, 4, 8, 18]), 1 + random.below(12), 1 + random.below(12)];
    let (inputs, steps) = (vec![random.tensor(&shape, 1.0), random.tensor(&shape, 1.0)], 2 + random.below(20));
    let mut builder = Builder::default();
    let values = inputs.iter().map(|input| builder.input(input.ty().clone()).unwrap()).collect();
    let output_count = grow(&mut builder, values, seed, steps).len();

    let mut program = Program::default();
    let mut ports = |count| -> Vec<_> {
        (0..count)
            .map(|n| Port { name: format!("{n}"), slot: program.slot(), dtype: Some(DType::F32), shape: None })
            .collect()
    };
    (program.inputs, program.outputs) = (ports(2), ports(output_count));
    program.instructions.push(Instruction {
        name: "all".into(),
        operator: "Random".into(),
        inputs: program.inputs.iter().map(|port| port.slot).collect(),
        outputs: program.outputs.iter().map(|port| port.slot).collect(),
        action: Action::lower(move |builder, inputs| Ok(grow(builder, inputs.all()?, seed, steps))),
    });
    (program, inputs)
}

fn check(default_count: u64, run: impl Fn(Program, &[Tensor]) -> megenginelite_graph::Result<Vec<Tensor>>) {
    for seed in 0..std::env::var("RANDOM_GRAPHS").map_or(default_count, |count| count.parse().unwrap()) {
        let (program, inputs) = case(seed);
        let types: Vec<_> = inputs.iter().map(|input| input.ty().clone()).collect();
        let graph = program.trace(&types, Limits::default()).unwrap().unwrap();
        let expected = reference::run_graph(&graph, &inputs).unwrap();
        let results = run(program, &inputs).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{graph}"));
        assert_eq!(results.len(), expected.len());
        for (result, expected) in results.iter().zip(&expected) {
            assert_eq!(result.ty(), expected.ty(), "seed {seed}\n{graph}");
            let (result, expected) = (result.as_slice::<f32>().unwrap(), expected.as_slice::<f32>().unwrap());
            let tolerance = 1e-4 * expected.iter().fold(1.0, |greatest: f32, value| greatest.max(value.abs()));
            for (at, (found, wanted)) in result.iter().zip(expected).enumerate() {
                assert!((found - wanted).abs() <= tolerance, "seed {seed}: {found} at {at}, not {wanted}\n{graph}");
            }
        }
    }
}

fn check_on(device: &Device, default_count: u64) {
    check(default_count, |program, inputs| {
        let model = Model::from_program(program, Options { device: device.clone(), ..Default::default() })?;
        Session::new(model, Some(2), None)?.run_tensors(inputs)
    });
}

#[test]
fn passes_keep_the_results() {
    check(500, |program, inputs| {
        let types: Vec<_> = inputs.iter().map(|input| input.ty().clone()).collect();
        let graph = program.trace(&types, Limits::default())?.unwrap();
        reference::run_graph(&passes::fuse(&passes::restructure(&graph)?)?, inputs)
    });
}

#[test]
fn the_cpu_agrees_with_the_reference() {
    check_on(&Device::Cpu, 1000);
}

#[test]
#[ignore = "needs a GPU, or the HIP stand-in and a C++ compiler"]
fn a_gpu_agrees_with_the_reference() {
    let id = std::env::var("RANDOM_DEVICE").unwrap_or_else(|_| "hip:0".into());
    check_on(&Device::open(id.parse().unwrap()).unwrap(), 15);
}
