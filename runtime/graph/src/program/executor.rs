//! What a back end gives the machine.

use std::sync::Arc;

use super::{Footprint, Held, Instruction, Resident};
use crate::size::Member;
use crate::{DType, Graph, Result, Tensor, TensorType};

/// Where a segment's results go.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    /// To new tensors, for later instructions.
    Slots,
    /// To the caller, as the program's outputs with these numbers.
    Caller(&'a [usize]),
    /// The same, by a plan that is the whole program for any inputs of these types: it takes all inputs and gives all
    /// outputs, in order.
    Whole,
}

/// The [state](super::Program::states), if any, that each input and each output of a segment is.
#[derive(Clone, Debug, Default)]
pub struct StatePorts {
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<Option<usize>>,
}

/// [`Executor::plan`], for while the executor is busy.
pub type MakePlan<'a, E> = dyn Fn(&<E as Executor>::Compiled, &Member) -> Result<Arc<<E as Executor>::Plan>> + 'a;

/// Plans a segment for one more token. An executor that decodes may call it while it waits for a device.
pub type Ahead<'a, E> = dyn Fn(&MakePlan<E>) + 'a;

/// Compiles and runs the graphs of segments.
pub trait Executor {
    /// A graph, optimised for its whole family of shapes.
    type Compiled: Footprint;
    /// Its kernels for one shape.
    type Plan: Footprint;
    type Resident: Resident;

    /// Called inside the graph's [trace](crate::size::trace), so it may add guards.
    fn compile(&mut self, graph: Graph, states: StatePorts) -> Result<Self::Compiled>;

    /// Executors of different variants share segments but not plans, as those with different numbers of threads do.
    fn variant(&self) -> usize {
        0
    }

    fn plan(&mut self, compiled: &Self::Compiled, member: &Member) -> Result<Arc<Self::Plan>>;

    /// Gives the results that went to [`Destination::Slots`].
    fn execute(
        &mut self,
        plan: &Arc<Self::Plan>,
        inputs: &[Held<Self::Resident>],
        destination: Destination,
        ahead: &Ahead<Self>,
    ) -> Result<Vec<Self::Resident>>;

    /// Stands in for planning and executing in a [rehearsal](super::Program::rehearse), and gives the results' types.
    fn rehearse(&mut self, compiled: &Self::Compiled, member: &Member) -> Result<Vec<TensorType>>;

    /// Copies a tensor to the host.
    fn fetch(&mut self, resident: &Self::Resident) -> Result<Tensor>;

    /// The same memory with a dtype that is as wide, if this executor can share it.
    fn reinterpret(&mut self, _resident: &Self::Resident, _dtype: DType) -> Option<Self::Resident> {
        None
    }

    /// Lays `parts` end to end, as a tensor of type `ty`.
    fn join(&mut self, parts: &[Held<Self::Resident>], ty: TensorType) -> Result<Self::Resident>;

    /// Called before each segment, host function and jump. An error stops the run.
    fn proceed(&mut self, _next: Option<&Instruction>) -> Result<()> {
        Ok(())
    }

    /// Called before a segment is traced.
    fn begin_trace(&mut self) {}
}
