//! What can be done with no GPU: compiling schedules for a named target, and writing out kernel source.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use megenginelite_common::atomic_file;
use megenginelite_graph::{DType, Mode, Schedule, TensorType, ensure, error};
use serde_json::{Value, json};

use crate::compile::{self, Cache, Kernel, KernelSet, Object, WorkingSet, type_name};
use crate::lower::{Forwarded, Planner};
use crate::plan::{KernelInfo, Launch, Plan, PlanBuffer};
use crate::tensor_map::TensorMap;
use crate::tuner::Choices;
use crate::{Api, Result, Target};

/// What a [`Compiler`] made.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// Of the schedule that needs the most working memory, as is `workspace_bytes`.
    pub kernels: Vec<KernelInfo>,
    /// How many different kernels all the schedules use.
    pub distinct_kernels: usize,
    pub workspace_bytes: usize,
}

/// Gathers the kernels of any number of schedules, and compiles them together.
pub struct Compiler {
    target: Target,
    planner: Planner,
    choices: Choices,
    kernels: KernelSet,
    working_set: Option<WorkingSet>,
    /// The plan that needs the most working memory.
    largest: Option<Plan>,
}

/// [`Compiler::compile`] for one schedule.
pub fn compile(schedule: &Schedule, target: &Target, emit: Option<&Path>) -> Result<Compiled> {
    let mut compiler = Compiler::new(target);
    compiler.require(schedule)?;
    compiler.compile(emit)
}

impl Compiler {
    pub fn new(target: &Target) -> Self {
        let (planner, choices) = (Planner::new(target), Choices::new(target));
        Self {
            target: target.clone(),
            planner,
            choices,
            kernels: KernelSet::default(),
            working_set: None,
            largest: None,
        }
    }

    /// Notes the kernels of `schedule`. Returns whether any had not been noted before.
    pub fn require(&mut self, schedule: &Schedule) -> Result<bool> {
        let plan = self.planner.plan(schedule, &Forwarded::new(), &mut |problem| self.choices.tiling(problem))?;
        self.working_set = self.working_set.take().or_else(|| WorkingSet::read(schedule, &self.target));
        let is_new = self.kernels.add(plan.kernels());
        if self.largest.as_ref().is_none_or(|largest| largest.arena_bytes <= plan.arena_bytes) {
            self.largest = Some(plan);
        }
        Ok(is_new)
    }

    /// Compiles every kernel into the cache. `emit` gets each program's source, its `.co` code object, and the
    /// `plan.json` of the schedule that needs the most working memory.
    ///
    /// hiprtc can kill the process when it does not know the target.
    pub fn compile(self, emit: Option<&Path>) -> Result<Compiled> {
        let (target, cache, plan) = (&self.target, Cache::open(), self.largest.unwrap_or_default());
        ensure!(
            cache.is_usable() || emit.is_some(),
            Io,
            "there is no folder to keep kernels in; set MEGENGINELITE_CACHE_DIR"
        );
        let kernels = compile::distinct(self.kernels.iter());
        let (objects, locations): (Vec<_>, Vec<_>) = compile::objects(target, &kernels, &cache)?.into_iter().unzip();
        if let Some(mut set) = self.working_set {
            set.add(kernels.iter().copied().zip(locations));
        }
        if let Some(folder) = emit {
            write_files(folder, target, &plan, &kernels, &objects)?;
        }
        Ok(Compiled {
            kernels: plan.stages.iter().map(|stage| plan.info(stage)).collect(),
            distinct_kernels: kernels.len(),
            workspace_bytes: plan.arena_bytes + plan.table_bytes,
        })
    }
}

/// `objects` has the one that holds each of `kernels`.
fn write_files(
    folder: &Path,
    target: &Target,
    plan: &Plan,
    kernels: &[&Kernel],
    objects: &[Arc<Object>],
) -> Result<()> {
    let failed = |error| error!(Io, "cannot write to {}: {error}", folder.display());
    let write = |name: &str, bytes: &[u8]| atomic_file::write(&folder.join(name), bytes).map_err(failed);
    std::fs::create_dir_all(folder).map_err(failed)?;
    let (mut stems, mut programs) = (HashMap::new(), HashMap::new());
    for (&kernel, object) in kernels.iter().zip(objects) {
        let stem = format!("kernels_{:016x}", object.hash as u64);
        stems.insert(kernel.name.as_str(), stem.clone());
        let (_, held) = programs.entry(stem).or_insert((object, Vec::new()));
        held.push(kernel);
    }
    for (stem, (object, held)) in programs {
        write(&format!("{stem}.{}", extension(Some(target.api))), compile::program(target, &held).as_bytes())?;
        write(&format!("{stem}.co"), &object.code)?;
    }
    write("plan.json", format!("{:#}\n", describe(plan, target, &stems)).as_bytes())
}

fn extension(api: Option<Api>) -> &'static str {
    api.map_or("cpp", |api| if api == Api::Hip { "hip" } else { "cu" })
}

/// The format has no loops, so each trip's launches are listed. `stems` names the files of each kernel.
fn describe(plan: &Plan, target: &Target, stems: &HashMap<&str, String>) -> Value {
    let launch = |launch: &Launch, buffer_of: &dyn Fn(usize) -> usize, trip: usize| {
        let Some(kernel) = launch.kernel() else { return Value::Null };
        let (mut words, mut pointers) = (launch.words.clone(), Vec::new());
        for &(word, local) in &launch.pointers {
            let mut buffer = buffer_of(local);
            if let PlanBuffer::Moving(moving) = &plan.buffers[buffer] {
                (buffer, words[word]) = (moving.within, words[word] + moving.offset(trip) as u64);
            }
            pointers.push(json!({"at": 8 * word, "buffer": buffer, "offset": words[word]}));
        }
        let bytes = words.iter().flat_map(|word| word.to_le_bytes());
        json!({
            "kernel": kernel.name,
            "tensor_maps": launch.tensor_maps.iter().map(TensorMap::describe).collect::<Vec<_>>(),
            "code_object": format!("{}.co", stems[kernel.name.as_str()]),
            "grid": launch.grid,
            "block": [kernel.block.threads, 1, 1],
            "dynamic_shared_bytes": if target.api == Api::Cuda { kernel.block.shared_bytes } else { 0 },
            "arguments": bytes.map(|byte| format!("{byte:02x}")).collect::<String>(),
            "pointers": pointers,
        })
    };
    let tensor = |kind: &str, ty: &TensorType| json!({"kind": kind, "dtype": ty.dtype().name(), "shape": ty.shape()});
    let temporary = |bytes: usize, offset: usize| json!({"kind": "temporary", "bytes": bytes, "arena_offset": offset});
    let buffers = plan.buffers.iter().enumerate().map(|(position, buffer)| match buffer {
        PlanBuffer::Input(index) => tensor("input", &plan.inputs[*index]),
        PlanBuffer::Output(index) => tensor("output", &plan.outputs[*index]),
        PlanBuffer::Constant(constant) => tensor("constant", constant.ty()),
        PlanBuffer::Table { values, .. } => tensor("constant", values.ty()),
        PlanBuffer::Packed { source, packing } => {
            let buffer_of = |local| if local == packing.source { *source } else { position };
            json!({"kind": "packed", "bytes": packing.bytes, "made_by": launch(&packing.launch, &buffer_of, 0)})
        }
        PlanBuffer::Blocks { source } => json!({"kind": "blocks", "of": source}),
        PlanBuffer::Temporary { bytes, offset } => temporary(*bytes, *offset),
        // No launch names it.
        PlanBuffer::Moving(_) => temporary(0, 0),
        PlanBuffer::Counters => {
            json!({"kind": "counters", "bytes": 4 * plan.counters, "arena_offset": plan.arena_bytes})
        }
        PlanBuffer::Fault(_) => json!({"kind": "fault"}),
    });
    let mut launches = Vec::new();
    for (stage, trip) in plan.order() {
        let stage = &plan.stages[stage];
        let (info, bound) = (plan.info(stage), plan.buffers_of(stage));
        for each in &stage.lowered.launches {
            let mut entry = launch(each, &|local| bound[local], trip);
            (entry["node"], entry["operation"]) = (json!(*info.origin), json!(info.name));
            launches.push(entry);
        }
    }
    json!({
        "version": 1,
        "target": target.name(),
        "arena_bytes": plan.arena_bytes,
        "buffers": buffers.collect::<Vec<_>>(),
        "launches": launches,
    })
}

/// The source of a kernel for every elementwise mode and dtype, as `(file name, text)` with a file for each arity and
/// dtype. `None` gives plain C++.
///
/// Each is `MODE_DTYPE(Arguments<arity>)` over dense arrays, built on the functions that fused kernels are made of.
pub fn elementwise_sources(api: Option<Api>) -> Result<Vec<(String, String)>> {
    // These kernels use nothing that differs between targets.
    let target = api.map(|api| Target::parse(if api == Api::Hip { "gfx900" } else { "sm_75" })).transpose()?;
    let includes = if api.is_none() { "#include <math.h>\n" } else { "" };
    let preamble = includes.to_owned() + &compile::preamble(target.as_ref(), [compile::header!("standalone.h")]);
    let mut files = Vec::new();
    for (arity, dtype) in (1..=3).flat_map(|arity| DType::ALL.map(|dtype| (arity, dtype))) {
        let (mut entries, name) = (String::new(), type_name(dtype));
        for mode in Mode::ALL.iter().filter(|mode| mode.arity() == arity && mode.domain().contains(dtype)) {
            let out = if mode.is_predicate() { "boolean" } else { name };
            let _ = writeln!(entries, "ELEMENTWISE_{arity}({0}_{dtype}, mode_{0}, {name}, {out})", mode.name());
        }
        files.push((
            format!("arity{arity}_{dtype}.{}", extension(api)),
            format!("{preamble}\nnamespace megenginelite {{\n{entries}}}\n"),
        ));
    }
    Ok(files)
}
