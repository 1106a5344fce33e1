//! A schedule for a whole family of shapes, from which each member's is worked out by arithmetic alone.

use std::ops::Range;
use std::sync::Arc;

use super::{Buffer, Layout, Loop, Moving, Operand, Schedule, Step};
use crate::size::Member;
use crate::{Graph, GraphType, Limits, Result, Size, Table};

pub struct OpenSchedule {
    pub(super) inputs: Vec<GraphType>,
    pub(super) outputs: Vec<GraphType>,
    pub(super) buffers: Vec<OpenBuffer>,
    pub(super) steps: Vec<OpenStep>,
    /// The steps of each, and its trips.
    pub(super) loops: Vec<(Range<usize>, Size)>,
    pub(super) appended: Vec<[usize; 2]>,
    pub(super) decodes: bool,
    pub(super) limits: Limits,
}

#[derive(Clone)]
pub(super) enum OpenBuffer {
    Fixed(Buffer),
    Table(Arc<Table>),
    Temporary { bytes: Size },
    Moving(Moving<Size>),
}

pub(super) enum OpenStep {
    Fixed(Arc<Step>),
    Open(Box<Step<Size>>),
}

impl From<Step<Size>> for OpenStep {
    fn from(step: Step<Size>) -> Self {
        let layouts = step.operands().map(|operand| &operand.layout);
        let mut sizes = layouts.flat_map(|layout| layout.shape.iter().chain(&layout.strides).chain([&layout.offset]));
        let is_fixed = step.op.fixed().is_some() && sizes.all(|size| size.fixed().is_some());
        drop(sizes);
        if is_fixed { Self::Fixed(step.evaluate(Size::present).into()) } else { Self::Open(step.into()) }
    }
}

impl Step<Size> {
    fn evaluate(&self, value: impl Fn(Size) -> i64 + Copy) -> Step {
        let list = |sizes: &[Size]| sizes.iter().map(|&size| value(size) as usize).collect();
        let operand = |&Operand { buffer, dtype, ref layout }: &Operand<Size>| {
            let layout = Layout {
                shape: list(&layout.shape),
                strides: list(&layout.strides),
                offset: value(layout.offset) as usize,
            };
            Operand { buffer, dtype, layout }
        };
        let (op, origin) = (self.op.evaluate(value), self.origin.clone());
        Step { op, inputs: self.inputs.iter().map(operand).collect(), output: operand(&self.output), origin }
    }
}

impl Schedule {
    /// The schedule of a graph that has no open axis.
    pub fn new(graph: &Graph) -> Self {
        let schedule = OpenSchedule::new(graph).evaluate(&Member::FIXED);
        schedule.expect("a graph's own sizes were checked as it was built")
    }
}

impl OpenSchedule {
    /// The schedule of `member`, unless a tensor of it exceeds the memory limit.
    pub fn evaluate(&self, member: &Member) -> Result<Schedule> {
        let (value, count) = (|size| member.get(size), |size| member.count(size));
        let checked = |ty: &GraphType| {
            let ty = ty.evaluate(value)?;
            self.limits.check_memory(ty.bytes()).map_err(|error| error.context(&ty))?;
            Ok(ty)
        };
        let buffer = |buffer: &OpenBuffer| {
            Ok(match *buffer {
                OpenBuffer::Fixed(ref buffer) => buffer.clone(),
                OpenBuffer::Table(ref table) => Buffer::Table(checked(table.ty()).and_then(|_| table.evaluate(value))?),
                OpenBuffer::Temporary { bytes } => Buffer::Temporary { bytes: count(bytes) },
                OpenBuffer::Moving(Moving { within, bytes, start, stride, rows, first, reversed }) => {
                    let [bytes, start, stride, rows, first] = [bytes, start, stride, rows, first].map(count);
                    Buffer::Moving(Moving { within, bytes, start, stride, rows, first, reversed })
                }
            })
        };
        let step = |step: &OpenStep| match step {
            OpenStep::Fixed(step) => step.clone(),
            OpenStep::Open(step) => step.evaluate(value).into(),
        };
        Ok(Schedule {
            inputs: self.inputs.iter().map(checked).collect::<Result<_>>()?,
            outputs: self.outputs.iter().map(checked).collect::<Result<_>>()?,
            buffers: self.buffers.iter().map(buffer).collect::<Result<_>>()?,
            steps: self.steps.iter().map(step).collect(),
            loops: self
                .loops
                .iter()
                .map(|(steps, trips)| Loop { steps: steps.clone(), trips: count(*trips) })
                .collect(),
            decodes: self.decodes,
            limits: self.limits,
        })
    }

    /// The numbers of each input and output where the caller must start the output with the input's bytes. Schedules
    /// take an empty tensor for that input.
    pub fn appended(&self) -> &[[usize; 2]] {
        &self.appended
    }

    pub fn outputs(&self) -> &[GraphType] {
        &self.outputs
    }

    pub fn steps(&self) -> usize {
        self.steps.len()
    }

    /// The steps that an open axis reaches.
    pub fn open_steps(&self) -> usize {
        self.steps.iter().filter(|step| matches!(step, OpenStep::Open(_))).count()
    }

    /// The size of the constants that were folded for this family alone.
    pub fn shape_bytes(&self) -> usize {
        let bytes = |buffer: &OpenBuffer| match buffer {
            OpenBuffer::Fixed(Buffer::Constant(constant) | Buffer::Viewed(constant)) => constant.shape_bytes(),
            _ => 0,
        };
        self.buffers.iter().map(bytes).sum()
    }
}
