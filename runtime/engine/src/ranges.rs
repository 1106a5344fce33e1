//! Which shapes to try, of all that a range for each axis allows.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use megenginelite_graph::program::{Dim, Port};
use megenginelite_graph::{DType, Result, TensorType, ensure, error};

/// An input's dtype, and the lengths that each of its axes may have.
#[derive(Clone, Debug)]
pub struct InputRange {
    pub dtype: DType,
    pub axes: Vec<RangeInclusive<usize>>,
}

impl InputRange {
    /// One for each of `ports`, from the ranges `given` for some by name. Any other takes the ranges of axes with the
    /// same names, and else keeps what it has at `present`: a dtype, and perhaps a shape.
    pub fn complete(
        ports: &[Port],
        given: &[(String, Vec<RangeInclusive<usize>>)],
        present: &[(DType, Option<Vec<usize>>)],
    ) -> Result<Vec<Self>> {
        let mut named = HashMap::new();
        for (position, (name, axes)) in given.iter().enumerate() {
            let port = ports.iter().find(|port| port.name == *name);
            let port = port.ok_or_else(|| error!(InvalidArgument, "the model has no input {name:?}"))?;
            ensure!(
                given[..position].iter().all(|(other, _)| other != name),
                InvalidArgument,
                "input {name:?} is given twice"
            );
            named
                .extend(port.shape.iter().flatten().zip(axes).filter_map(|(dim, range)| Some((dim_name(dim)?, range))));
        }
        let complete = |(port, (dtype, shape)): (&Port, &(DType, Option<Vec<usize>>))| {
            let range = |(axis, &length): (usize, &usize)| {
                let name = port.shape.as_ref().and_then(|dims| dim_name(dims.get(axis)?));
                name.and_then(|name| named.get(name).copied()).cloned().unwrap_or(length..=length)
            };
            let own = given.iter().find(|(name, _)| *name == port.name).map(|(_, axes)| axes.clone());
            let axes = own.or_else(|| Some(shape.as_ref()?.iter().enumerate().map(range).collect()));
            let axes =
                axes.ok_or_else(|| error!(InvalidArgument, "input {:?} has no shape; give it a range", port.name))?;
            Ok(Self { dtype: *dtype, axes })
        };
        ports.iter().zip(present).map(complete).collect()
    }
}

fn dim_name(dim: &Dim) -> Option<&str> {
    if let Dim::Named(name) = dim { Some(name.as_str()).filter(|name| !name.is_empty()) } else { None }
}

/// A way for the axes to vary. Those of one group move together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sweep {
    /// For each axis of each input, its least length and its group.
    axes: Vec<Vec<(usize, Option<usize>)>>,
    groups: Vec<RangeInclusive<usize>>,
    /// A group whose length is the sum of another's and of a third's or else 1, as a decoder's mask is.
    sum: Option<(usize, usize, Option<usize>)>,
}

impl Sweep {
    /// Axes move together if the model gives them one name and their ranges are equal.
    pub(crate) fn by_names(ports: &[Port], inputs: &[InputRange]) -> Result<Self> {
        Self::grouped(inputs, |input, axis, range| {
            let name = ports[input].shape.as_ref().and_then(|dims| dim_name(dims.get(axis)?));
            (range.clone(), name.ok_or((input, axis)))
        })
    }

    /// Axes of different inputs move together if their ranges are equally wide, as a sentence's and its mask's are.
    pub fn in_step(inputs: &[InputRange]) -> Result<Self> {
        let width = |range: &RangeInclusive<usize>| range.end() - range.start();
        Self::grouped(inputs, |input, axis, range| {
            (width(range), inputs[input].axes[..axis].iter().filter(|earlier| width(earlier) == width(range)).count())
        })
    }

    fn grouped<K: PartialEq>(
        inputs: &[InputRange],
        key: impl Fn(usize, usize, &RangeInclusive<usize>) -> K,
    ) -> Result<Self> {
        let (mut keys, mut sweep) = (Vec::new(), Self { axes: Vec::new(), groups: Vec::new(), sum: None });
        for (input, InputRange { dtype, axes }) in inputs.iter().enumerate() {
            ensure!(!axes.iter().any(RangeInclusive::is_empty), InvalidArgument, "a range of {axes:?} is empty");
            TensorType::new(*dtype, axes.iter().map(|range| *range.end()).collect::<Vec<_>>())?;
            let mut group_of = |axis: usize, range: &RangeInclusive<usize>| {
                let key = key(input, axis, range);
                keys.iter().position(|known| *known == key).unwrap_or_else(|| {
                    keys.push(key);
                    sweep.groups.push(range.clone());
                    keys.len() - 1
                })
            };
            let axes = axes.iter().enumerate();
            let own = axes
                .map(|(axis, range)| (*range.start(), (range.start() < range.end()).then(|| group_of(axis, range))));
            let own = own.collect();
            sweep.axes.push(own);
        }
        Ok(sweep)
    }

    /// This sweep with one group the sum of others, in every way.
    pub(crate) fn with_sums(&self) -> Vec<Self> {
        /// No real model has more, and the ways grow with the cube of it.
        const MOST_GROUPS: usize = 6;
        let (groups, mut sweeps) = (self.groups.len().min(MOST_GROUPS), Vec::new());
        for (total, first) in (0..groups).flat_map(|total| (0..groups).map(move |first| (total, first))) {
            let seconds =
                (first + 1..groups).map(Some).chain([None]).filter(|&second| total != first && second != Some(total));
            sweeps.extend(seconds.map(|second| Self { sum: Some((total, first, second)), ..self.clone() }));
        }
        sweeps
    }

    /// How many lengths each group can choose from.
    fn choices(&self) -> impl Iterator<Item = usize> {
        let is_free = |group: usize| self.sum.is_none_or(|(total, ..)| total != group);
        (0..)
            .zip(&self.groups)
            .map(move |(group, range)| if is_free(group) { range.end() - range.start() + 1 } else { 1 })
    }

    /// How many shapes there are.
    pub fn count(&self) -> usize {
        self.choices().fold(1, usize::saturating_mul)
    }

    /// Every shape once if there are no more than `most`, and else that many samples. The largest comes first, and the
    /// rest in a fixed, scattered order.
    pub fn shapes(&self, most: usize) -> impl Iterator<Item = Vec<Vec<usize>>> {
        let (count, mut random) = (self.count(), fastrand::Rng::with_seed(0));
        let mut order: Vec<_> = (0..count.min(most)).rev().collect();
        random.shuffle(order.get_mut(1..).unwrap_or_default());
        order.into_iter().enumerate().filter_map(move |(position, mut number)| {
            let offset = |choices: usize| match position {
                _ if count <= most => {
                    let digit = number % choices;
                    number /= choices;
                    digit
                }
                0 => choices - 1,
                1 => 0,
                // Short axes take the most different kernels, so half the draws are even over the magnitudes.
                _ if random.bool() => ((choices as f64 + 1.0).powf(random.f64()) as usize).clamp(1, choices) - 1,
                _ => random.usize(..choices),
            };
            self.shape(self.choices().map(offset).collect())
        })
    }

    /// `offsets` are from the start of each group's range. `None` if a sum falls outside its own.
    fn shape(&self, mut offsets: Vec<usize>) -> Option<Vec<Vec<usize>>> {
        if let Some((total, first, second)) = self.sum {
            let length = |group: usize| self.groups[group].start() + offsets[group];
            let sum = Some(length(first) + second.map_or(1, length)).filter(|sum| self.groups[total].contains(sum))?;
            offsets[total] = sum - self.groups[total].start();
        }
        let length = |&(least, group): &(usize, Option<usize>)| least + group.map_or(0, |group| offsets[group]);
        Some(self.axes.iter().map(|axes| axes.iter().map(length).collect()).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn ranges(inputs: &[&[RangeInclusive<usize>]]) -> Vec<InputRange> {
        inputs.iter().map(|axes| InputRange { dtype: DType::F32, axes: axes.to_vec() }).collect()
    }

    #[test]
    fn equally_wide_axes_move_together_across_inputs_but_not_within_one() {
        let sweep = Sweep::in_step(&ranges(&[&[1..=1, 2..=4, 2..=4], &[3..=5]])).unwrap();
        let shapes: Vec<_> = sweep.shapes(100).collect();
        assert_eq!((shapes.len(), shapes.iter().collect::<HashSet<_>>().len()), (9, 9));
        assert_eq!(shapes[0], [vec![1, 4, 4], vec![5]]);
        assert!(shapes.iter().all(|shape| shape[1][0] == shape[0][1] + 1));
    }

    #[test]
    fn samples_stay_in_range_and_reach_both_ends() {
        let lengths: Vec<_> =
            Sweep::in_step(&ranges(&[&[7..=90_000]])).unwrap().shapes(500).map(|shape| shape[0][0]).collect();
        assert_eq!((lengths.len(), lengths.iter().min(), lengths.iter().max()), (500, Some(&7), Some(&90_000)));
    }

    #[test]
    fn one_sweep_makes_a_mask_as_long_as_the_tokens_and_the_cache() {
        let sweeps = Sweep::in_step(&ranges(&[&[1..=3], &[0..=9], &[1..=12]])).unwrap().with_sums();
        let is_decoder =
            |sweep: &Sweep| sweep.shapes(100).filter(|shape| shape[2][0] == shape[0][0] + shape[1][0]).count() == 30;
        assert!(sweeps.iter().any(is_decoder));
    }
}
