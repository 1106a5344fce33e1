//! Schedules made by hand: loops, the kinds of buffers, and plans that build on an earlier one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use megenginelite_cpu::{Cpu, Executable, Options, ThreadPool};
use megenginelite_graph::op::{MatMul, Window};
use megenginelite_graph::schedule::{Buffer, Layout, Loop, Moving, Operand, Step};
use megenginelite_graph::{
    AlignedBytes, Constant, DType, ErrorKind, Expr, Limits, Mode, Op, Result, Schedule, Tensor, TensorType, Watch,
    reference,
};

use crate::case::{Case, SUMS, difference, run};

const WIDTH: usize = 24;

fn floats(buffer: usize, shape: &[usize], offset: usize) -> Operand {
    Operand { buffer, dtype: DType::F32, layout: Layout { offset, ..Layout::contiguous(shape) } }
}

fn step(op: Op, inputs: &[Operand], output: Operand) -> Arc<Step> {
    Arc::new(Step { op, inputs: inputs.to_vec(), output, origin: "test".into() })
}

fn map(mode: Mode) -> Op {
    Op::Map(Expr::of_mode(mode, &vec![DType::F32; mode.arity()]).unwrap())
}

fn copy() -> Op {
    Op::Map(Expr::identity(DType::F32))
}

fn product() -> Op {
    Op::MatMul(MatMul { epilogue: Expr::identity(DType::F32) })
}

fn ty(shape: &[usize]) -> TensorType {
    TensorType::new(DType::F32, shape).unwrap()
}

fn compile(schedule: Schedule) -> Result<Executable> {
    Cpu::new(Options::default())?.compile(schedule, &ThreadPool::new(1, None)?, None)
}

fn rows(within: usize, rows: usize, first: usize, reversed: bool) -> Buffer {
    Buffer::Moving(Moving { within, bytes: 4 * WIDTH, start: 0, stride: 4 * WIDTH, rows, first, reversed })
}

/// `state = tanh(state * weights + x[t])`, from a state of `start`, with every state as the output. The rows of `x`
/// are in `source`.
fn recurrence(source: Buffer, weights: &Tensor, start: &Tensor, trips: usize, reversed: bool) -> Schedule {
    let (row, first) = (|buffer| floats(buffer, &[1, WIDTH], 0), if reversed { trips - 1 } else { 0 });
    let buffers = vec![
        source,
        Buffer::Output(0),
        Buffer::Constant(Constant::new(weights.clone())),
        Buffer::Table(start.clone()),
        Buffer::Temporary { bytes: 8 * WIDTH },
        rows(4, 2, 0, false),
        rows(4, 2, 1, false),
        rows(0, trips, first, reversed),
        rows(1, trips, first, reversed),
        Buffer::Temporary { bytes: 4 * WIDTH },
        Buffer::Temporary { bytes: 4 * WIDTH },
        Buffer::Temporary { bytes: 4 * WIDTH },
    ];
    // The last temporary is first used after the state's last use, and so would take its place but for the loop.
    let steps = vec![
        step(copy(), &[row(3)], row(4)),
        step(product(), &[row(5), floats(2, &[WIDTH, WIDTH], 0)], row(9)),
        step(map(Mode::Add), &[row(9), row(7)], row(10)),
        step(map(Mode::Tanh), &[row(10)], row(6)),
        step(copy(), &[row(6)], row(8)),
        step(map(Mode::Exp), &[row(8)], row(11)),
    ];
    let (inputs, outputs) = (vec![ty(&[trips, WIDTH])], vec![ty(&[trips, WIDTH])]);
    Schedule {
        inputs,
        outputs,
        buffers,
        steps,
        loops: vec![Loop { steps: 1..6, trips }],
        decodes: false,
        limits: Limits::default(),
    }
}

#[test]
fn a_loop_carries_its_state() -> Result<()> {
    let (mut case, pool) = (Case::new(1), ThreadPool::new(2, None)?);
    let weights = Tensor::from_fn(ty(&[WIDTH, WIDTH]), |at| ((at as f32).sin() / 8.0).into())?;
    let start = case.tensor(DType::F32, &[1, WIDTH])?;
    for (trips, reversed) in [(1, false), (2, true), (7, false), (7, true)] {
        let x = case.tensor(DType::F32, &[trips, WIDTH])?;
        let (mut state, mut want) = (start.clone(), vec![0.0; trips * WIDTH]);
        for at in (0..trips).map(|trip| if reversed { trips - 1 - trip } else { trip }).map(|row| row * WIDTH) {
            let row = Tensor::from_slice(&[1, WIDTH], &x.as_slice::<f32>()?[at..][..WIDTH])?;
            let sums = reference::evaluate(&product(), &[state, weights.clone()])?;
            state = reference::evaluate(&map(Mode::Tanh), &[reference::evaluate(&map(Mode::Add), &[sums, row])?])?;
            want[at..][..WIDTH].copy_from_slice(state.as_slice::<f32>()?);
        }
        let want = Tensor::from_slice(&[trips, WIDTH], &want)?;
        for source in [Buffer::Input(0), Buffer::Table(x.clone()), Buffer::Viewed(Constant::new(x.clone()))] {
            let executable = compile(recurrence(source, &weights, &start, trips, reversed))?;
            let got = run(&executable, &pool, std::slice::from_ref(&x), want.ty())?;
            assert_eq!(difference(&got, &want, SUMS), None, "{trips} trips");
        }
    }
    Ok(())
}

fn idle_recurrence(trips: usize) -> Result<Schedule> {
    let zeros = |shape: &[usize]| Tensor::from_fn(ty(shape), |_| 0.0.into());
    Ok(recurrence(Buffer::Input(0), &zeros(&[WIDTH, WIDTH])?, &zeros(&[1, WIDTH])?, trips, false))
}

#[test]
fn a_loop_is_one_time_for_each_kernel_and_can_be_cancelled() -> Result<()> {
    let (pool, cancelled) = (ThreadPool::new(1, None)?, AtomicBool::new(false));
    let (input, mut output) = (AlignedBytes::zeroed(12 * WIDTH)?, AlignedBytes::zeroed(12 * WIDTH)?);
    let mut run = |trips| {
        let mut schedule = idle_recurrence(3)?;
        schedule.loops[0].trips = trips;
        let (executable, mut times) = (compile(schedule)?, Vec::new());
        let mut watch = Watch { cancelled: Some(&cancelled), times: Some(&mut times) };
        executable.run(
            &pool,
            &mut vec![0; executable.workspace_bytes(1)],
            &[&input],
            &mut [&mut output],
            &mut watch,
        )?;
        Result::Ok(times.len())
    };
    assert_eq!(run(100)?, 6);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            cancelled.store(true, Ordering::Relaxed);
        });
        assert_eq!(run(1 << 60).unwrap_err().kind(), ErrorKind::Cancelled);
    });
    Ok(())
}

#[test]
fn wrong_loops_and_rows_are_refused() -> Result<()> {
    fn moving(schedule: &mut Schedule) -> &mut Moving {
        let Buffer::Moving(moving) = &mut schedule.buffers[8] else { unreachable!() };
        moving
    }
    let faults: [fn(&mut Schedule); 12] = [
        |schedule| moving(schedule).rows += 1,
        |schedule| moving(schedule).rows = 0,
        |schedule| moving(schedule).start = 16,
        |schedule| moving(schedule).stride -= 4,
        |schedule| moving(schedule).bytes -= 4,
        |schedule| moving(schedule).within = 0,
        |schedule| moving(schedule).within = 7,
        |schedule| moving(schedule).within = 99,
        |schedule| schedule.loops[0].steps.end += 1,
        |schedule| schedule.loops[0].trips = 0,
        |schedule| schedule.loops.push(Loop { steps: 5..6, trips: 1 }),
        |schedule| schedule.buffers[9] = schedule.buffers[3].clone(),
    ];
    let (cpu, pool) = (Cpu::new(Options::default())?, ThreadPool::new(1, None)?);
    let valid = cpu.compile(idle_recurrence(3)?, &pool, None)?;
    for (number, fault) in faults.into_iter().enumerate() {
        for like in [None, Some(&valid)] {
            let mut schedule = valid.schedule().clone();
            fault(&mut schedule);
            assert!(cpu.compile(schedule, &pool, like).is_err(), "fault {number}");
        }
    }
    Ok(())
}

#[test]
fn a_plan_follows_what_changed_since_the_last() -> Result<()> {
    let (mut case, pool, cpu) = (Case::new(2), ThreadPool::new(1, None)?, Cpu::new(Options::default())?);
    let x = case.tensor(DType::F32, &[9, WIDTH])?;
    let weights = [case.tensor(DType::F32, &[WIDTH, WIDTH])?, case.tensor(DType::F32, &[WIDTH, WIDTH])?];
    let shared =
        step(product(), &[floats(0, &[9, WIDTH], 0), floats(2, &[WIDTH, WIDTH], 0)], floats(3, &[9, WIDTH], 0));
    let (mut last, mut own_bytes) = (None, Vec::new());
    for (first, count, which) in [(0, 2, 0), (3, 2, 0), (3, 5, 0), (3, 5, 1), (0, 1, 0)] {
        let constant = Buffer::Constant(Constant::new(weights[which].clone()));
        let slice = step(copy(), &[floats(3, &[count, WIDTH], first * WIDTH)], floats(1, &[count, WIDTH], 0));
        let schedule = Schedule {
            decodes: false,
            inputs: vec![x.ty().clone()],
            outputs: vec![ty(&[count, WIDTH])],
            buffers: vec![Buffer::Input(0), Buffer::Output(0), constant, Buffer::Temporary { bytes: x.ty().bytes() }],
            steps: vec![shared.clone(), slice],
            loops: Vec::new(),
            limits: Limits::default(),
        };
        let executable = cpu.compile(schedule, &pool, last.as_ref())?;
        let all = reference::evaluate(&product(), &[x.clone(), weights[which].clone()])?;
        let want = Tensor::from_slice(&[count, WIDTH], &all.as_slice::<f32>()?[first * WIDTH..][..count * WIDTH])?;
        assert_eq!(difference(&run(&executable, &pool, std::slice::from_ref(&x), want.ty())?, &want, SUMS), None);
        own_bytes.push(executable.own_bytes());
        last = Some(executable);
    }
    // A new offset plans nothing, a new shape one step, and new weights are packed.
    assert!(own_bytes[1] < own_bytes[2] && own_bytes[2] + 4 * WIDTH * WIDTH <= own_bytes[3], "{own_bytes:?}");
    Ok(())
}

#[test]
fn large_weights_are_not_packed_again_for_a_small_gain() -> Result<()> {
    let (pool, cpu) = (ThreadPool::new(1, None)?, Cpu::new(Options::default())?);
    let weights = Constant::new(Case::new(0).tensor(DType::F32, &[64, 3, 3, 64])?);
    let schedule = |side| {
        let mut case = Case::new(0);
        let inputs =
            [case.input(DType::F32, &[1, side, side, 64])?, case.builder.push(Op::Constant(weights.clone()), &[])?];
        let op = megenginelite_graph::op::Conv {
            window: [Window::dense(3); 2],
            groups: 1,
            local_error: false,
            epilogue: Expr::identity(DType::F32),
        };
        let result = case.builder.push(Op::Conv(op).sized(), &inputs)?;
        Result::Ok(Schedule::new(&case.finish(result).0))
    };
    let names = |executable: &Executable| executable.kernel_names().collect::<String>();
    assert_ne!(names(&compile(schedule(10)?)?), names(&compile(schedule(50)?)?));
    let first = cpu.compile(schedule(10)?, &pool, None)?;
    let second = cpu.compile(schedule(50)?, &pool, Some(&first))?;
    assert!(second.own_bytes() < weights.ty().bytes() / 8 && first.own_bytes() > weights.ty().bytes());
    Ok(())
}

#[test]
fn tied_embeddings_are_held_once() -> Result<()> {
    let mut case = Case::new(3);
    let (table, tokens) = (case.constant(DType::F32, &[4099, 70])?, Tensor::from_slice(&[3], &[17_i64, -1, 4080])?);
    let tokens = case.feed(tokens)?;
    let embedded = case.builder.push(Op::Gather { axis: 0 }, &[table, tokens])?;
    let weights = case.builder.transpose(table, &[1, 0])?;
    let logits = case.builder.matmul(embedded, weights)?;
    let (graph, inputs) = case.finish(logits);
    let (executable, want) = (compile(Schedule::new(&graph))?, reference::run_graph(&graph, &inputs)?.remove(0));
    assert_eq!(difference(&run(&executable, &ThreadPool::new(1, None)?, &inputs, want.ty())?, &want, SUMS), None);
    assert!(executable.own_bytes() < 4099 * 70 * 5, "{executable:?}");
    Ok(())
}
