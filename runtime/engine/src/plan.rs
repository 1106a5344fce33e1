//! A graph compiled for one device: for its family of shapes, and for one of them.

use std::sync::{Arc, Mutex};

use megenginelite_graph::program::{Footprint, StatePorts};
use megenginelite_graph::schedule::{OpenSchedule, Step};
use megenginelite_graph::size::Member;
use megenginelite_graph::{Graph, GraphType, Result, Schedule, TensorType};

use crate::backend::Executable;
use crate::lock;

/// About what a schedule takes for each step, with its buffers.
const STEP_BYTES: usize = 1024;

pub(crate) struct Compiled {
    pub schedule: OpenSchedule,
    states: Option<Arc<StateUse>>,
    /// It lends its kernels to the next plan, and keeps the packed weights alive.
    latest: Mutex<Option<Arc<Plan>>>,
}

/// How the plans of a family use the model's states.
struct StateUse {
    ports: StatePorts,
    /// For each output, whether it must start with the state's present value.
    appends: Vec<bool>,
    /// Of the inputs and the outputs, as the model has them. The schedule has the stored ones.
    types: [Vec<GraphType>; 2],
}

impl Compiled {
    pub fn new(schedule: OpenSchedule, graph: &Graph, ports: StatePorts) -> Self {
        let states = ports.inputs.iter().chain(&ports.outputs).any(Option::is_some).then(|| {
            let outputs: Vec<_> = graph.outputs().iter().map(|&output| graph[output].ty.clone()).collect();
            let appends = (0..outputs.len()).map(|output| schedule.appended().iter().any(|pair| pair[1] == output));
            Arc::new(StateUse { ports, appends: appends.collect(), types: [graph.inputs().to_vec(), outputs] })
        });
        Self { schedule, states, latest: Mutex::default() }
    }

    pub fn latest(&self) -> Option<Arc<Plan>> {
        lock(&self.latest).clone()
    }

    pub fn set_latest(&self, plan: &Arc<Plan>) {
        // The lock is released before the old plan is freed.
        let _old = lock(&self.latest).replace(plan.clone());
    }
}

/// The schedule and the latest plan.
impl Footprint for Compiled {
    fn bytes(&self) -> usize {
        3 * STEP_BYTES * self.schedule.steps() + self.schedule.shape_bytes()
    }
}

impl Footprint for Plan {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn is_transient(&self) -> bool {
        self.schedule.decodes
    }
}

pub struct Plan {
    pub(crate) schedule: Schedule,
    pub(crate) executable: Executable,
    /// With the types for this shape.
    states: Option<(Arc<StateUse>, [Vec<TensorType>; 2])>,
    bytes: usize,
}

/// One launch, and the steps of the schedule that it carries out.
pub struct Kernel<'a> {
    pub name: String,
    pub steps: &'a [Arc<Step>],
}

impl Kernel<'_> {
    /// The name of the model's node that the first step came from.
    pub fn node(&self) -> String {
        self.steps.first().map(|step| step.origin.to_string()).unwrap_or_default()
    }

    /// The fused operators.
    pub fn operator(&self) -> String {
        self.steps.iter().map(|step| step.op.to_string()).collect::<Vec<_>>().join("; ")
    }
}

impl Plan {
    pub(crate) fn new(schedule: Schedule, executable: Executable, family: &Compiled, member: &Member) -> Result<Self> {
        let Schedule { inputs, outputs, buffers, steps, .. } = &schedule;
        let lists = size_of_val(&buffers[..]) + size_of_val(&steps[..]) + 64 * (inputs.len() + outputs.len());
        // A family's first plan brings the weights, which stay with the family.
        let kernels = if family.latest().is_none() { STEP_BYTES * steps.len() } else { executable.own_bytes() };
        let bytes = lists + STEP_BYTES / 2 * family.schedule.open_steps() + kernels;
        let evaluate =
            |types: &[GraphType]| types.iter().map(|ty| ty.evaluate(|size| member.get(size))).collect::<Result<_>>();
        let states = match &family.states {
            Some(states) => Some((states.clone(), [evaluate(&states.types[0])?, evaluate(&states.types[1])?])),
            None => None,
        };
        Ok(Self { schedule, executable, states, bytes })
    }

    pub(crate) fn inputs(&self) -> &[TensorType] {
        self.states.as_ref().map_or(&self.schedule.inputs, |(_, [inputs, _])| inputs)
    }

    pub(crate) fn outputs(&self) -> &[TensorType] {
        self.states.as_ref().map_or(&self.schedule.outputs, |(_, [_, outputs])| outputs)
    }

    /// The state that an input is read from, as it is stored.
    pub(crate) fn state_of_input(&self, input: usize) -> Option<usize> {
        self.states.as_ref()?.0.ports.inputs[input]
    }

    pub(crate) fn appends_to(&self, output: usize) -> bool {
        self.states.as_ref().is_some_and(|(states, _)| states.appends[output])
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    pub fn kernels(&self) -> Vec<Kernel<'_>> {
        let kernels = self.executable.kernels().into_iter();
        kernels.map(|(name, steps)| Kernel { name, steps: &self.schedule.steps[steps] }).collect()
    }

    /// The working memory that a run on `threads` threads needs, on the plan's device.
    pub fn workspace_bytes(&self, threads: usize) -> usize {
        self.executable.workspace_bytes(threads)
    }
}
