//! Times of the kernels of a run, and of the planning that came before.

use std::collections::VecDeque;
use std::fmt::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use megenginelite_graph::program::{Action, Instruction};

use crate::{DeviceId, Plan, lock};

/// The [`Event::operator`] of what is no kernel.
pub const PLANNING: &str = "planning";

/// One kernel's run.
#[derive(Clone, Debug)]
pub struct Event {
    /// The name of the model's node.
    pub name: String,
    /// The fused operator.
    pub operator: String,
    pub kernel: String,
    pub device: DeviceId,
    /// Since the model was loaded.
    pub start: Duration,
    pub duration: Duration,
}

/// What comes before a plan's kernels can run.
#[derive(Clone, Copy)]
pub(crate) enum Work {
    Tracing,
    Planning,
    Compiling,
}

/// A model's latest planning. It is always kept, as a plan is often made before the run that is profiled.
pub(crate) struct PlanningLog {
    loaded: Instant,
    entries: Mutex<VecDeque<(Work, Instant, Duration)>>,
}

impl PlanningLog {
    pub fn new() -> Self {
        Self { loaded: Instant::now(), entries: Mutex::default() }
    }

    pub fn add(&self, work: Work, began: Instant, duration: Duration) {
        const KEPT: usize = 1024;
        let mut entries = lock(&self.entries);
        if entries.len() == KEPT {
            entries.pop_front();
        }
        entries.push_back((work, began, duration));
    }

    pub fn events(&self) -> Vec<Event> {
        let event = |&(work, began, duration): &(Work, Instant, Duration)| {
            let (name, kernel) = match work {
                Work::Tracing => ("trace", "lower and optimise for a family of shapes"),
                Work::Planning => ("plan", "choose kernels for one shape, and pack new weights"),
                Work::Compiling => ("compile", "compile kernels, or read them from the cache"),
            };
            let (name, operator, kernel) = (name.into(), PLANNING.into(), kernel.into());
            Event { name, operator, kernel, device: DeviceId::Cpu, start: began - self.loaded, duration }
        };
        lock(&self.entries).iter().map(event).collect()
    }
}

/// What a session's latest run did.
pub(crate) struct Profile {
    loaded: Instant,
    pub events: Vec<Event>,
    /// The plans that ran, in order.
    pub plans: Vec<Arc<Plan>>,
    /// The host function that is being timed.
    host_call: Option<Event>,
}

impl Profile {
    pub fn new(log: &PlanningLog) -> Self {
        Self { loaded: log.loaded, events: Vec::new(), plans: Vec::new(), host_call: None }
    }

    pub fn add_launch(&mut self, plan: &Arc<Plan>, began: Instant, times: &[Duration], device: DeviceId) {
        let mut start = began - self.loaded;
        for (kernel, &duration) in plan.kernels().into_iter().zip(times) {
            let (name, operator) = (kernel.node(), kernel.operator());
            self.events.push(Event { name, operator, kernel: kernel.name, device, start, duration });
            start += duration;
        }
        self.plans.push(plan.clone());
    }

    /// Ends the host function that was running, and starts timing `next` if it is one.
    pub fn proceed(&mut self, next: Option<&Instruction>) {
        let now = self.loaded.elapsed();
        self.events.extend(self.host_call.take().map(|event| Event { duration: now - event.start, ..event }));
        self.host_call = next.filter(|next| matches!(next.action, Action::Host { .. })).map(|next| Event {
            name: next.name.to_string(),
            operator: next.operator.to_string(),
            kernel: "host function".into(),
            device: DeviceId::Cpu,
            start: now,
            duration: Duration::ZERO,
        });
    }
}

/// The events in Chrome's trace format, which Perfetto opens.
pub fn chrome_trace(events: &[Event]) -> String {
    let entry = |event: &Event| {
        let [name, operator, kernel] = [&event.name, &event.operator, &event.kernel].map(|text| json_string(text));
        let [start, duration] = [event.start, event.duration].map(|time| time.as_secs_f64() * 1e6);
        let device = event.device;
        format!(
            r#"{{"name":{name},"cat":{operator},"ph":"X","pid":0,"tid":0,"ts":{start:.3},"dur":{duration:.3},"args":{{"kernel":{kernel},"device":"{device}"}}}}"#
        )
    };
    // The version comes last, as some releases of Perfetto stop reading at a key that they do not know.
    format!("{{\"traceEvents\":[\n{}\n],\"version\":1}}\n", events.iter().map(entry).collect::<Vec<_>>().join(",\n"))
}

fn json_string(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        if character.is_control() || matches!(character, '"' | '\\') {
            let _ = write!(quoted, "\\u{:04x}", u32::from(character));
        } else {
            quoted.push(character);
        }
    }
    quoted + "\""
}
