//! What can be done with no GPU: compiling a schedule for a named target, and writing out kernel source.

use std::fmt::Write;
use std::path::Path;

use megenginelite_common::atomic_file;
use megenginelite_graph::{DType, Mode, Schedule, TensorType, ensure, error};
use serde_json::{Value, json};

use crate::compile::{self, Cache};
use crate::lower::{self, type_name};
use crate::plan::{Callee, KernelInfo, Launch, Plan, Slot};
use crate::{Api, Result, Target, tuner};

/// What [`compile`] made.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub kernels: Vec<KernelInfo>,
    /// How many different kernels those use.
    pub distinct_kernels: usize,
    pub workspace_bytes: usize,
}

/// Compiles every kernel of `schedule` into the cache. `emit` gets each program's source, its `.co` code object, and
/// `plan.json`.
///
/// hiprtc can kill the process when it does not know the target.
pub fn compile(schedule: &Schedule, target: &Target, emit: Option<&Path>) -> Result<Compiled> {
    let cache = Cache::open();
    ensure!(
        cache.is_usable() || emit.is_some(),
        Io,
        "there is no folder to keep kernels in; set MEGENGINELITE_CACHE_DIR"
    );
    let mut choices = tuner::Choices::new(target);
    let plan = lower::plan(schedule, target, &mut |problem| choices.tiling(problem))?;
    let kernels = plan.kernel_list();
    let objects = compile::objects(target, &kernels, &cache)?;
    if let Some(folder) = emit {
        let failed = |error| error!(Io, "cannot write to {}: {error}", folder.display());
        let write = |name: &str, bytes: &[u8]| atomic_file::write(&folder.join(name), bytes).map_err(failed);
        std::fs::create_dir_all(folder).map_err(failed)?;
        let stems: Vec<_> = objects.iter().map(|object| format!("kernels_{:016x}", object.hash as u64)).collect();
        for (position, stem) in stems.iter().enumerate().filter(|(position, stem)| !stems[..*position].contains(stem)) {
            let held: Vec<_> = kernels.iter().zip(&stems).filter(|(_, its)| *its == stem).map(|(k, _)| *k).collect();
            write(&format!("{stem}.{}", extension(Some(target.api))), compile::program(target, &held).as_bytes())?;
            write(&format!("{stem}.co"), &objects[position].code)?;
        }
        write("plan.json", format!("{:#}\n", describe(&plan, target, &stems)).as_bytes())?;
    }
    let (distinct_kernels, workspace_bytes) = (kernels.len(), plan.arena_bytes);
    Ok(Compiled {
        kernels: plan.stages.into_iter().map(|stage| stage.info).collect(),
        distinct_kernels,
        workspace_bytes,
    })
}

fn extension(api: Option<Api>) -> &'static str {
    api.map_or("cpp", |api| if api == Api::Hip { "hip" } else { "cu" })
}

fn describe(plan: &Plan, target: &Target, stems: &[String]) -> Value {
    let launch = |launch: &Launch| {
        let Callee::Kernel(number) = launch.callee else { return Value::Null };
        let kernel = &plan.kernels[number];
        let bytes = launch.words.iter().flat_map(|word| word.to_le_bytes());
        let pointers = launch
            .pointers
            .iter()
            .map(|&(word, slot)| json!({"at": 8 * word, "buffer": slot, "offset": launch.words[word]}));
        json!({
            "kernel": kernel.name,
            "code_object": format!("{}.co", stems[number]),
            "grid": launch.grid,
            "block": [kernel.block.threads, 1, 1],
            "dynamic_shared_bytes": if target.api == Api::Cuda { kernel.block.shared_bytes } else { 0 },
            "arguments": bytes.map(|byte| format!("{byte:02x}")).collect::<String>(),
            "pointers": pointers.collect::<Vec<_>>(),
        })
    };
    let tensor = |kind: &str, ty: &TensorType| json!({"kind": kind, "dtype": ty.dtype().name(), "shape": ty.shape()});
    let buffers = plan.slots.iter().map(|slot| match slot {
        Slot::Input(index) => tensor("input", &plan.inputs[*index]),
        Slot::Output(index) => tensor("output", &plan.outputs[*index]),
        Slot::Constant(constant) => tensor("constant", constant.ty()),
        Slot::Packed { bytes, launch: maker, .. } => {
            json!({"kind": "packed", "bytes": bytes, "made_by": launch(maker)})
        }
        Slot::Temporary { bytes, offset } => json!({"kind": "temporary", "bytes": bytes, "arena_offset": offset}),
        Slot::Arrivals => json!({"kind": "counters", "bytes": 4 * plan.arrivals, "arena_offset": plan.arena_bytes}),
        Slot::Fault => json!({"kind": "fault"}),
    });
    let launches = plan.stages.iter().flat_map(|stage| {
        stage.launches.iter().map(|each| {
            let mut entry = launch(each);
            (entry["node"], entry["operation"]) = (json!(*stage.info.origin), json!(stage.info.name));
            entry
        })
    });
    json!({
        "version": 1,
        "target": target.name(),
        "arena_bytes": plan.arena_bytes,
        "buffers": buffers.collect::<Vec<_>>(),
        "launches": launches.collect::<Vec<_>>(),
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
