//! Where kernels report an index out of range: host memory, with a place for each stage that can.

use std::sync::Arc;

use megenginelite_graph::shape;

use crate::plan::Plan;
use crate::{Gpu, PinnedBuffer, Result};

/// The `Fault` of `addressing.h`.
pub(super) const FAULT_BYTES: usize = 16;

#[derive(Default)]
pub(super) struct Faults(Option<PinnedBuffer>);

impl Faults {
    /// Clears the places of `plan`, and gives the address of the first.
    pub fn reset(&mut self, gpu: &Arc<Gpu>, plan: &Plan) -> Result<u64> {
        let bytes = FAULT_BYTES * plan.faults.len();
        if bytes == 0 {
            return Ok(0);
        }
        let roomy = self.0.take().filter(|places| places.len() >= bytes);
        let places = self.0.insert(roomy.map_or_else(|| PinnedBuffer::new(gpu, bytes.next_power_of_two()), Ok)?);
        places[..bytes].fill(0);
        Ok(places.as_raw() as u64)
    }

    /// Blames the earliest stage, whose failure may have caused the others.
    pub fn check(&self, plan: &Plan) -> Result<()> {
        let places = self.0.as_deref().unwrap_or_default().chunks_exact(FAULT_BYTES);
        let Some((place, &stage)) = places.zip(&plan.faults).find(|(place, _)| place[8..12] != [0; 4]) else {
            return Ok(());
        };
        let index: i64 = bytemuck::pod_read_unaligned(&place[..8]);
        let size: u32 = bytemuck::pod_read_unaligned(&place[8..12]);
        Err(shape::index_error(index, size as usize)
            .context(format_args!("node {:?}", plan.info(&plan.stages[stage]).origin)))
    }
}
