//! Segments, loops, and how often a model is traced and planned.

mod accuracy;

use std::sync::Arc;

use megenginelite_engine::{Device, InputRange, Model, Options, Session};
use megenginelite_graph::program::{Action, Instruction, Item, ListOp, Port, Slot};
use megenginelite_graph::{
    Builder, Constant, DType, ErrorKind, Limits, Mode, Program, Result, Scalar, Tensor, TensorType, Value, reference,
    sizes,
};

fn with_ports() -> (Program, Slot, Slot) {
    let mut program = Program::default();
    let [input, output] = [(); 2].map(|()| program.slot());
    let port = |slot| vec![Port { name: "x".into(), slot, dtype: None, shape: None }];
    (program.inputs, program.outputs) = (port(input), port(output));
    (program, input, output)
}

fn add(program: &mut Program, inputs: &[Slot], outputs: &[Slot], action: Action) {
    let (inputs, outputs) = (inputs.to_vec(), outputs.to_vec());
    program.instructions.push(Instruction { name: "node".into(), operator: "Test".into(), inputs, outputs, action });
}

fn one_operator(lowering: fn(&mut Builder, Value) -> Result<Value>) -> Program {
    let (mut program, input, output) = with_ports();
    add(&mut program, &[input], &[output], Action::lower(move |b, x| lowering(b, x.get(0)?)));
    program
}

fn number(value: i64) -> Tensor {
    Tensor::from_slice(&[], &[value]).unwrap()
}

fn ramp(shape: &[usize]) -> Tensor {
    Tensor::from_fn(TensorType::new(DType::F32, shape).unwrap(), |at| Scalar::Float((at % 7) as f64)).unwrap()
}

fn load(program: Program, options: Options) -> Session {
    Session::new(Model::from_program(program, options).unwrap(), Some(1), None).unwrap()
}

fn gpu() -> Device {
    let id = std::env::var("RANDOM_DEVICE").unwrap_or_else(|_| "hip:0".into());
    Device::open(id.parse().unwrap()).unwrap()
}

fn run(session: &mut Session, input: Tensor) -> Tensor {
    session.run_tensors(&[input]).unwrap().remove(0)
}

/// Repeats `body(trip, state, input)` as often as the input's first axis is long. The state starts as `first` makes it.
fn counted_loop(first: Action, body: Action, last: Action) -> Program {
    let (mut program, input, output) = with_ports();
    let zero = program.constant(Constant::new(number(0)));
    let [trips, trip, next, more, state] = [(); 5].map(|()| program.slot());
    add(&mut program, &[input], &[trips], Action::lower(|b, x| b.size_scalar(b.size(x.get(0)?, 0)?, DType::I64)));
    add(&mut program, &[input], &[state], first);
    add(&mut program, &[zero], &[trip], Action::Move);
    let check = Action::host(|x| {
        let [trip, trips] = [x.get(0)?.item()?.to_i128() as i64, x.get(1)?.item()?.to_i128() as i64];
        Ok([number((trip < trips).into()), number(trip + 1)])
    });
    add(&mut program, &[trip, trips], &[more, next], check);
    add(&mut program, &[more], &[], Action::JumpUnless(9));
    let row = program.slot();
    let slice = Action::lower(|b, x| b.known_size(x.get(0)?).and_then(|trip| b.narrow(x.get(1)?, 0, trip, 1)));
    add(&mut program, &[trip, input], &[row], slice);
    add(&mut program, &[state, row], &[state], body);
    add(&mut program, &[next], &[trip], Action::Move);
    add(&mut program, &[trip, state], &[], Action::Repeat(3));
    add(&mut program, &[state], &[output], last);
    program
}

#[test]
fn a_reinterpreted_tensor_keeps_its_memory() {
    let (mut program, input, output) = with_ports();
    let [negated, bits, other] = [(); 3].map(|()| program.slot());
    add(&mut program, &[input], &[negated], Action::lower(|b, x| b.unary(Mode::Neg, x.get(0)?)));
    add(&mut program, &[negated], &[bits], Action::reinterpret(DType::I32));
    // This result would take the memory, if that had been given back.
    add(&mut program, &[input], &[other], Action::lower(|b, x| b.map_scalar(Mode::Add, x.get(0)?, 9)));
    add(&mut program, &[other], &[other], Action::host(|x| Ok(x.get(0)?.clone())));
    add(&mut program, &[bits], &[output], Action::Move);
    let found = load(program, Options::default()).run_tensors(&[ramp(&[3])]).unwrap();
    assert_eq!(found[0].as_slice::<i32>().unwrap(), [-0.0_f32, -1.0, -2.0].map(|x| x.to_bits() as i32));
}

#[test]
fn a_count_from_data_is_one_more_open_axis() {
    let (mut program, input, output) = with_ports();
    let length = program.slot();
    let total = |b: &mut Builder, x| {
        let sum = b.reduce(megenginelite_graph::op::ReduceMode::Sum, x, &[0])?;
        b.cast(sum, DType::I64)
    };
    add(&mut program, &[input], &[length], Action::lower(move |b, x| total(b, x.get(0)?)));
    add(
        &mut program,
        &[length],
        &[output],
        Action::lower(|b, x| b.known_size(x.get(0)?).and_then(|n| b.iota(DType::I64, n))),
    );
    assert!(program.trace(&[ramp(&[2]).ty().clone()], Limits::default()).unwrap().is_none());

    let mut session = load(program, Options::default());
    for count in (2..60).chain([1, 0, 7]) {
        let positions = run(&mut session, Tensor::from_slice(&[2], &[count as f32 - 5.0, 5.0]).unwrap());
        assert_eq!(positions.to_vec::<i64>().unwrap(), Vec::from_iter(0..count));
    }
    // The sum; and the positions for the first count, for any count, for 1 and for 0.
    assert_eq!(session.model().traces(), 5);
}

#[test]
fn a_loop_keeps_its_trace_while_a_bound_moves_and_a_state_grows() {
    let none = Action::lower(|b, x| b.narrow(x.get(0)?, 0, 0, 0));
    let program = counted_loop(none, Action::lower(|b, x| b.concat(&x.all()?, 0)), Action::Move);
    let mut session = load(program.clone(), Options::default());
    let mut traces = Vec::new();
    for length in [50, 60, 200, 300] {
        assert_eq!(run(&mut session, ramp(&[length, 3])), ramp(&[length, 3]));
        traces.push(session.model().traces());
    }
    assert!(traces[0] <= 6 && traces[3] == traces[1], "{traces:?}");

    let error =
        reference::run(&program, &[ramp(&[100, 3])], Limits { loop_trips: 99, ..Limits::default() }).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
}

#[test]
fn a_loop_collects_its_rows_without_a_trace_for_each_length() {
    let empty = Action::lower(|_, _| Ok(Item::<Value>::List(Vec::new())));
    let stack = Action::Stack(TensorType::new(DType::F32, [0, 1, 3]).unwrap());
    let mut session = load(counted_loop(empty, Action::List(ListOp::Insert), stack), Options::default());
    for length in [0, 1, 5, 40, 3000] {
        assert_eq!(run(&mut session, ramp(&[length, 3])), ramp(&[length, 1, 3]));
    }
    assert!(session.model().traces() <= 8, "{} traces", session.model().traces());
}

#[test]
fn a_recurrence_has_the_same_plan_for_any_length() {
    let running_sums = |b: &mut Builder, x| {
        let mut states = [b.full(0, DType::F32, &[3])?];
        let sums = b.scan(&[x], &mut states, false, &mut |b, rows, states| {
            states[0] = b.add(states[0], rows[0])?;
            Ok(vec![states[0]])
        })?;
        Ok(sums[0])
    };
    let mut session = load(one_operator(running_sums), Options::default());
    let steps = [5, 50_000]
        .map(|length| session.plan(&[ramp(&[length, 3]).ty().clone()]).unwrap().unwrap().schedule().steps.len());
    assert_eq!(steps[0], steps[1]);
    let sums = run(&mut session, ramp(&[70_000, 3])).to_vec::<f32>().unwrap();
    assert_eq!((&sums[..6], sums[3 * 69_999]), (&[0.0, 1.0, 2.0, 3.0, 5.0, 7.0][..], 210_000.0));
    assert_eq!(session.model().traces(), 2);
}

/// Adds a causal mask to the square of a vector with itself, and reduces it again.
fn masked(b: &mut Builder, x: Value) -> Result<Value> {
    let columns = b.iota(DType::I32, b.size(x, 0)?)?;
    let rows = b.along_axis(columns, 0, 2)?;
    let (is_seen, zero) = (b.map(Mode::Le, &[columns, rows])?, b.scalar(0, DType::F32)?);
    let seen = b.select(is_seen, x, zero)?;
    b.reduce(megenginelite_graph::op::ReduceMode::Sum, seen, &[1])
}

#[test]
fn plans_stay_within_their_budget_and_hold_no_mask() {
    const BUDGET: usize = 256 << 10;
    let mut session = load(one_operator(masked), Options { plan_cache_bytes: BUDGET, ..Options::default() });
    for length in 400..600 {
        let sums = run(&mut session, ramp(&[length])).to_vec::<f32>().unwrap();
        assert_eq!(sums[length - 1], (0..length).map(|at| (at % 7) as f32).sum::<f32>());
        // Only the first length has its mask folded, which is over the budget.
        assert!(
            length == 400 || session.model().plan_bytes() <= BUDGET,
            "{} at {length}",
            session.model().plan_bytes()
        );
    }
    assert_eq!(session.model().traces(), 2);
}

#[test]
fn sessions_share_a_trace_but_not_a_plan_for_other_threads() {
    let model = Model::from_program(one_operator(masked), Options::default()).unwrap();
    let plan = |threads| {
        Session::new(model.clone(), Some(threads), None).unwrap().plan(&[ramp(&[9]).ty().clone()]).unwrap().unwrap()
    };
    let [one, eight, one_again] = [1, 8, 1].map(plan);
    assert_eq!((Arc::ptr_eq(&one, &one_again), Arc::ptr_eq(&one, &eight), model.traces()), (true, false, 1));
}

/// A layer of attention over `[length, 32]`.
fn layer(b: &mut Builder, x: Value) -> Result<Value> {
    let (length, weights) = (b.size(x, 0)?, b.tensor(ramp(&[32, 32]))?);
    let heads = b.matmul(x, weights).and_then(|projected| b.reshape(projected, &sizes![1, length, 2, 16]))?;
    let heads = b.transpose(heads, &[0, 2, 1, 3])?;
    let mixed = b.attention([heads; 3], None, 0.01, Some(0.into()))?;
    let scores = b.transpose_matrix(mixed).and_then(|keys| b.matmul(mixed, keys))?;
    b.softmax(scores, 3, false)
}

/// Picks as many rows as a host function says, and goes on with those.
fn counted_layer() -> Program {
    let (mut program, input, output) = with_ports();
    let picked = program.slot();
    let pick = Action::host(|x| Ok(ramp(&[x.get(0)?.shape()[0] * 3 / 2, 32])));
    let types = |_: &mut Builder, _: megenginelite_graph::program::Arguments<Value>, count: Option<usize>| {
        Ok(vec![count.map(|count| TensorType::new(DType::F32, [count, 32])).transpose()?.map(Into::into)])
    };
    add(&mut program, &[input], &[picked], pick.with_types(types));
    add(&mut program, &[picked], &[output], Action::lower(|b, x| layer(b, x.get(0)?)));
    program
}

fn check_prepared(device: Device, program: Program) {
    let mut session = load(program, Options { device, ..Options::default() });
    session.prepare(&[InputRange { dtype: DType::F32, axes: vec![1..=40, 32..=32] }]).unwrap();
    let work =
        |session: &Session| session.model().planning_events().into_iter().filter(|event| event.name != "plan").count();
    let before = work(&session);
    (1..=40).for_each(|length| drop(run(&mut session, ramp(&[length, 32]))));
    assert_eq!(work(&session), before, "{:?}", session.model().planning_events().last());
}

#[test]
fn a_prepared_range_needs_no_trace() {
    check_prepared(Device::Cpu, one_operator(layer));
    check_prepared(Device::Cpu, counted_layer());
}

#[test]
#[ignore = "needs a GPU, or the HIP stand-in and a C++ compiler"]
fn a_prepared_range_needs_no_compiler() {
    for program in [one_operator(layer), counted_layer()] {
        check_prepared(gpu(), program);
    }
}

#[test]
fn preparing_shapes_that_the_model_refuses_is_an_error() {
    let error = load(one_operator(layer), Options::default())
        .prepare(&[InputRange { dtype: DType::F32, axes: vec![1..=9, 5..=5] }]);
    assert!(error.unwrap_err().to_string().contains("cannot multiply matrices f32[9, 5]"));
}

#[test]
fn an_error_names_the_node_and_what_it_was_given() {
    let error = reference::run(&one_operator(|b, x| b.reshape(x, &[3])), &[number(1)], Limits::default()).unwrap_err();
    assert_eq!(error.to_string(), r#"node "node" (Test of i64[]): cannot reshape i64[] to [3]"#);
}
