//! What a run promises whatever its arguments.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicBool;

use megenginelite_cpu::{Cpu, Options, ThreadPool};
use megenginelite_graph::op::Window;
use megenginelite_graph::{AlignedBytes, DType, ErrorKind, Graph, Op, Result, Schedule, Tensor, Watch};

use crate::case::{Case, run};

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocated_by<T>(work: impl FnOnce() -> T) -> (T, usize) {
    let before = ALLOCATED.get();
    (work(), ALLOCATED.get() - before)
}

fn network() -> Result<(Graph, Vec<Tensor>)> {
    let mut case = Case::new(0);
    let (data, weights) = (case.input(DType::F32, &[1, 32, 20, 20])?, case.constant(DType::F32, &[64, 32, 3, 3])?);
    let sums = case.builder.conv(data, weights, &[Window::dense(3); 2], 1)?;
    let result = case.builder.softmax(sums, 1, false)?;
    Ok(case.finish(result))
}

#[test]
fn a_steady_run_allocates_nothing() -> Result<()> {
    let (graph, inputs) = network()?;
    for threads in [1, 2] {
        let pool = ThreadPool::new(threads, None)?;
        let executable = Cpu::new(Options::default())?.compile(Schedule::new(&graph), &pool, None)?;
        let mut workspace = vec![0; executable.workspace_bytes(threads)];
        let mut output = AlignedBytes::zeroed(graph[graph.outputs()[0]].ty.present().bytes())?;
        let mut run =
            || executable.run(&pool, &mut workspace, &[inputs[0].bytes()], &mut [&mut output], &mut Watch::default());
        run()?;
        let (outcome, bytes) = allocated_by(run);
        outcome?;
        assert_eq!(bytes, 0);
    }
    Ok(())
}

#[test]
fn plans_share_packed_weights_while_one_is_alive() -> Result<()> {
    let ((graph, _), pool, cpu) = (network()?, ThreadPool::new(1, None)?, Cpu::new(Options::default())?);
    let (weights, compile) = (64 * 32 * 9 * 4, || allocated_by(|| cpu.compile(Schedule::new(&graph), &pool, None)));
    let (first, second) = (compile(), compile());
    assert!(first.1 > weights && second.1 < weights, "{} and {} bytes", first.1, second.1);
    drop((first.0?, second.0?));
    assert!(compile().1 > weights);
    Ok(())
}

#[test]
fn wrong_arguments_are_errors() -> Result<()> {
    let ((graph, inputs), pool) = (network()?, ThreadPool::new(1, None)?);
    let executable = Cpu::new(Options::default())?.compile(Schedule::new(&graph), &pool, None)?;
    let (input, room) = (inputs[0].bytes(), executable.workspace_bytes(1));
    let mut output = AlignedBytes::zeroed(graph[graph.outputs()[0]].ty.present().bytes())?;
    let mut run = |room, inputs: &[&[u8]], cancelled| {
        let (cancelled, mut times) = (AtomicBool::new(cancelled), Vec::new());
        let mut watch = Watch { cancelled: Some(&cancelled), times: Some(&mut times) };
        let outcome = executable.run(&pool, &mut vec![0; room + 1][1..], inputs, &mut [&mut output], &mut watch);
        outcome.map(|()| times.len()).map_err(|error| error.kind())
    };
    let shifted = AlignedBytes::zeroed(input.len() + 1)?;
    assert_eq!(run(room - 1, &[input], false), Err(ErrorKind::InvalidArgument));
    for inputs in [&[][..], &[&input[4..]], &[&shifted[1..]]] {
        assert_eq!(run(room, inputs, false), Err(ErrorKind::InvalidArgument));
    }
    assert_eq!(run(room, &[input], true), Err(ErrorKind::Cancelled));
    assert_eq!(run(room, &[input], false), Ok(executable.kernel_names().len()));

    let mut schedule = Schedule::new(&graph);
    std::sync::Arc::make_mut(&mut schedule.steps[0]).inputs[0].layout.offset = 1;
    assert!(Cpu::new(Options::default())?.compile(schedule, &pool, None).is_err());
    Ok(())
}

#[test]
fn an_index_out_of_range_is_an_error() -> Result<()> {
    let mut case = Case::new(0);
    let (data, indices) = (case.input(DType::F32, &[4, 3])?, case.feed(Tensor::from_slice(&[2], &[1_i64, -5])?)?);
    let result = case.builder.push(Op::Gather { axis: 0 }, &[data, indices])?;
    let ((graph, inputs), pool) = (case.finish(result), ThreadPool::new(1, None)?);
    let executable = Cpu::new(Options::default())?.compile(Schedule::new(&graph), &pool, None)?;
    let error = run(&executable, &pool, &inputs, &graph[graph.outputs()[0]].ty.present()).unwrap_err();
    assert!(error.to_string().contains("index -5 is out of range for an axis of size 4"), "{error}");
    Ok(())
}
