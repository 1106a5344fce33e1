//! The check of loops that run as one launch.

use megenginelite_graph::Mode;

use super::cases::Maker;
use crate::Result;

/// A gated cell with two states, forwards and backwards. The larger one's weights fill several blocks of a cluster.
pub(super) fn cells(m: &mut Maker) -> Result<()> {
    for ([trips, batch, hidden], reversed) in [([5, 3, 40], true), ([4, 2, 256], false)] {
        let (x, weights) = (m.input(&[trips, batch, 3 * hidden])?, m.weights(&[hidden, 3 * hidden], hidden, true)?);
        let mut states = [m.input(&[batch, hidden])?, m.input(&[batch, hidden])?];
        m.b.set_origin(format!("{trips} trips of {batch}x{hidden}").into());
        let history = m.b.scan(&[x], &mut states, reversed, &mut |b, rows, states| {
            let sums = b.matmul(states[0], weights).and_then(|sums| b.add(sums, rows[0]))?;
            let gates = b.unary(Mode::Tanh, sums).and_then(|gates| b.split(gates, 1, &[hidden; 3]))?;
            states[1] = b.mul(states[1], gates[0]).and_then(|kept| b.add(kept, gates[1]))?;
            states[0] = b.mul(states[1], gates[2])?;
            Ok(vec![states[0]])
        })?;
        [history[0], states[1]].into_iter().try_for_each(|value| m.output("a recurrence", |_| Ok(value)))?;
    }
    Ok(())
}
