//! Products and lookups with weights that stay quantized, or in 16 bits.

use megenginelite_cpu::{Cpu, Options, ThreadPool};
use megenginelite_graph::op::MatMul;
use megenginelite_graph::{
    BlockData, BlockFormat, Codebook, Constant, DType, Op, Result, Scalar, Schedule, Tensor, TensorType, Value,
    reference,
};

use crate::case::{Case, EXACT, SUMS, Tolerance, byte_options, check, check_with, difference, on_each_set, run};
use crate::products::epilogue;

fn any_format(case: &mut Case) -> BlockFormat {
    let (bits, block, has_zero_points) =
        (case.pick(&[2, 4, 4, 8]), case.pick(&[16, 32, 32, 48, 64, 256]), case.one_in(2));
    let has_codebook = bits == 4 && !has_zero_points && case.one_in(3);
    let codebook = has_codebook.then(|| Codebook::new(std::array::from_fn(|_| case.random.f32() - 0.5)));
    BlockFormat { bits, block, has_zero_points, codebook, allows_int8: false }
}

/// A matrix `[outputs, depth]`.
fn blocks(case: &mut Case, format: BlockFormat, [outputs, depth]: [usize; 2]) -> Result<Value> {
    let count = outputs * depth.div_ceil(format.block);
    let (scale_dtype, zero_dtype) =
        (case.pick(&[DType::F32, DType::F16, DType::BF16]), case.pick(&[DType::U8, DType::F32]));
    let (levels, extreme) = (f64::from(1 << format.bits), case.one_in(8));
    let mut random = |dtype, count, value: &dyn Fn(f64) -> f64| {
        Tensor::from_fn(TensorType::new(dtype, [count])?, |_| Scalar::Float(value(case.random.f64())))
            .map(Constant::new)
    };
    let data = BlockData {
        codes: random(DType::U8, count * format.block_bytes(), &|x| if extreme { 255.0 } else { x * 256.0 })?,
        scales: random(scale_dtype, count, &|x| (x - 0.3) / levels)?,
        zero_points: format.has_zero_points.then(|| random(zero_dtype, count, &|x| x * levels)).transpose()?,
    };
    case.builder.constant(Constant::from_blocks(DType::F32, [outputs, depth], format, data)?)
}

/// Rows that int8 holds exactly: any 16 elements reach the greatest step, whose size changes every 96.
fn whole_steps(case: &mut Case, shape: &[usize]) -> Result<Value> {
    let (depth, extreme, mut step) = (shape[shape.len() - 1], case.one_in(4), 1.0);
    let rows = Tensor::from_fn(TensorType::new(DType::F32, shape)?, |at| {
        if (at % depth).is_multiple_of(96) {
            step = case.pick(&[0.0, 1.0, 2.0, 4.0, 8.0]) / 256.0;
        }
        let steps = if extreme || (at % depth).is_multiple_of(16) { 127 } else { case.random.i32(-127..=127) };
        Scalar::Float(f64::from(steps) * step)
    })?;
    case.feed(rows)
}

/// Rows, depth and columns.
fn any_sizes(case: &mut Case) -> [usize; 3] {
    let depth = if case.one_in(3) { case.size(1..=300) } else { 16 * case.size(1..=20) };
    match case.size(0..=9) {
        0 => [case.size(190..=270), depth.min(40), case.size(2..=70)],
        1 => [case.size(1..=2), depth, case.size(300..=700)],
        2..=5 => [case.size(1..=2), depth, case.size(2..=140)],
        _ => [case.size(3..=15), depth, case.size(2..=140)],
    }
}

/// `data` times the transpose of `weights`, with a random epilogue.
fn product(case: &mut Case, data: Value, weights: Value) -> Result<Value> {
    let weights = case.builder.transpose_matrix(weights)?;
    let weights = case.builder.with_rank(weights, case.builder.rank(data))?;
    let plain = case.builder.matmul(data, weights)?;
    let shape = case.builder.pinned_shape(plain);
    let (epilogue, operands) = epilogue(case, DType::F32, &shape)?;
    let result = case.builder.push(Op::MatMul(MatMul { epilogue }), &[&[data, weights], &operands[..]].concat())?;
    case.place(result)
}

/// Sometimes siblings that were joined.
fn quantized_product(case: &mut Case, allows_int8: bool) -> Result<Value> {
    let (format, [rows, depth, columns]) = (BlockFormat { allows_int8, ..any_format(case) }, any_sizes(case));
    let shape = [case.pick(&[&[][..], &[], &[1], &[2]]), &[rows, depth]].concat();
    let data = if allows_int8 { whole_steps(case, &shape) } else { case.spaced(DType::F32, &shape) }?;
    let mut weights = blocks(case, format, [columns, depth])?;
    if case.one_in(4) {
        let sibling = blocks(case, format, [7, depth])?;
        weights = case.builder.concat(&[sibling, weights], 0)?;
    }
    product(case, data, weights)
}

/// Byte kernels on each instruction set, with and without dot products.
#[test]
fn quantized_weights_leave_the_data_as_floats() {
    check(200, SUMS, &["(packed)", "(packed, few rows)"], |case| quantized_product(case, false));
}

#[test]
fn quantized_weights_times_bytes() {
    let has_bytes = cfg!(target_arch = "x86_64") && on_each_set(Options::default()).len() > 1;
    let methods: &[&str] = if has_bytes { &["(int8)"] } else { &[] };
    check_with(&byte_options(), 200, SUMS, methods, |case| quantized_product(case, true));
}

#[test]
fn data_is_rounded_to_the_nearest_byte_and_keeps_its_nans() {
    /// Rounding errs by a 440th of a group's greatest element, on average. Truncation would err by twice that.
    const ROUNDED: Tolerance = Tolerance { relative: 0.0, absolute: 5e-3 };
    check_with(&byte_options(), 20, ROUNDED, &[], |case| {
        let format = BlockFormat { allows_int8: true, ..any_format(case) };
        let (poisoned, tiny) = (case.size(0..=63), case.pick(&[0.0, 1e-42]));
        let data = Tensor::from_fn(TensorType::new(DType::F32, [9, 64])?, |at| match at / 64 {
            0 if at == poisoned => Scalar::Float(f64::NAN),
            1 => Scalar::Float(tiny),
            _ => Scalar::Float(case.random.f64() * 2.0),
        })?;
        let (data, weights) = (case.feed(data)?, blocks(case, format, [90, 64])?);
        let weights = case.builder.transpose_matrix(weights)?;
        case.builder.matmul(data, weights)
    });
}

/// Large enough to stay in 16 bits, stored either way round, and sometimes as f32.
fn halves(case: &mut Case) -> Result<Value> {
    let (dtype, shape) = (case.pick(&[DType::F16, DType::BF16]), [case.size(260..=300), case.size(260..=300)]);
    let halves = case.shuffled(dtype, &shape, true)?;
    if case.one_in(2) {
        return Ok(halves);
    }
    let values = case.builder.as_constant(halves).unwrap().tensor()?.to_vec::<f32>()?;
    let stored = case.builder.tensor(Tensor::from_slice(&shape, &values)?)?;
    if case.one_in(2) { case.builder.transpose_matrix(stored) } else { Ok(stored) }
}

#[test]
fn one_weight_that_needs_32_bits_keeps_them() {
    check(4, EXACT, &[], |case| {
        let mut values = vec![0.5; 300 * 300];
        values[case.size(2000..=300 * 300 - 1)] = 0.5 + 1.0 / 4096.0;
        let data = case.feed(Tensor::from_slice(&[1, 300], &[1.0_f32; 300])?)?;
        let weights = case.builder.tensor(Tensor::from_slice::<f32>(&[300, 300], &values)?)?;
        case.builder.matmul(data, weights)
    });
}

#[test]
fn weights_of_16_bits() {
    check(16, SUMS, &["(packed)", "(packed, few rows)"], |case| {
        let (stored, rows) = (halves(case)?, case.pick(&[1, 2, 3, 8]));
        let weights = case.builder.cast(stored, DType::F32)?;
        let data = case.spaced(DType::F32, &[rows, case.builder.pinned_size(weights, 1)?])?;
        product(case, data, weights)
    });
}

fn indices(case: &mut Case, size: usize, shape: &[usize]) -> Result<Value> {
    let ty = TensorType::new(case.pick(&[DType::I32, DType::I64]), shape)?;
    let indices = Tensor::from_fn(ty, |_| Scalar::Int(case.random.i128(-(size as i128)..size as i128)))?;
    case.feed(indices)
}

#[test]
fn lookups_in_quantized_tables() {
    check(60, EXACT, &["Gather (packed)"], |case| {
        let (format, [size, rows, depth]) =
            (any_format(case), [case.size(2..=50), case.pick(&[1, 1, 3]), case.size(2..=150)]);
        let mut table = blocks(case, format, [size * rows, depth])?;
        if rows > 1 {
            table = case.builder.reshape(table, &[size, rows, depth])?;
        }
        let dtype = case.pick(&[DType::F32, DType::F16]);
        let (table, indices) = (case.builder.cast(table, dtype)?, indices(case, size, &[2, 5])?);
        case.builder.gather(table, indices, 0)
    });
}

#[test]
fn a_tied_table_is_held_once_and_stays_small() {
    let pool = ThreadPool::new(1, None).unwrap();
    for seed in 0..16 {
        let mut case = Case::new(seed);
        let mut build = || {
            let format = BlockFormat { bits: 4, block: 32, ..any_format(&mut case) };
            let table = if seed % 2 == 0 { halves(&mut case) } else { blocks(&mut case, format, [512, 512]) }?;
            let [size, depth] = case.builder.pinned_dims(table)?;
            let tokens = indices(&mut case, size, &[2])?;
            let rows = case.builder.gather(table, tokens, 0)?;
            let [rows, weights] = [case.builder.cast(rows, DType::F32)?, case.builder.cast(table, DType::F32)?];
            let weights = case.builder.transpose_matrix(weights)?;
            case.builder
                .matmul(rows, weights)
                .map(|logits| (logits, size * depth * if seed % 2 == 0 { 5 } else { 2 } / 2))
        };
        let (logits, most_bytes) = build().unwrap();
        let (graph, inputs) = case.finish(logits);
        let executable = Cpu::new(Options::default()).unwrap().compile(Schedule::new(&graph), &pool, None).unwrap();
        assert!(executable.own_bytes() < most_bytes, "{} bytes, seed {seed}", executable.own_bytes());
        let want = reference::run_graph(&graph, &inputs).unwrap().remove(0);
        assert_eq!(difference(&run(&executable, &pool, &inputs, want.ty()).unwrap(), &want, SUMS), None);
    }
}

/// `[experts, outputs, depth]`, in any form.
fn stack(case: &mut Case, shape @ [experts, outputs, depth]: [usize; 3]) -> Result<Value> {
    if case.one_in(2) {
        let format = any_format(case);
        let matrix = blocks(case, format, [experts * outputs, depth])?;
        return case.builder.reshape(matrix, &shape);
    }
    let dtype = case.pick(&[DType::F32, DType::F16, DType::BF16]);
    let stored = case.shuffled(dtype, &shape, true)?;
    case.builder.cast(stored, DType::F32)
}

/// Two layers with the same shapes, which must not be taken for twins.
fn chosen_experts(case: &mut Case, [experts, choices, rows, width]: [usize; 4]) -> Result<Value> {
    let (mut data, numbers) = (case.input(DType::F32, &[choices, rows, width])?, indices(case, experts, &[choices])?);
    for _ in 0..2 {
        let stack = stack(case, [experts, width, width])?;
        let weights = case.builder.gather(stack, numbers, 0)?;
        let weights = case.builder.transpose_matrix(weights)?;
        data = case.builder.matmul(data, weights)?;
    }
    Ok(data)
}

#[test]
fn experts_are_read_where_they_are() {
    check(60, SUMS, &["Gather (in place)"], |case| {
        let sizes = [case.size(2..=5), case.size(1..=4), case.size(1..=4), case.size(2..=70)];
        chosen_experts(case, sizes)
    });
}

#[test]
fn a_plan_for_other_experts_is_not_reused() {
    let (cpu, pool) = (Cpu::new(Options::default()).unwrap(), ThreadPool::new(1, None).unwrap());
    let mut earlier = None;
    for seed in 0..8 {
        let mut case = Case::new(seed);
        let output = chosen_experts(&mut case, [3, 2, 1, 48]).unwrap();
        let (graph, inputs) = case.finish(output);
        let executable = cpu.compile(Schedule::new(&graph), &pool, earlier.as_ref()).unwrap();
        let want = reference::run_graph(&graph, &inputs).unwrap().remove(0);
        assert_eq!(difference(&run(&executable, &pool, &inputs, want.ty()).unwrap(), &want, SUMS), None);
        earlier = Some(executable);
    }
}

#[test]
fn a_stack_of_quantized_matrices() {
    check(20, SUMS, &["packed"], |case| {
        let (format, [rows, depth, columns]) = (any_format(case), any_sizes(case));
        let matrix = blocks(case, format, [3 * columns, depth])?;
        let weights = case.builder.reshape(matrix, &[3, columns, depth])?;
        let batch = case.thinned(&[2, 3]);
        let data = case.spaced(DType::F32, &[batch[0], batch[1], rows.min(9), depth])?;
        product(case, data, weights)
    });
}
