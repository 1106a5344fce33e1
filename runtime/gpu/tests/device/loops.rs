//! Loops, and the buffers that they walk through, in schedules that are written out step by step.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use megenginelite_gpu::{Api, Compiler, Executable, Gpu, Input, Instance, Output};
use megenginelite_graph::op::{MatMul, ReduceMode};
use megenginelite_graph::schedule::{Buffer, Layout, Loop, Moving, Operand, Step};
use megenginelite_graph::{Constant, DType, ErrorKind, Expr, Mode, Op, Result, Schedule, Tensor, TensorType, Watch};

use crate::{in_child, read_report};

const WIDTH: usize = 8;
const ROW_BYTES: usize = 4 * WIDTH;

fn floats(buffer: usize, shape: &[usize]) -> Operand {
    Operand { buffer, dtype: DType::F32, layout: Layout::contiguous(shape) }
}

fn step(op: Op, inputs: &[Operand], output: Operand) -> Arc<Step> {
    Arc::new(Step { op, inputs: inputs.into(), output, origin: "node".into() })
}

fn binary(mode: Mode) -> Op {
    Op::Map(Expr::of_mode(mode, &[DType::F32; 2]).unwrap())
}

fn moving(within: usize, rows: usize, first: usize, reversed: bool) -> Buffer {
    Buffer::Moving(Moving { within, bytes: ROW_BYTES, start: 0, stride: ROW_BYTES, rows, first, reversed })
}

fn numbers(rows: usize, seed: usize) -> Vec<f32> {
    (0..rows * WIDTH).map(|at| ((at * at + seed) % 7) as f32 - 3.0).collect()
}

fn tensor(rows: usize, seed: usize) -> Tensor {
    Tensor::from_slice(&[rows, WIDTH], &numbers(rows, seed)).unwrap()
}

/// The state starts as the second row of a constant. Each trip rotates it, adds a row of the input, and writes its sum
/// with a row of a table to the output, from the last row to the first. The second output is the last state.
fn recurrence(trips: usize) -> Schedule {
    // A step without the batch's axis keeps the loop from becoming one launch.
    recurrence_copying(trips, &[WIDTH])
}

fn recurrence_copying(trips: usize, shape: &[usize]) -> Schedule {
    let rotation: Vec<_> = (0..WIDTH * WIDTH).map(|at| f32::from((at / WIDTH + 1) % WIDTH == at % WIDTH)).collect();
    let buffers = vec![
        Buffer::Input(0),
        Buffer::Output(0),
        Buffer::Output(1),
        Buffer::Viewed(Constant::new(tensor(2, 1))),
        Buffer::Table(tensor(trips, trips)),
        Buffer::Constant(Constant::new(Tensor::from_slice(&[WIDTH, WIDTH], &rotation).unwrap())),
        Buffer::Temporary { bytes: 2 * ROW_BYTES },
        Buffer::Temporary { bytes: ROW_BYTES },
        moving(6, 2, 0, false),
        moving(6, 2, 1, false),
        moving(0, trips, 0, false),
        moving(4, trips, 0, false),
        moving(1, trips, trips - 1, true),
        Buffer::Temporary { bytes: ROW_BYTES },
    ];
    let row = |buffer| floats(buffer, &[1, WIDTH]);
    let row_at = |buffer, at| Operand { layout: Layout { offset: at * WIDTH, ..row(0).layout }, ..row(buffer) };
    let copy = || Op::Map(Expr::identity(DType::F32));
    let steps = vec![
        step(copy(), &[row_at(3, 1)], row(6)),
        step(Op::MatMul(MatMul { epilogue: Expr::identity(DType::F32) }), &[row(8), floats(5, &[WIDTH; 2])], row(7)),
        step(binary(Mode::Add), &[row(7), row(10)], row(9)),
        step(binary(Mode::Add), &[row(9), row(11)], row(13)),
        step(copy(), &[floats(13, shape)], floats(12, shape)),
        step(copy(), &[row_at(6, trips % 2)], row(2)),
    ];
    let ty = |rows| TensorType::new(DType::F32, [rows, WIDTH]).unwrap();
    let (loops, limits) = (vec![Loop { steps: 1..5, trips }], Default::default());
    Schedule { inputs: vec![ty(trips)], outputs: vec![ty(trips), ty(1)], buffers, steps, loops, decodes: false, limits }
}

fn expected(trips: usize, input: &[f32]) -> Vec<Vec<f32>> {
    let (mut state, mut rows) = (numbers(2, 1)[WIDTH..].to_vec(), Vec::new());
    for (x, table) in input.chunks(WIDTH).zip(numbers(trips, trips).chunks(WIDTH)) {
        state.rotate_right(1);
        state.iter_mut().zip(x).for_each(|(state, x)| *state += x);
        rows.insert(0, state.iter().zip(table).map(|(state, table)| state + table).collect::<Vec<_>>());
    }
    vec![rows.concat(), state]
}

fn run(
    instance: &mut Instance,
    executable: &Arc<Executable>,
    input: &[f32],
    watch: &mut Watch,
) -> Result<Vec<Vec<f32>>> {
    let mut results: Vec<_> = executable.outputs().iter().map(|ty| vec![f32::NAN; ty.count()]).collect();
    let mut outputs: Vec<_> = results.iter_mut().map(|result| Output::Host(bytemuck::cast_slice_mut(result))).collect();
    instance.run(executable, &[Input::Host(bytemuck::cast_slice(input))], &mut outputs, watch)?;
    Ok(results)
}

fn open() -> (Compiler, Instance) {
    let gpu = Gpu::open(Api::Hip, 0).unwrap();
    (Compiler::new(&gpu), Instance::new(&gpu).unwrap())
}

#[test]
#[ignore = "needs the stand-in"]
fn loops_of_several_lengths_take_turns_and_come_to_be_replayed() {
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("report");
    if in_child(&[("HIP_STANDIN_REPORT", &report)]).is_some() {
        return assert_eq!(read_report(&report)["calls"]["hipGraphLaunch"], 2 * 4);
    }
    let (compiler, mut instance) = open();
    // The longest has tables so large that its graph keeps them.
    let plans = [530, 1, 2, 7].map(|trips| (trips, Arc::new(compiler.compile(&recurrence(trips)).unwrap())));
    for (round, (trips, executable)) in plans.iter().cycle().take(4 * plans.len()).enumerate() {
        let input = numbers(*trips, round);
        assert_eq!(run(&mut instance, executable, &input, &mut Watch::default()).unwrap(), expected(*trips, &input));
    }
}

#[test]
#[ignore = "needs a HIP device or the stand-in"]
fn a_plan_does_not_grow_with_its_trips_and_a_profile_sums_them() {
    let (compiler, mut instance) = open();
    let compile = |trips| Arc::new(compiler.compile(&recurrence(trips)).unwrap());
    let [first, short, long] = [3, 5, 100_001].map(compile);
    assert_eq!((long.own_bytes(), long.compile_time()), (short.own_bytes(), Duration::ZERO));
    assert!(first.own_bytes() >= short.own_bytes() + first.weight_bytes());

    let (input, mut times) = (numbers(5, 0), Vec::new());
    for _ in 0..2 {
        times.clear();
        let result = run(&mut instance, &short, &input, &mut Watch { cancelled: None, times: Some(&mut times) });
        assert_eq!((result.unwrap(), times.len()), (expected(5, &input), 6));
    }
}

#[test]
#[ignore = "needs a HIP device or the stand-in"]
fn a_loop_over_independent_rows_is_one_launch() {
    let (compiler, mut instance) = open();
    for trips in [7, 530] {
        let executable = Arc::new(compiler.compile(&recurrence_copying(trips, &[1, WIDTH])).unwrap());
        assert_eq!(executable.kernels().len(), 3, "with the copies before and after");
        let input = numbers(trips, 0);
        assert_eq!(run(&mut instance, &executable, &input, &mut Watch::default()).unwrap(), expected(trips, &input));
    }
}

#[test]
#[ignore = "needs a HIP device or the stand-in"]
fn an_endless_loop_can_be_cancelled_and_the_next_run_is_right() {
    let (compiler, mut instance) = open();
    let mut endless = recurrence(4);
    endless.loops[0].trips = usize::MAX;
    let [endless, short] = [endless, recurrence(4)].map(|schedule| Arc::new(compiler.compile(&schedule).unwrap()));
    let input = numbers(4, 0);
    // The second time, a modest loop would be recorded.
    for _ in 0..2 {
        let cancelled = AtomicBool::new(false);
        let outcome = std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(2));
                cancelled.store(true, Ordering::Relaxed);
            });
            run(&mut instance, &endless, &input, &mut Watch { cancelled: Some(&cancelled), times: None })
        });
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Cancelled);
    }
    assert_eq!(run(&mut instance, &short, &input, &mut Watch::default()).unwrap(), expected(4, &input));
}

#[test]
#[ignore = "needs a HIP device or the stand-in"]
fn no_kernel_spans_the_start_of_a_loop() {
    // The squares are made once, though each trip overwrites what they were made from.
    let buffers = vec![
        Buffer::Input(0),
        Buffer::Output(0),
        Buffer::Temporary { bytes: ROW_BYTES },
        Buffer::Temporary { bytes: ROW_BYTES },
    ];
    let (row, one) = (|buffer| floats(buffer, &[1, WIDTH]), floats(1, &[1, 1]));
    let spread = Operand { layout: one.layout.broadcast(&[1, WIDTH]), ..one };
    let steps = vec![
        step(Op::Map(Expr::identity(DType::F32)), &[row(0)], row(2)),
        step(binary(Mode::Mul), &[row(2), row(2)], row(3)),
        step(Op::Reduce { mode: ReduceMode::Sum, axis: 1 }, &[row(3)], one),
        step(binary(Mode::Add), &[row(0), spread], row(2)),
    ];
    let [inputs, outputs] = [WIDTH, 1].map(|width| vec![TensorType::new(DType::F32, [1, width]).unwrap()]);
    let loops = vec![Loop { steps: 2..4, trips: 3 }];
    let schedule = Schedule { inputs, outputs, buffers, steps, loops, decodes: false, limits: Default::default() };
    let ((compiler, mut instance), input) = (open(), numbers(1, 0));
    let executable = Arc::new(compiler.compile(&schedule).unwrap());
    let squares: f32 = input.iter().map(|x| x * x).sum();
    assert_eq!(run(&mut instance, &executable, &input, &mut Watch::default()).unwrap(), [[squares]]);
}

#[test]
#[ignore = "needs a HIP device or the stand-in"]
fn a_row_outside_its_buffer_is_refused() {
    let mut schedule = recurrence(3);
    schedule.buffers[10] = moving(0, 4, 0, false);
    assert_eq!(open().0.compile(&schedule).err().map(|error| error.kind()), Some(ErrorKind::Internal));
}
