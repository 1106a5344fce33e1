//! `compile`: a model's kernels for named targets, each in a child process.

use std::env;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use megenginelite_engine::gpu::{Target, offline};
use megenginelite_engine::{DType, InputRange, Model, Options, Session};

use crate::args::Compile;
use crate::text::{self, note, say};
use crate::{session, worker};

pub fn compile(args: &Compile, worker: Option<&str>) -> Result<()> {
    let targets = targets(args)?;
    if let Some(target) = worker {
        return compile_for(args, &Target::parse(target)?, targets.len() > 1);
    }
    // What is wrong with the model is said once, not once for each target.
    open(args)?;
    let mut failed = Vec::new();
    for name in targets.iter().map(Target::name) {
        let crashed = |how| note(format!("error: the compiler crashed, and may not know {name}: {how:#}"));
        if !worker::run(name).map_err(crashed).unwrap_or(false) {
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "nothing was compiled for {}", failed.join(", "));
    Ok(())
}

/// The model is only traced, on the CPU, which would refuse f16.
fn open(args: &Compile) -> Result<Arc<Model>> {
    session::open_model(&args.model, Options { precision: Some(DType::F32), ..Options::default() })
}

fn targets(args: &Compile) -> Result<Vec<Target>> {
    let list =
        if args.targets.is_empty() { env::var("AMDGPU_TARGETS").unwrap_or_default() } else { args.targets.join(",") };
    // CMake, whose variable this is, puts semicolons between targets.
    let names: Vec<_> = list.split([',', ';', ' ']).filter(|name| !name.is_empty()).collect();
    ensure!(!names.is_empty(), "name a target, such as --target gfx906, or set AMDGPU_TARGETS");
    names.into_iter().map(|name| Ok(Target::parse(name)?)).collect()
}

fn compile_for(args: &Compile, target: &Target, in_own_folder: bool) -> Result<()> {
    let start = Instant::now();
    let model = open(args)?;
    let largest = session::input_types(&model, &args.model)?;
    let largest: Vec<_> = largest.iter().map(|ty| (ty.dtype(), Some(ty.shape().to_vec()))).collect();
    let ranges = InputRange::complete(model.inputs(), &args.model.shapes, &largest)?;
    let target = &if session::allows_tf32(&args.model) { target.clone().allowing_tf32() } else { target.clone() };
    let (mut compiler, precision) = (offline::Compiler::new(target), session::precision(&args.model));
    Session::new(model, Some(1), None)?
        .gpu_schedules(&ranges, precision, &mut |schedule| compiler.require(schedule).map(drop))?;
    let own_name = target.name().replace(':', "_");
    let folder = args.emit.as_ref().map(|folder| if in_own_folder { folder.join(own_name) } else { folder.clone() });
    let compiled = compiler.compile(folder.as_deref())?;
    Ok(say(format!(
        "{}: {} kernels for {} steps, {} of working memory, in {:.1} s",
        target.name(),
        compiled.distinct_kernels,
        compiled.kernels.len(),
        text::bytes(compiled.workspace_bytes),
        start.elapsed().as_secs_f64(),
    ))?)
}
