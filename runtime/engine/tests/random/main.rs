//! Random graphs, through every pass and a back end, against the reference with no passes; and over
//! changing shapes, against a fresh load for each.
//!
//! `RANDOM_GRAPHS` sets how many are tried, and `RANDOM_DEVICE` the GPU.

mod generator;
mod open;

use generator::{Data, Random, grow};
use megenginelite_engine::{Device, Model, Options, Session};
use megenginelite_graph::program::{Action, Instruction, Port};
use megenginelite_graph::{Builder, DType, Limits, Program, Tensor, Value, passes, reference};

fn case(seed: u64, data: Data) -> (Program, Vec<Tensor>) {
    let mut random = Random(seed ^ 0x9e37_79b9_7f4a_7c15);
    let shape = [random.pick(&[1, 1, 2]), random.pick(&[1, 3, 4, 8, 18]), 1 + random.below(12), 1 + random.below(12)];
    let finite = (1..100).map(|step| f64::from(step).sin());
    let mostly_finite: Vec<_> = finite.cycle().take(400).chain([f64::INFINITY, f64::NEG_INFINITY]).collect();
    let mut input = || match data {
        Data::Real => random.tensor(&shape, 1.0),
        Data::Whole if seed.is_multiple_of(2) => random.drawn(&shape, &[0.0, 1.0, 1.0]),
        Data::Whole => random.drawn(&shape, &[-3.0, 0.0, 1.0, 2.0, 41.0]),
        Data::Infinite => random.drawn(&shape, &mostly_finite),
    };
    let (inputs, steps) = (vec![input(), input()], 2 + random.below(20));
    let mut builder = Builder::default();
    let values = inputs.iter().map(|input| builder.input(input.ty().clone()).unwrap()).collect();
    let output_count = grow(&mut builder, values, seed, steps, data).len();

    (program(output_count, move |builder, inputs| grow(builder, inputs, seed, steps, data)), inputs)
}

/// One of two inputs.
fn program(
    output_count: usize,
    grow: impl Fn(&mut Builder, Vec<Value>) -> Vec<Value> + Send + Sync + 'static,
) -> Program {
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
        action: Action::lower(move |builder, inputs| Ok(grow(builder, inputs.all()?))),
    });
    program
}

fn seeds(default_count: u64) -> std::ops::Range<u64> {
    0..std::env::var("RANDOM_GRAPHS").map_or(default_count, |count| count.parse().unwrap())
}

fn assert_close(results: &[Tensor], expected: &[Tensor], tolerance: f32, case: std::fmt::Arguments) {
    assert_eq!(results.len(), expected.len());
    for (result, expected) in results.iter().zip(expected) {
        assert_eq!(result.ty(), expected.ty(), "{case}");
        let (result, expected) = (result.as_slice::<f32>().unwrap(), expected.as_slice::<f32>().unwrap());
        let finite = expected.iter().filter(|value| value.is_finite());
        let tolerance = tolerance * finite.fold(1.0, |greatest: f32, value| greatest.max(value.abs()));
        for (at, (found, wanted)) in result.iter().zip(expected).enumerate() {
            assert!(
                found == wanted || (found.is_nan() && wanted.is_nan()) || (found - wanted).abs() <= tolerance,
                "{found} at {at}, not {wanted}: {case}"
            );
        }
    }
}

fn check(data: Data, default_count: u64, run: impl Fn(Program, &[Tensor]) -> megenginelite_graph::Result<Vec<Tensor>>) {
    for seed in seeds(default_count) {
        let (mut program, inputs) = case(seed, data);
        program.local_errors = data == Data::Infinite;
        let types: Vec<_> = inputs.iter().map(|input| input.ty().clone()).collect();
        let graph = program.trace(&types, Limits::default()).unwrap().unwrap();
        let expected = reference::run_graph(&graph, &inputs).unwrap();
        let results = run(program, &inputs).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{graph}"));
        assert_close(
            &results,
            &expected,
            if data == Data::Whole { 0.0 } else { 1e-4 },
            format_args!("seed {seed}\n{graph}"),
        );
    }
}

fn check_on(device: &Device, data: Data, default_count: u64) {
    check(data, default_count, |program, inputs| {
        let model = Model::from_program(program, Options { device: device.clone(), ..Default::default() })?;
        Session::new(model, Some(2), None)?.run_tensors(inputs)
    });
}

/// Two shapes with 0, 1, equal lengths, and both sides of the edges of vectors and tiles.
fn changing_shapes(random: &mut Random, channels: usize) -> [[usize; 4]; 2] {
    const LENGTHS: [usize; 24] =
        [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 47, 63, 64, 65, 128, 129];
    let (batch, long) = (random.pick(&[1, 1, 1, 2, 2, 3]), random.pick(&LENGTHS));
    let short = if long <= 17 && random.below(4) == 0 { long } else { random.pick(&LENGTHS[1..7]) };
    let first = [batch, channels, long, short];
    [first, if random.below(4) == 0 { [batch, channels, random.pick(&LENGTHS[..14]), short] } else { first }]
}

/// Returns how many runs there were, and how many of them had a new shape and needed no trace.
fn check_changing_shapes_on(device: &Device, default_count: u64, shapes: usize) -> [usize; 2] {
    let (options, mut counts) = (Options { device: device.clone(), ..Default::default() }, [0, 0]);
    for seed in seeds(default_count) {
        let mut random = Random(seed ^ 0x5851_f42d_4c95_7f2d);
        let (steps, channels) = (2 + random.below(14), random.pick(&open::CHANNELS));
        let program = program(2, move |builder, inputs| open::grow(builder, inputs, seed, steps).into());
        let load =
            || Session::new(Model::from_program(program.clone(), options.clone()).unwrap(), Some(2), None).unwrap();
        let (mut session, mut seen) = (load(), std::collections::HashSet::new());
        for _ in 0..shapes {
            let (shapes, traces) = (changing_shapes(&mut random, channels), session.model().traces());
            let inputs = shapes.map(|shape| random.tensor(&shape, 1.0));
            let run = |session: &mut Session| {
                session.run_tensors(&inputs).unwrap_or_else(|error| panic!("seed {seed}, {shapes:?}: {error}"))
            };
            assert_close(&run(&mut session), &run(&mut load()), 1e-4, format_args!("seed {seed}, {shapes:?}"));
            counts =
                [counts[0] + 1, counts[1] + usize::from(seen.insert(shapes) && session.model().traces() == traces)];
        }
    }
    counts
}

fn gpu() -> Device {
    let id = std::env::var("RANDOM_DEVICE").unwrap_or_else(|_| "hip:0".into());
    Device::open(id.parse().unwrap()).unwrap()
}

#[test]
fn changing_shapes_on_the_cpu_agree_with_a_fresh_load() {
    let [runs, untraced] = check_changing_shapes_on(&Device::Cpu, 120, 40);
    assert!(4 * untraced > runs, "only {untraced} of {runs} runs took a new shape from an earlier trace");
}

#[test]
#[ignore = "needs a GPU, or the HIP stand-in and a C++ compiler"]
fn changing_shapes_on_a_gpu_agree_with_a_fresh_load() {
    let [runs, untraced] = check_changing_shapes_on(&gpu(), 6, 24);
    assert!(8 * untraced > runs, "only {untraced} of {runs} runs took a new shape from an earlier trace");
}

#[test]
fn passes_keep_the_results() {
    check(Data::Real, 500, |program, inputs| {
        let types: Vec<_> = inputs.iter().map(|input| input.ty().clone()).collect();
        let graph = program.trace(&types, Limits::default())?.unwrap();
        reference::run_graph(&passes::fuse(&passes::restructure(&graph)?)?, inputs)
    });
}

#[test]
fn the_cpu_agrees_with_the_reference() {
    check_on(&Device::Cpu, Data::Real, 1000);
}

#[test]
fn the_cpu_is_exact_on_whole_numbers() {
    check_on(&Device::Cpu, Data::Whole, 500);
}

#[test]
fn the_cpu_keeps_infinities_local() {
    check_on(&Device::Cpu, Data::Infinite, 500);
}

#[test]
#[ignore = "needs a GPU, or the HIP stand-in and a C++ compiler"]
fn a_gpu_agrees_with_the_reference() {
    for (data, count) in [(Data::Real, 15), (Data::Whole, 5), (Data::Infinite, 5)] {
        check_on(&gpu(), data, count);
    }
}
