//! Joins requests into one run, and cuts its outputs apart again.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use megenginelite::{Device, Dyn, DynTensor, Memory, Network, TensorRef};

use crate::session::bind;

const SHORTEST_ROUNDED: usize = 16;

/// What an axis of an input or output means to a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// Requests are stacked along it.
    Rows,
    /// It has one of the model's open lengths, by number, and is padded to the longest in the batch.
    Padded(usize),
    /// It is the same for every request.
    Whole,
}

/// The meaning of each axis of a tensor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roles(pub Vec<Axis>);

impl Roles {
    pub fn of(&self, axis: usize) -> Axis {
        self.0.get(axis).copied().unwrap_or(Axis::Whole)
    }

    /// A tensor with no rows, such as a scalar setting, is one for the whole batch.
    pub fn has_rows(&self) -> bool {
        self.0.contains(&Axis::Rows)
    }

    /// The shape of a tensor like this one, in a request or batch of another extent.
    pub fn resized(&self, shape: &[usize], extent: &Extent) -> Vec<usize> {
        shape.iter().enumerate().map(|(axis, &size)| extent.along(self.of(axis)).unwrap_or(size)).collect()
    }

    /// Where a request lies in the batch's tensor of this shape.
    fn window(&self, shape: &[usize], first_row: usize, extent: &Extent) -> Vec<Range<usize>> {
        let start = |axis| if self.of(axis) == Axis::Rows { first_row } else { 0 };
        self.resized(shape, extent)
            .into_iter()
            .enumerate()
            .map(|(axis, size)| start(axis)..start(axis) + size)
            .collect()
    }
}

/// The size of a request or of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub rows: usize,
    pub lengths: Vec<usize>,
}

impl Extent {
    pub fn along(&self, axis: Axis) -> Option<usize> {
        match axis {
            Axis::Rows => Some(self.rows),
            Axis::Padded(length) => Some(self.lengths[length]),
            Axis::Whole => None,
        }
    }

    fn joined(&self, other: &Self) -> Self {
        let lengths = self.lengths.iter().zip(&other.lengths).map(|(a, b)| *a.max(b)).collect();
        Self { rows: self.rows + other.rows, lengths }
    }

    fn volume(&self) -> f64 {
        self.lengths.iter().fold(self.rows as f64, |volume, &length| volume * length as f64)
    }
}

/// How one model's requests are batched.
pub struct Batching {
    pub inputs: Vec<Roles>,
    pub outputs: Vec<Roles>,
    pub max_rows: usize,
    /// For each open length, the most that the model is known to take.
    pub longest: Vec<AtomicUsize>,
}

/// One request of a batch.
pub struct Member<'a> {
    pub inputs: &'a [DynTensor],
    pub extent: &'a Extent,
    /// The positions of the outputs that it wants.
    pub outputs: &'a [usize],
}

impl Batching {
    /// `None` for a request that must run alone: padding must not mend one whose inputs disagree.
    pub fn measure(&self, inputs: &[DynTensor]) -> Option<Extent> {
        let (mut rows, mut lengths) = (None, vec![None; self.longest.len()]);
        for (roles, tensor) in self.inputs.iter().zip(inputs) {
            for (axis, role) in roles.0.iter().enumerate() {
                let known = match *role {
                    Axis::Rows => &mut rows,
                    Axis::Padded(length) => &mut lengths[length],
                    Axis::Whole => continue,
                };
                let size = *tensor.shape().get(axis)?;
                if tensor.is_empty() || *known.get_or_insert(size) != size {
                    return None;
                }
            }
        }
        Some(Extent { rows: rows?, lengths: lengths.into_iter().collect::<Option<_>>()? })
    }

    /// Each member's outputs. `round` pads the batch to one of a few sizes, which a GPU replays more quickly.
    pub fn run(&self, network: &mut Network, members: &[Member], round: bool) -> Result<Vec<Vec<DynTensor>>> {
        let exact = members[1..].iter().fold(members[0].extent.clone(), |extent, member| extent.joined(member.extent));
        let extent = if round { self.rounded(&exact) } else { exact };
        let inputs = (0..self.inputs.len()).map(|position| self.join(position, members, &extent));
        bind(network, &inputs.collect::<Result<Vec<_>>>()?).run()?;
        for (longest, &length) in self.longest.iter().zip(&extent.lengths) {
            longest.fetch_max(length, Ordering::Relaxed);
        }
        let outputs = (0..self.outputs.len()).map(|position| network.output::<Dyn>(position));
        let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
        for (roles, output) in self.outputs.iter().zip(&outputs) {
            let shape = output.shape();
            ensure!(
                shape.len() >= roles.0.len() && roles.resized(shape, &extent) == shape,
                "{output:?} is not the batch's"
            );
        }
        let cut = |(member, row): (&Member, usize)| {
            let part = |&position: &usize| {
                let window = self.outputs[position].window(outputs[position].shape(), row, member.extent);
                Ok(outputs[position].slice(window)?.to_memory(Memory::Host)?)
            };
            member.outputs.iter().map(part).collect()
        };
        members.iter().zip(first_rows(members)).map(cut).collect()
    }

    fn rounded(&self, exact: &Extent) -> Extent {
        let lengths = exact.lengths.iter().zip(&self.longest).map(|(&length, longest)| {
            round_up(length.max(SHORTEST_ROUNDED)).min(longest.load(Ordering::Relaxed)).max(length)
        });
        Extent { rows: round_up(exact.rows).min(self.max_rows), lengths: lengths.collect() }
    }

    fn join(&self, position: usize, members: &[Member], extent: &Extent) -> Result<DynTensor> {
        let (roles, first) = (&self.inputs[position], &members[0].inputs[position]);
        let shape = roles.resized(first.shape(), extent);
        let mut batch = DynTensor::new(first.dtype(), &shape, Memory::Host)?;
        for (member, row) in members.iter().zip(first_rows(members)) {
            batch.slice_mut(roles.window(&shape, row, member.extent))?.copy_from(&member.inputs[position])?;
        }
        Ok(batch)
    }
}

fn first_rows(members: &[Member]) -> impl Iterator<Item = usize> {
    members.iter().scan(0, |next, member| Some(std::mem::replace(next, *next + member.extent.rows)))
}

/// The next of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on.
fn round_up(size: usize) -> usize {
    size.next_multiple_of((size.next_power_of_two() / 4).max(1))
}

/// Chooses the requests that may join the oldest one.
pub struct Gathering<'a> {
    batching: &'a Batching,
    first: &'a [DynTensor],
    extent: Extent,
    /// The volume without padding.
    useful: f64,
    /// How many times that the padded volume may be. A GPU has arithmetic to spare, and a CPU has none.
    most_waste: f64,
}

impl<'a> Gathering<'a> {
    pub fn new(batching: &'a Batching, first: &'a [DynTensor], extent: &Extent, device: Device) -> Self {
        let most_waste = if device == Device::Cpu { 1.5 } else { 4.0 };
        Self { batching, first, extent: extent.clone(), useful: extent.volume(), most_waste }
    }

    /// If it says yes, it counts the request in.
    pub fn admits(&mut self, inputs: &[DynTensor], extent: &Extent) -> bool {
        let (joined, useful) = (self.extent.joined(extent), self.useful + extent.volume());
        let fits = joined.rows <= self.batching.max_rows && joined.volume() <= self.most_waste * useful;
        let mut pairs = self.batching.inputs.iter().zip(self.first.iter().zip(inputs));
        let admitted = fits && pairs.all(|(roles, (ours, theirs))| can_share(roles, ours, theirs));
        if admitted {
            (self.extent, self.useful) = (joined, useful);
        }
        admitted
    }
}

fn can_share(roles: &Roles, a: &TensorRef, b: &TensorRef) -> bool {
    let mut sizes = a.shape().iter().zip(b.shape()).enumerate();
    let alike = (a.dtype(), a.shape().len()) == (b.dtype(), b.shape().len());
    let alike = alike && sizes.all(|(axis, (a, b))| a == b || roles.of(axis) != Axis::Whole);
    alike && (roles.has_rows() || a.as_bytes().ok() == b.as_bytes().ok())
}

#[cfg(test)]
mod tests {
    use megenginelite::DType;

    use super::Axis::*;
    use super::*;

    /// Of ids and a mask, and a setting for the whole batch.
    fn batching() -> Batching {
        let inputs = vec![Roles(vec![Rows, Padded(0)]), Roles(vec![Rows, Padded(0)]), Roles::default()];
        Batching { inputs, outputs: Vec::new(), max_rows: 10, longest: vec![77.into()] }
    }

    fn request(ids: [usize; 2], mask: [usize; 2], setting: u8) -> Vec<DynTensor> {
        let zeros = |shape| DynTensor::new(DType::I64, shape, Memory::Host).unwrap();
        vec![zeros(ids), zeros(mask), DynTensor::from_bytes(DType::U8, [], &[setting]).unwrap()]
    }

    #[test]
    fn a_request_whose_inputs_disagree_runs_alone() {
        let measure = |ids, mask| batching().measure(&request(ids, mask, 0));
        assert_eq!(measure([2, 5], [2, 5]), Some(Extent { rows: 2, lengths: vec![5] }));
        assert_eq!([measure([1, 5], [1, 6]), measure([1, 5], [2, 5]), measure([1, 0], [1, 0])], [None, None, None]);
    }

    #[test]
    fn a_batch_is_bounded_in_rows_and_padding_and_has_one_setting() {
        let (batching, first) = (batching(), request([4, 10], [4, 10], 0));
        let mut gathering = Gathering::new(&batching, &first, &batching.measure(&first).unwrap(), Device::Cpu);
        for (shape, setting, admitted) in
            [([1, 70], 0, false), ([1, 10], 1, false), ([7, 10], 0, false), ([5, 12], 0, true), ([2, 12], 0, false)]
        {
            let inputs = request(shape, shape, setting);
            assert_eq!(gathering.admits(&inputs, &batching.measure(&inputs).unwrap()), admitted, "{shape:?}");
        }
    }

    #[test]
    fn rounding_stays_within_what_the_model_is_known_to_take() {
        for (exact, rounded) in [((2, 3), (2, 16)), ((5, 33), (6, 48)), ((9, 70), (10, 77)), ((7, 80), (8, 80))] {
            let [exact, rounded] = [exact, rounded].map(|(rows, length)| Extent { rows, lengths: vec![length] });
            assert_eq!(batching().rounded(&exact), rounded);
        }
    }
}
