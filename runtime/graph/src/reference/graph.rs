//! Whole graphs and programs, node by node and with no passes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::evaluate;
use crate::op::{Range, Scan};
use crate::program::{Ahead, Destination, Executor, Footprint, Held, OpenAxes, PlanCache, StatePorts};
use crate::size::Member;
use crate::{Graph, Limits, Op, Program, Result, Size, Tensor, TensorType, bail, ensure, error};

/// Runs a graph at the present value of its sizes.
pub fn run_graph(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let fits = inputs.iter().map(|input| input.ty().clone()).eq(graph.inputs().iter().map(|ty| ty.present()));
    ensure!(fits, InvalidArgument, "the inputs do not fit the graph");
    let mut unread: Vec<_> = graph.readers().iter().map(Vec::len).collect();
    let (mut values, mut scans) = (Vec::<Option<Tensor>>::new(), HashMap::new());
    for (value, node) in graph.nodes() {
        let arguments: Vec<_> = node.inputs.iter().filter_map(|input| values[input.index()].clone()).collect();
        values.push(match &node.op {
            Op::Input(index) => Some(inputs[*index].clone()),
            Op::Table(table) => Some(table.evaluate(Size::present)?),
            Op::Scan(scan) => {
                scans.insert(value, run_scan(scan, arguments)?);
                None
            }
            Op::ScanOutput(index) => Some(scans[&node.inputs[0]][*index].clone()),
            op => {
                let result = evaluate(&op.evaluate(Size::present), &arguments);
                Some(result.map_err(|error| error.context(format_args!("node {:?}", node.origin)))?)
            }
        });
        for input in node.inputs.iter().collect::<BTreeSet<_>>() {
            unread[input.index()] -= 1;
            if unread[input.index()] == 0 {
                values[input.index()] = None;
            }
        }
    }
    Ok(graph.outputs().iter().filter_map(|output| values[output.index()].clone()).collect())
}

fn run_scan(scan: &Scan, mut inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let sequences = inputs[scan.states..][..scan.sequences].to_vec();
    let (trips, mut collected) = (sequences[0].shape()[0], vec![Vec::new(); scan.body.outputs().len() - scan.states]);
    for trip in 0..trips {
        for (input, sequence) in inputs[scan.states..].iter_mut().zip(&sequences) {
            let mut ranges: Vec<_> = sequence.shape().iter().map(|&size| Range::all(size)).collect();
            ranges[0] = Range { start: if scan.reversed { trips - 1 - trip } else { trip }, step: 1, count: 1 };
            *input = evaluate(&Op::Slice(ranges), std::slice::from_ref(sequence))?.reshape(&sequence.shape()[1..])?;
        }
        let results = run_graph(&scan.body, &inputs)?;
        inputs[..scan.states].clone_from_slice(&results[..scan.states]);
        for (rows, row) in collected.iter_mut().zip(&results[scan.states..]) {
            rows.push(row.reshape(&[&[1], row.shape()].concat())?);
        }
    }
    inputs.truncate(scan.states);
    for mut rows in collected {
        if scan.reversed {
            rows.reverse();
        }
        inputs.push(evaluate(&Op::Concat { axis: 0 }, &rows)?);
    }
    Ok(inputs)
}

/// A whole program, traced anew for each shape.
pub fn run(program: &Program, inputs: &[Tensor], limits: Limits) -> Result<Vec<Tensor>> {
    let mut executor = Plain { outputs: vec![None; program.outputs.len()] };
    let inputs = inputs.iter().cloned().map(Held::Host).collect();
    for (number, held) in program.run(inputs, limits, &PlanCache::new(usize::MAX, OpenAxes::Never), &mut executor)? {
        executor.outputs[number] = Some(tensor(&held)?);
    }
    executor.outputs.into_iter().map(|output| output.ok_or_else(|| error!(Internal, "an output is missing"))).collect()
}

fn tensor(held: &Held<Tensor>) -> Result<Tensor> {
    match held {
        Held::Constant(constant) => constant.tensor(),
        Held::Sizes(tensor) | Held::Host(tensor) | Held::Resident(tensor) => Ok(tensor.clone()),
        Held::Blank(_) => bail!(Internal, "the reference needs data"),
    }
}

struct Plain {
    outputs: Vec<Option<Tensor>>,
}

impl Footprint for Graph {
    fn bytes(&self) -> usize {
        self.nodes().len() * size_of::<crate::Node>()
    }
}

impl Executor for Plain {
    type Compiled = Graph;
    type Plan = Graph;
    type Resident = Tensor;

    fn compile(&mut self, graph: Graph, _: StatePorts) -> Result<Graph> {
        Ok(graph)
    }

    fn plan(&mut self, graph: &Graph, _: &Member) -> Result<Arc<Graph>> {
        Ok(graph.clone().into())
    }

    fn execute(
        &mut self,
        graph: &Arc<Graph>,
        inputs: &[Held<Tensor>],
        destination: Destination,
        _: &Ahead<Self>,
    ) -> Result<Vec<Tensor>> {
        let results = run_graph(graph, &inputs.iter().map(tensor).collect::<Result<Vec<_>>>()?)?;
        match destination {
            Destination::Slots => return Ok(results),
            Destination::Caller(numbers) => {
                numbers.iter().zip(results).for_each(|(&number, result)| self.outputs[number] = Some(result))
            }
            Destination::Whole => self.outputs = results.into_iter().map(Some).collect(),
        }
        Ok(Vec::new())
    }

    fn rehearse(&mut self, graph: &Graph, _: &Member) -> Result<Vec<TensorType>> {
        Ok(graph.outputs().iter().map(|&output| graph[output].ty.present()).collect())
    }

    fn fetch(&mut self, resident: &Tensor) -> Result<Tensor> {
        Ok(resident.clone())
    }

    fn join(&mut self, parts: &[Held<Tensor>], ty: TensorType) -> Result<Tensor> {
        let flat = parts.iter().map(|part| tensor(part)?.reshape(&[part.ty().count()])).collect::<Result<Vec<_>>>()?;
        evaluate(&Op::Concat { axis: 0 }, &flat)?.reshape(ty.shape())
    }
}
