//! `--profile` and `--operators`: the time of each kernel, from a run of its own so that timing disturbs no other.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use megenginelite::Network;
use megenginelite_engine::PLANNING;
use serde_json::{Value, json};

use crate::args;
use crate::files::atomic;
use crate::session::{self, Session};
use crate::text::{say, say_table};

pub struct Profile {
    /// Those of one run, slowest first.
    kernels: Vec<Entry>,
    /// What the runs so far have spent on tracing, planning and compiling.
    planning: Vec<Entry>,
}

struct Entry {
    node: String,
    operator: String,
    kernel: String,
    device: String,
    milliseconds: f64,
}

impl Profile {
    /// Writes the trace if one was asked for. Returns the times if they were.
    pub fn take(session: &Session, args: &args::Session) -> Result<Option<Self>> {
        // The file keeps the later run, which is warm.
        Self::of_last_run(session, args, |network| {
            (0..2).try_for_each(|_| Ok(session::bind(network, &session.inputs).run()?))
        })
    }

    /// [`Self::take`], of the last run that `work` makes on a new network.
    pub fn of_last_run(
        session: &Session,
        args: &args::Session,
        work: impl FnOnce(&mut Network) -> Result<()>,
    ) -> Result<Option<Self>> {
        if args.profile.is_none() && !args.operators {
            return Ok(None);
        }
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let path = scratch.path().join("trace.json");
        let mut network = session.builder.clone().profile_performance(&path).load_sharing_weights(&session.network)?;
        work(&mut network)?;
        drop(network);
        let trace = std::fs::read(path).context("the library wrote no profile")?;
        if let Some(target) = &args.profile {
            atomic::write_bytes(target, &trace)?;
        }
        args.operators.then(|| Self::parse(&trace).context("--operators needs the embedded runtime")).transpose()
    }

    fn parse(trace: &[u8]) -> Option<Self> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let entry = |event: &Value| {
            Some(Entry {
                node: text(&event["name"])?,
                operator: text(&event["cat"])?,
                kernel: text(&event["args"]["kernel"])?,
                device: text(&event["args"]["device"])?,
                milliseconds: event["dur"].as_f64()? / 1e3,
            })
        };
        let trace: Value = serde_json::from_slice(trace).ok()?;
        let mut entries = trace["traceEvents"].as_array()?.iter().map(entry).collect::<Option<Vec<_>>>()?;
        entries.sort_by(|left, right| right.milliseconds.total_cmp(&left.milliseconds));
        let (planning, kernels) = entries.into_iter().partition(|entry| entry.operator == PLANNING);
        Some(Self { kernels, planning })
    }

    /// For each kind of planning, its milliseconds in all and how often it was done.
    fn planning_totals(&self) -> [(&str, f64, usize); 3] {
        ["trace", "plan", "compile"].map(|kind| {
            let times = || self.planning.iter().filter(|entry| entry.node == kind).map(|entry| entry.milliseconds);
            (kind, times().fold(0.0, |total, time| total + time), times().count())
        })
    }

    pub fn to_json(&self) -> Value {
        let entry = |Entry { node, operator, kernel, device, milliseconds }: &Entry| json!({"node": node, "operator": operator, "kernel": kernel, "device": device, "ms": milliseconds});
        // Planning is listed as in the trace, but was no part of the run that the other times add up to.
        let planning = self.planning.iter().map(|planning| {
            let mut listed = entry(planning);
            listed["planning_ms"] = std::mem::replace(&mut listed["ms"], json!(0.0));
            listed
        });
        self.kernels.iter().map(entry).chain(planning).collect()
    }

    /// Shows every launch, then the total of each kind of operator and of planning.
    pub fn show(&self) -> Result<()> {
        let total: f64 = self.kernels.iter().map(|entry| entry.milliseconds).sum();
        let time = |milliseconds: f64| format!("{milliseconds:.3}");
        let share = |milliseconds: f64| format!("{:.1}%", 100.0 * milliseconds / total.max(f64::MIN_POSITIVE));
        let row = |Entry { node, kernel, device, milliseconds, .. }: &Entry| {
            [time(*milliseconds), share(*milliseconds), device.clone(), kernel.clone(), node.clone()]
        };
        say("")?;
        say_table([">ms", ">share", "device", "kernel", "node"], self.kernels.iter().map(row))?;

        let mut kinds = BTreeMap::<&str, (f64, usize)>::new();
        for entry in &self.kernels {
            let kind = entry.operator.split(|letter: char| !letter.is_alphanumeric()).next().unwrap_or_default();
            let (milliseconds, count) = kinds.entry(kind).or_default();
            (*milliseconds, *count) = (*milliseconds + entry.milliseconds, *count + 1);
        }
        let mut kinds: Vec<_> = kinds.into_iter().collect();
        kinds.sort_by(|(_, (left, _)), (_, (right, _))| right.total_cmp(left));
        kinds.push(("all", (total, self.kernels.len())));
        let rows =
            kinds.iter().map(|&(kind, (sum, count))| [time(sum), share(sum), count.to_string(), kind.to_owned()]);
        say("")?;
        say_table([">ms", ">share", ">kernels", "operator"], rows)?;
        say("")?;
        let rows = self.planning_totals().map(|(kind, sum, count)| [time(sum), count.to_string(), kind.to_owned()]);
        Ok(say_table([">ms", ">times", "before the kernels ran"], rows)?)
    }
}
