//! Segments, guards and loops.

use std::sync::Arc;

use megenginelite_graph::program::{Action, Executor, Instruction, Port, SegmentCache, Slot};
use megenginelite_graph::{Constant, DType, ErrorKind, Graph, Limits, Mode, Program, Result, Tensor, reference};

#[derive(Default)]
struct Counting {
    compiles: usize,
}

impl Executor for Counting {
    type Compiled = Graph;

    fn compile(&mut self, graph: Graph) -> Result<Graph> {
        self.compiles += 1;
        Ok(graph)
    }

    fn execute(&mut self, graph: &Arc<Graph>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        reference::run_graph(graph, inputs)
    }
}

fn with_ports() -> (Program, Slot, Slot) {
    let mut program = Program::default();
    let [input, output] = [(); 2].map(|()| program.slot());
    let port = |slot| vec![Port { name: "x".into(), slot, dtype: Some(DType::I64), shape: None }];
    (program.inputs, program.outputs) = (port(input), port(output));
    (program, input, output)
}

fn add(program: &mut Program, inputs: &[Slot], outputs: &[Slot], action: Action) {
    let (inputs, outputs) = (inputs.to_vec(), outputs.to_vec());
    program.instructions.push(Instruction { name: "node".into(), operator: "Test".into(), inputs, outputs, action });
}

fn number(value: i64) -> Tensor {
    Tensor::from_slice(&[], &[value]).unwrap()
}

#[test]
fn a_shape_that_depends_on_data_is_planned_once_for_each_value() {
    let (mut program, input, output) = with_ports();
    let length = program.slot();
    add(&mut program, &[input], &[length], Action::lower(|b, x| b.unary(Mode::Abs, x.get(0)?)));
    let fill = Action::lower(|b, x| {
        let length = b.known_item::<i64>(x.get(0)?)?;
        b.broadcast(x.get(1)?, &[length as usize])
    });
    add(&mut program, &[length, input], &[output], fill);
    assert!(program.trace(&[number(0).ty().clone()], Limits::default()).unwrap().is_none());

    let (cache, mut executor) = (SegmentCache::default(), Counting::default());
    for (value, expected, compiles) in [(2, vec![2, 2], 2), (-2, vec![-2, -2], 2), (1, vec![1], 3), (0, vec![], 3)] {
        let outputs = program.run(&[number(value)], Limits::default(), &cache, &mut executor).unwrap();
        assert_eq!((outputs[0].to_vec::<i64>().unwrap(), executor.compiles), (expected, compiles));
    }
}

#[test]
fn a_loop_shares_one_plan_among_its_trips_and_is_bounded() {
    let (mut program, input, total) = with_ports();
    let (zero, counter, more) = (program.constant(Constant::new(number(0))), program.slot(), program.slot());
    add(&mut program, &[zero, zero], &[counter, total], Action::Move);
    add(&mut program, &[counter, input], &[more], Action::lower(|b, x| b.map(Mode::Lt, &x.all()?)));
    add(&mut program, &[more], &[], Action::JumpUnless(5));
    let body = Action::lower(|b, x| Ok([b.map_scalar(Mode::Add, x.get(0)?, 1)?, b.map(Mode::Add, &x.all()?)?]));
    add(&mut program, &[counter, total], &[counter, total], body);
    add(&mut program, &[counter, total], &[], Action::Repeat(1));

    let (cache, mut executor) = (SegmentCache::default(), Counting::default());
    let outputs = program.run(&[number(100)], Limits::default(), &cache, &mut executor).unwrap();
    assert_eq!((&outputs[0], executor.compiles), (&number(4950), 3));
    let error = reference::run(&program, &[number(100)], Limits { loop_trips: 99, ..Limits::default() }).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
}

#[test]
fn an_error_names_the_node_and_what_it_was_given() {
    let (mut program, input, output) = with_ports();
    add(&mut program, &[input], &[output], Action::lower(|b, x| b.reshape(x.get(0)?, &[3])));
    let error = reference::run(&program, &[number(1)], Limits::default()).unwrap_err();
    assert_eq!(error.to_string(), r#"node "node" (Test of i64[]): cannot reshape i64[] to [3]"#);
}
