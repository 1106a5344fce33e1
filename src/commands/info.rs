//! `info`: what a model takes and gives, and how it will run.

mod graph;
mod metadata;

use std::sync::Arc;

use anyhow::Result;
use megenginelite::Dim;
use megenginelite_engine::{Kernel, Model, Options, Plan, Port, Session, Tensor, TensorType};
use serde_json::{Value, json};

use crate::args::Info;
use crate::array::Array;
use crate::session;
use crate::shapes::{self, Declared};
use crate::text::{self, note, say, say_json, say_table};

/// How the model runs for one set of input shapes.
struct Planned {
    inputs: Vec<TensorType>,
    outputs: Vec<TensorType>,
    /// One plan, or several if shapes or control depend on data.
    segments: Vec<Arc<Plan>>,
    workspace_bytes: usize,
    cpu_operators: Vec<String>,
}

pub fn info(args: &Info) -> Result<()> {
    crate::shapes::refuse_ranges(&args.model.shapes)?;
    let cpu_fallback = !args.placement.no_cpu_fallback;
    let options = Options { device: session::open_device(&args.placement.device)?, cpu_fallback, ..Options::default() };
    let model = session::open_model(&args.model, options)?;
    let shapes_are_guessed = args.model.shapes.is_empty() && model.usual_inputs().is_none();
    let planned = match plan(&model, args) {
        Err(error) if shapes_are_guessed && !args.graph => {
            note(format!("no plan is shown, as these shapes do not work: {error:#}"));
            None
        }
        planned => Some(planned?),
    };
    match planned {
        Some(planned) if args.graph => graph::draw(&model, &planned.segments),
        planned if args.json => Ok(say_json(&to_json(&model, planned.as_ref()))?),
        planned => show(&model, planned.as_ref()),
    }
}

fn plan(model: &Arc<Model>, args: &Info) -> Result<Planned> {
    let inputs = session::input_types(model, &args.model)?;
    let mut session = Session::new(model.clone(), args.placement.threads.map(usize::from), None)?;
    let (outputs, segments) = match session.plan(&inputs)? {
        Some(plan) => (plan.schedule().outputs.clone(), vec![plan]),
        None => {
            note("the plan depends on the data: showing that of a run on generated inputs");
            session.enable_profile();
            let outputs = session.run_tensors(&inputs.iter().map(generate).collect::<Result<Vec<_>>>()?)?;
            (outputs.iter().map(|tensor| tensor.ty().clone()).collect(), session.plans_run().to_vec())
        }
    };
    let workspace_bytes = segments.iter().map(|plan| plan.workspace_bytes(session.threads())).max().unwrap_or(0);
    Ok(Planned { cpu_operators: model.cpu_operators(&inputs)?, inputs, outputs, segments, workspace_bytes })
}

fn generate(ty: &TensorType) -> Result<Tensor> {
    Array::generate(ty.dtype(), ty.shape())?.to_runtime()
}

/// An input or output: what the model declares, with the gaps filled from the plan, and the shape that was planned.
type Terminal<'a> = (Declared, Option<&'a [usize]>);

fn describe<'a>(ports: &[Port], types: &'a [TensorType]) -> Vec<Terminal<'a>> {
    let terminal = |(index, port): (usize, _)| {
        let mut declared = Declared::from_port(port);
        let ty = types.get(index);
        if let Some(ty) = ty {
            declared.dtype = Some(ty.dtype());
            declared.dims.get_or_insert_with(|| ty.shape().iter().copied().map(Dim::Fixed).collect());
        }
        (declared, ty.map(TensorType::shape))
    };
    ports.iter().enumerate().map(terminal).collect()
}

fn sides<'a>(model: &Model, planned: Option<&'a Planned>) -> [(&'static str, Vec<Terminal<'a>>); 2] {
    let (inputs, outputs) = planned.map(|planned| (&planned.inputs[..], &planned.outputs[..])).unwrap_or_default();
    [("input", describe(model.inputs(), inputs)), ("output", describe(model.outputs(), outputs))]
}

fn result_of(kernel: &Kernel) -> String {
    let output = kernel.steps.last().map(|step| &step.output);
    output.map(|output| format!("{} {}", output.dtype, text::shape(&output.layout.shape))).unwrap_or_default()
}

fn operations(planned: &Planned) -> u64 {
    let steps = planned.segments.iter().flat_map(|plan| &plan.schedule().steps);
    steps.map(|step| step.operations()).fold(0, u64::saturating_add)
}

fn to_json(model: &Model, planned: Option<&Planned>) -> Value {
    let device = model.device().id().to_string();
    let mut report = json!({"device": device, "weight_bytes": model.weight_bytes(), "plan": null});
    report["metadata"] = metadata::to_json(model.metadata());
    for (side, terminals) in sides(model, planned) {
        let length =
            |dim: &Dim| if let Dim::Named(name) = dim { json!(name) } else { json!(shapes::fixed_length(dim)) };
        let entry = |(Declared { name, dtype, dims }, planned)| {
            let shape = dims.map(|dims| dims.iter().map(length).collect::<Value>());
            json!({"name": name, "dtype": dtype.map(|it| it.to_string()), "shape": shape, "planned_shape": planned})
        };
        report[format!("{side}s")] = terminals.into_iter().map(entry).collect();
    }
    if let Some(planned) = planned {
        let entry = |kernel: Kernel| {
            let (node, operator, result) = (kernel.node(), kernel.operator(), result_of(&kernel));
            json!({"node": node, "operator": operator, "kernel": kernel.name, "device": device, "result": result})
        };
        report["plan"] = planned.segments.iter().flat_map(|plan| plan.kernels()).map(entry).collect();
        report["workspace_bytes"] = json!(planned.workspace_bytes);
        report["operations"] = json!(operations(planned));
        report["cpu_operators"] = json!(planned.cpu_operators);
    }
    report
}

fn show(model: &Model, planned: Option<&Planned>) -> Result<()> {
    for (side, terminals) in sides(model, planned) {
        let row = |(Declared { name, dtype, dims }, planned): (_, Option<&[usize]>)| {
            let cells =
                [Some(name), dtype.map(|it| it.to_string()), dims.as_deref().map(text::dims), planned.map(text::shape)];
            cells.map(|cell| cell.unwrap_or("?".to_owned()))
        };
        say_table([side, "dtype", "shape", "planned"], terminals.into_iter().map(row))?;
        say("")?;
    }
    metadata::show(model.metadata())?;
    say(format!("weights         {}", text::bytes(model.weight_bytes())))?;
    let Some(planned) = planned else { return Ok(()) };
    say(format!("working memory  {}", text::bytes(planned.workspace_bytes)))?;
    say(format!("products        {:.3} GFLOP", operations(planned) as f64 / 1e9))?;
    for operator in &planned.cpu_operators {
        say(format!("on the CPU      {operator}"))?;
    }
    say("")?;
    let row = |(index, kernel): (usize, Kernel)| {
        let (result, node) = (result_of(&kernel), kernel.node());
        [index.to_string(), model.device().id().to_string(), kernel.name, result, node]
    };
    let kernels = planned.segments.iter().flat_map(|plan| plan.kernels());
    Ok(say_table([">step", "device", "kernel", "result", "node"], kernels.enumerate().map(row))?)
}
