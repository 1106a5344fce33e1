//! `Map`.

use megenginelite_graph::Expr;
use megenginelite_graph::schedule::Operand;

use super::arguments::Arguments;
use super::expression::{EXPRESSION_NAMES, Expression, raw};
use super::walk::Walk;
use super::{Call, Lowering};
use crate::compile::{Configuration, Family, header};

static MAP: Family = Family { name: "map", arguments: "MapArguments", headers: &[header!("map.h")], cost: 1 };

/// A map of no more elements takes the time of its launch.
pub(super) const SMALL_MAP: usize = 1 << 15;

impl Lowering<'_> {
    pub(super) fn map(&mut self, expr: &Expr, inputs: &[Operand], output: &Operand) {
        self.maps(&[(expr, inputs, output)]);
    }

    /// Maps that do not depend on one another, in one launch.
    pub(super) fn maps(&mut self, maps: &[(&Expr, &[Operand], &Operand)]) {
        let (mut configuration, mut arguments) = (Configuration::default(), Arguments::default());
        let (mut most_runs, mut dtype) = (0, maps[0].2.dtype);
        for (&(expr, inputs, output), name) in maps.iter().zip(EXPRESSION_NAMES) {
            let bits = raw(output.dtype);
            let copy = expr.is_identity().then(|| {
                (Expr::identity(bits), [&inputs[0], output].map(|operand| Operand { dtype: bits, ..operand.clone() }))
            });
            let (expr, inputs, output) = copy
                .as_ref()
                .map_or((expr, inputs, output), |(expr, [from, to])| (expr, std::slice::from_ref(from), to));
            let walk = Walk::flat([output].into_iter().chain(inputs).collect());
            let widest = walk.operands.iter().map(|operand| operand.dtype.size()).max().unwrap_or(1);
            // A width that followed the cache's length would take another kernel, and so another graph, at each token.
            let is_steady = self.decodes && output.layout.count() <= SMALL_MAP;
            let width = if is_steady { 1 } else { walk.best_width(walk.columns, 64 / widest) };
            let (row_runs, count) = (walk.columns / width, output.layout.count() / width);
            let expression = Expression { expr, walk, width, is_epilogue: false };
            configuration = configuration.nested(name, expression.members());
            arguments = expression.bind(arguments).divisors(&[row_runs]).ints(&[count]);
            (most_runs, dtype) = (count.max(most_runs), output.dtype);
        }
        // Two runs at a time keep enough loads in flight, where there is work to spare.
        let runs = if most_runs >= 8 * self.full_load() { 2 } else { 1 };
        let parts = format!("MapParts<{}>", EXPRESSION_NAMES[..maps.len()].join(", "));
        let threads =
            if self.decodes { most_runs.div_ceil(runs).next_power_of_two() } else { most_runs.div_ceil(runs) };
        let mut call =
            Call::flat(&MAP, dtype, threads, configuration.alias("Parts", parts).number("RUNS", runs), arguments);
        call.grid[1] = maps.len();
        self.launch(call);
    }
}
