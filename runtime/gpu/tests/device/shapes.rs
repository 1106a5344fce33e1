//! What many shapes of one model cost: allocations, transfers, graphs and compiling.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use megenginelite_gpu::{Api, Compiler, DeviceBuffer, Executable, Gpu, Input, Instance, Output, Target, offline};
use megenginelite_graph::{
    Builder, Constant, DType, ErrorKind, Mode, Result, Schedule, Tensor, TensorType, Watch, ensure,
};

use crate::{diagonal, expected, in_child, lookup, read_report, run};

/// How often the calling test made each HIP call, if this is the parent.
fn calls_of_child() -> Option<serde_json::Value> {
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("report");
    in_child(&[("HIP_STANDIN_REPORT", &report)]).map(|_| read_report(&report)["calls"].take())
}

/// `x + 1` and `2 x` of each of `count` inputs.
fn elementwise(count: usize, length: usize) -> Schedule {
    let (mut b, mut outputs) = (Builder::default(), Vec::new());
    for _ in 0..count {
        let x = b.input(TensorType::new(DType::F32, [length]).unwrap()).unwrap();
        outputs.extend([b.map_scalar(Mode::Add, x, 1.0).unwrap(), b.map_scalar(Mode::Mul, x, 2.0).unwrap()]);
    }
    Schedule::new(&b.finish(&outputs))
}

fn check_elementwise(instance: &mut Instance, executable: &Arc<Executable>) -> Result<()> {
    let length = executable.inputs()[0].count();
    let values = |input: usize| (0..length).map(|at| (input * length + at) as f32).collect::<Vec<_>>();
    let sources: Vec<_> = (0..executable.inputs().len()).map(values).collect();
    let mut results = vec![vec![0.0_f32; length]; 2 * sources.len()];
    let inputs: Vec<_> = sources.iter().map(|x| Input::Host(bytemuck::cast_slice(x))).collect();
    let mut outputs: Vec<_> = results.iter_mut().map(|y| Output::Host(bytemuck::cast_slice_mut(y))).collect();
    instance.run(executable, &inputs, &mut outputs, &mut Watch::default())?;
    let wanted =
        sources.iter().flat_map(|x| [x.iter().map(|x| x + 1.0).collect(), x.iter().map(|x| x * 2.0).collect()]);
    assert_eq!(results, wanted.collect::<Vec<Vec<_>>>());
    Ok(())
}

#[test]
#[ignore = "needs the stand-in"]
fn new_shapes_allocate_little_and_small_tensors_travel_together() {
    const SHAPES: usize = 100;
    const WEIGHTS: usize = 2;
    if let Some(calls) = calls_of_child() {
        let count = |name: &str| calls[name].as_u64().unwrap_or(0) as usize;
        assert!(count("hipMalloc") <= 8 && count("hipHostMalloc") <= 6, "{calls}");
        return assert_eq!(
            [count("hipMemcpyAsync"), count("hipMemsetAsync"), count("hipGraphLaunch")],
            [2 * SHAPES + WEIGHTS, 0, 0]
        );
    }
    let gpu = Gpu::open(Api::Hip, 0).unwrap();
    let (compiler, mut instance) = (Compiler::new(&gpu), Instance::new(&gpu).unwrap());
    // Kept, as their weights go with the last of them.
    let plans: Vec<_> =
        (1..=SHAPES).map(|length| Arc::new(compiler.compile(&elementwise(5, 8 * length)).unwrap())).collect();
    plans.iter().for_each(|plan| check_elementwise(&mut instance, plan).unwrap());
}

#[test]
#[ignore = "needs a HIP device or the stand-in"]
fn the_old_arena_is_freed_first_and_spare_room_is_not_insisted_on() {
    struct Loan(Arc<AtomicUsize>, DeviceBuffer);
    impl Drop for Loan {
        fn drop(&mut self) {
            self.0.fetch_sub(self.1.len(), Ordering::Relaxed);
        }
    }
    let (gpu, lent) = (Gpu::open(Api::Hip, 0).unwrap(), Arc::new(AtomicUsize::new(0)));
    let (its_gpu, its_lent) = (gpu.clone(), lent.clone());
    let allocator = Box::new(move |bytes: usize| {
        ensure!(its_lent.load(Ordering::Relaxed) + bytes <= 130_000, OutOfMemory, "no {bytes} bytes");
        its_lent.fetch_add(bytes, Ordering::Relaxed);
        let loan = Loan(its_lent.clone(), DeviceBuffer::new(&its_gpu, bytes)?);
        // SAFETY: the loan holds the buffer.
        Ok(unsafe { DeviceBuffer::external(&its_gpu, loan.1.as_ptr(), bytes, loan) })
    });
    let (compiler, mut instance) = (Compiler::new(&gpu), Instance::with_allocator(&gpu, Some(allocator)).unwrap());
    let [small, large, too_large] =
        [8000, 10_000, 12_000].map(|length| Arc::new(compiler.compile(&elementwise(1, length)).unwrap()));
    // The repeats are recorded, for an arena that then moves.
    for executable in [&small, &small, &large, &small, &small, &large] {
        check_elementwise(&mut instance, executable).unwrap();
    }
    assert_eq!(check_elementwise(&mut instance, &too_large).unwrap_err().kind(), ErrorKind::OutOfMemory);
    check_elementwise(&mut instance, &small).unwrap();
    instance.release();
    assert_eq!(lent.load(Ordering::Relaxed), 0);
    check_elementwise(&mut instance, &small).unwrap();
}

#[test]
#[ignore = "needs the stand-in"]
fn more_shapes_than_graphs_do_not_push_each_other_out() {
    const GRAPHS: u64 = 512;
    if let Some(calls) = calls_of_child() {
        return assert_eq!([&calls["hipGraphInstantiate"], &calls["hipGraphLaunch"]], [GRAPHS, 4 * GRAPHS]);
    }
    let gpu = Gpu::open(Api::Hip, 0).unwrap();
    let (compiler, mut instance) = (Compiler::new(&gpu), Instance::new(&gpu).unwrap());
    let plans: Vec<_> = (0..GRAPHS + 20).map(|_| Arc::new(compiler.compile(&elementwise(1, 8)).unwrap())).collect();
    plans.iter().cycle().take(6 * plans.len()).for_each(|plan| check_elementwise(&mut instance, plan).unwrap());
    let watched = Arc::downgrade(&plans[0]);
    drop(plans);
    assert_eq!(watched.strong_count(), 0);
}

#[test]
#[ignore = "needs the stand-in"]
fn the_steps_of_a_decoder_share_a_graph_until_its_grid_grows() {
    if let Some(calls) = calls_of_child() {
        // Each of the two grids is launched once before it is recorded.
        return assert_eq!([&calls["hipGraphInstantiate"], &calls["hipGraphLaunch"]], [2, 18]);
    }
    let gpu = Gpu::open(Api::Hip, 0).unwrap();
    let (compiler, mut instance) = (Compiler::new(&gpu), Instance::new(&gpu).unwrap());
    // The arena then stays where it is.
    check_elementwise(&mut instance, &compiler.compile(&elementwise(5, 1000)).unwrap().into()).unwrap();
    for length in 247..267 {
        let step = compiler.compile(&Schedule { decodes: true, ..elementwise(5, length) }).unwrap();
        check_elementwise(&mut instance, &step.into()).unwrap();
    }
}

/// `rows` rows of ones, times `depth` rows of ones. From five rows on it is tiled, and a long one is split along k.
fn product(weights: &Constant, rows: usize) -> Schedule {
    let mut b = Builder::default();
    let x = b.input(TensorType::new(DType::F32, [rows, weights.ty().shape()[0]]).unwrap()).unwrap();
    let product = b.constant(weights.clone()).and_then(|weights| b.matmul(x, weights)).unwrap();
    Schedule::new(&b.finish(&[product]))
}

fn ones(depth: usize, width: usize) -> Constant {
    Constant::new(Tensor::from_slice(&[depth, width], &vec![1.0_f32; depth * width]).unwrap())
}

fn check_product(instance: &mut Instance, executable: Executable) {
    let (input, depth) = (vec![1.0_f32; executable.inputs()[0].count()], executable.inputs()[0].shape()[1]);
    let mut result = vec![0.0_f32; executable.outputs()[0].count()];
    let outputs = &mut [Output::Host(bytemuck::cast_slice_mut(&mut result))];
    instance
        .run(&executable.into(), &[Input::Host(bytemuck::cast_slice(&input))], outputs, &mut Watch::default())
        .unwrap();
    assert!(result.iter().all(|&sum| sum == depth as f32), "{:?}", &result[..8]);
}

#[test]
#[ignore = "needs a HIP device or the stand-in"]
fn split_products_share_an_arena_with_other_plans() {
    let gpu = Gpu::open(Api::Hip, 0).unwrap();
    let (compiler, mut instance) = (Compiler::new(&gpu), Instance::new(&gpu).unwrap());
    let (weights, other) = (ones(4096, 8), Arc::new(compiler.compile(&lookup(&diagonal(), 2)).unwrap()));
    for rows in [5, 6, 40, 7] {
        assert_eq!(run(&mut instance, &other, &[3, 5], &mut Watch::default()).unwrap(), expected(&[3, 5]));
        let executable = compiler.compile(&product(&weights, rows)).unwrap();
        assert!(executable.workspace_bytes() > 0, "it has no partial sums");
        check_product(&mut instance, executable);
    }
}

#[test]
#[ignore = "needs a HIP device or the stand-in"]
fn nothing_is_compiled_or_packed_after_what_was_required_is_loaded() {
    let cache = tempfile::tempdir().unwrap();
    if in_child(&[("MEGENGINELITE_CACHE_DIR", cache.path())]).is_some() {
        return;
    }
    let gpu = Gpu::open(Api::Hip, 0).unwrap();
    let (compiler, weights) = (Compiler::new(&gpu), ones(64, 256));
    assert_eq!([5, 6].map(|rows| compiler.require(&product(&weights, rows)).unwrap()), [true, false]);
    compiler.load_required().unwrap();
    megenginelite_gpu::set_compile_progress(Some(Arc::new(|_, total| panic!("compiling {total} kernels"))));
    check_product(&mut Instance::new(&gpu).unwrap(), compiler.compile(&product(&weights, 7)).unwrap());
    let tall = compiler.compile(&product(&weights, 20_000)).unwrap();
    assert!(tall.compile_time() == Duration::ZERO && tall.own_bytes() < tall.weight_bytes());
    assert!(compiler.require(&product(&weights, 20_000)).unwrap(), "it would have taken that tiling anyway");
}

#[test]
#[ignore = "needs the stand-in"]
fn many_schedules_are_compiled_ahead_together() {
    let cache = tempfile::tempdir().unwrap();
    if in_child(&[("MEGENGINELITE_CACHE_DIR", cache.path())]).is_some() {
        return;
    }
    let (schedules, emitted) = ([7, 64, 9].map(|length| elementwise(1, length)), cache.path().join("emit"));
    let mut ahead = offline::Compiler::new(&Target::parse("gfx906").unwrap());
    assert_eq!(schedules.each_ref().map(|schedule| ahead.require(schedule).unwrap()), [true, true, false]);
    assert_eq!(ahead.compile(Some(&emitted)).unwrap().distinct_kernels, 4);
    assert_eq!(read_report(&emitted.join("plan.json"))["launches"].as_array().unwrap().len(), 2);
    megenginelite_gpu::set_compile_progress(Some(Arc::new(|_, total| panic!("compiling {total} kernels"))));
    let compiler = Compiler::new(&Gpu::open(Api::Hip, 0).unwrap());
    let waited = schedules.map(|schedule| compiler.compile(&schedule).unwrap().compile_time() > Duration::ZERO);
    assert_eq!(waited, [true, true, false]);
}

#[test]
#[ignore = "needs the stand-in"]
fn the_first_plan_loads_the_kernels_that_other_shapes_needed_before() {
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("report");
    let modules_loaded = |rows: &str| {
        let rows = ("ROWS", std::path::Path::new(rows));
        in_child(&[("MEGENGINELITE_CACHE_DIR", folder.path()), ("HIP_STANDIN_REPORT", &report), rows])?;
        read_report(&report)["calls"]["hipModuleLoadData"].as_u64()
    };
    if let Some(for_one) = modules_loaded("1") {
        assert_eq!(modules_loaded("1 20000"), Some(for_one + 1));
        return assert_eq!(modules_loaded("1"), Some(for_one + 1));
    }
    let (compiler, weights) = (Compiler::new(&Gpu::open(Api::Hip, 0).unwrap()), ones(64, 256));
    for rows in std::env::var("ROWS").unwrap().split(' ') {
        compiler.compile(&product(&weights, rows.parse().unwrap())).unwrap();
    }
}
