//! `Norm` and `Softmax`.

use megenginelite_graph::op::Norm;
use megenginelite_graph::schedule::{Operand, Step};

use super::arguments::Arguments;
use super::expression::type_name;
use super::walk::Walk;
use super::{Call, Lowering, chunk_of};
use crate::compile::{Block, Configuration, Family, Header, header};

const HEADERS: &[Header] = &[header!("folds.h"), header!("rows.h")];
static NORM: Family = Family { name: "norm", arguments: "RowArguments", headers: HEADERS, cost: 2 };
static SOFTMAX: Family = Family { name: "softmax", arguments: "RowArguments", headers: HEADERS, cost: 2 };

/// How a row is shared among threads.
struct Spread {
    lanes: usize,
    /// What each holds in registers; 0 if the row is too long for that.
    runs: usize,
}

impl Spread {
    /// For a row of `count` runs. With `few` rows, latency matters more than bandwidth, and each lane takes less.
    fn new(count: usize, few: bool) -> Self {
        const MOST_LANES: usize = 512;
        const MOST_RUNS: usize = 8;
        let lanes = count.div_ceil(if few { 2 } else { 4 }).next_power_of_two().clamp(8, MOST_LANES);
        let runs = match count.div_ceil(lanes) {
            runs @ ..=4 => runs.max(2),
            ..=MOST_RUNS => MOST_RUNS,
            _ => 0,
        };
        Self { lanes, runs }
    }
}

impl Lowering<'_> {
    pub(super) fn norm(&mut self, norm: &Norm, step: &Step) {
        let parameters = [&step.inputs[1], &step.inputs[2]];
        let configuration =
            Configuration::default().alias("Parameter", type_name(parameters[0].dtype)).flag("CENTRE", norm.centre);
        self.rows(&NORM, configuration, step, Some(parameters), norm.epsilon.to_f64());
    }

    pub(super) fn softmax(&mut self, log: bool, step: &Step) {
        self.rows(&SOFTMAX, Configuration::default().flag("LOG", log), step, None, 0.0);
    }

    fn rows(
        &mut self,
        family: &'static Family,
        members: Configuration,
        step: &Step,
        affine: Option<[&Operand; 2]>,
        epsilon: f64,
    ) {
        let (data, residual) = (&step.inputs[0], step.inputs.get(3));
        let walk = Walk::along_last([&step.output, data, residual.unwrap_or(data)].into());
        let wanted = chunk_of(data.dtype);
        let aligned = affine.iter().flatten().all(|parameter| parameter.layout.offset % wanted == 0);
        let width = if aligned { walk.common_width(wanted) } else { 1 };
        let (rows, count) = (walk.row_count(), walk.columns / width);
        let few = rows * count <= self.target.compute_units * 512;
        let Spread { lanes, runs } = Spread::new(count, few);
        let threads = if lanes > self.target.wave { lanes } else { 128 };
        let constant = affine.is_some_and(|affine| affine.iter().all(|parameter| self.is_constant(parameter)));

        let configuration = members
            .alias("T", type_name(data.dtype))
            .number("V", width)
            .number("LANES", lanes)
            .number("RUNS", runs)
            .number("RANK", walk.rank())
            .flag("RESIDUAL", residual.is_some())
            .flag("READS_EARLY", few && constant && (1..=4).contains(&runs));
        let arguments = Arguments::default()
            .view(&step.output, &walk.strides[0])
            .view(data, &walk.strides[1])
            .view(residual, &walk.strides[2])
            .pointer(affine.map(|[scale, _]| scale))
            .pointer(affine.map(|[_, bias]| bias))
            .word(epsilon.to_bits())
            .divisors(&walk.rows)
            .ints(&[rows, walk.columns]);
        let (label, grid) = (type_name(data.dtype).into(), [rows.div_ceil(threads / lanes), 1]);
        self.launch(Call { family, label, block: Block::of(threads), configuration, arguments, grid });
    }
}
