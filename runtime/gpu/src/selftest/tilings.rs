//! Times a few products with every tile, beside what the cost model expects: the data to fit it to a card.

use std::sync::Arc;

use megenginelite_graph::Schedule;
use serde_json::{Value, json};

use super::{chosen, distinct, is_simulated, time_executable, workloads};
use crate::lower::{self, Tiling};
use crate::{Compiler, Gpu, Result};

/// An entry for each product whose name contains `filter`. Its tilings are in the cost model's order.
pub fn time_tilings(gpu: &Arc<Gpu>, filter: &str) -> Result<Vec<Value>> {
    let (compiler, target) = (Compiler::new(gpu), gpu.target());
    let mut entries = Vec::new();
    for case in chosen(workloads::products(!is_simulated(&compiler)?)?, filter) {
        let (schedule, mut problem) = (Schedule::new(&case.graph), None);
        lower::plan(&schedule, target, &mut |found| problem.insert(found.clone()).tilings(target)[0])?;
        let Some(problem) = problem else { continue };
        let tilings = problem.tilings(target);
        let plans = tilings.iter().map(|&tiling| lower::plan(&schedule, target, &mut |_| tiling));
        let plans = plans.collect::<Result<Vec<_>>>()?;
        gpu.modules.functions(gpu, &distinct(plans.iter()))?;

        let mut timings = Vec::new();
        for (tiling @ Tiling { tile, splits }, plan) in tilings.into_iter().zip(plans) {
            let time = time_executable(&compiler.load(plan)?, &case)?;
            timings.push(json!({
                "rows": tile.rows, "columns": tile.columns, "waves": tile.waves, "chunks": tile.chunks,
                "stages": tile.stages, "resident": tile.resident, "splits": splits,
                "expected_cycles": problem.cycles(tiling, target).round(), "ms": time.as_secs_f64() * 1e3,
            }));
        }
        entries.push(json!({
            "name": case.name, "dtype": problem.dtype.name(), "m": problem.m, "n": problem.n, "k": problem.k,
            "taps": problem.taps, "epilogue_bytes": problem.epilogue_bytes,
            "assumed_compute_units": target.compute_units, "tilings": timings,
        }));
    }
    Ok(entries)
}
