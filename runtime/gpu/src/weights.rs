//! Constants on the device, held once however many plans of a model use them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use megenginelite_graph::{Constant, WeightCache, error};
use xxhash_rust::xxh3::xxh3_128;

use crate::device::lock;
use crate::plan::{Packing, Plan, PlanBuffer};
use crate::{DeviceBuffer, Gpu, Result, blocks, parallel};

/// A constant, as it is or packed.
#[derive(Clone)]
pub(crate) struct Weight {
    /// Of its content and form.
    pub key: u128,
    constant: Constant,
    form: WeightForm,
}

#[derive(Clone)]
enum WeightForm {
    Plain,
    Packed(Arc<Packing>),
    Blocks,
}

impl Weight {
    /// One for each of [`Plan::weights`].
    pub fn list(plan: &Plan) -> impl Iterator<Item = Self> {
        plan.weights.iter().filter_map(|&buffer| {
            let (source, form) = match &plan.buffers[buffer] {
                PlanBuffer::Packed { source, packing } => (*source, WeightForm::Packed(packing.clone())),
                PlanBuffer::Blocks { source } => (*source, WeightForm::Blocks),
                _ => (buffer, WeightForm::Plain),
            };
            let PlanBuffer::Constant(constant) = &plan.buffers[source] else { return None };
            let key = match &form {
                WeightForm::Plain => constant.key(),
                WeightForm::Packed(packing) => xxh3_128(bytemuck::bytes_of(&[constant.key(), packing.form])),
                // A table of embeddings shares it with the product that gives the logits.
                WeightForm::Blocks => constant.stacked_blocks()?.key(),
            };
            Some(Self { key, constant: constant.clone(), form })
        })
    }

    fn make(&self, gpu: &Arc<Gpu>) -> Result<DeviceBuffer> {
        let upload = || DeviceBuffer::from_bytes(gpu, self.constant.tensor()?.bytes());
        let packing = match &self.form {
            WeightForm::Plain => return upload(),
            WeightForm::Packed(packing) => packing,
            WeightForm::Blocks => {
                let matrix = self.constant.stacked_blocks();
                return blocks::upload(gpu, &matrix.ok_or_else(|| error!(Internal, "a weight has no blocks"))?);
            }
        };
        let (packed, plain) = (DeviceBuffer::new(gpu, packing.bytes)?, upload()?);
        let address = |local| if local == packing.source { plain.as_ptr() as u64 } else { packed.as_ptr() as u64 };
        let mut words = packing.launch.words.clone();
        packing.launch.resolve(&mut words, address);
        // SAFETY: these are the launch's buffers, its kernel was loaded on this GPU, and `transfer` waits for it.
        gpu.transfer(|driver, stream| unsafe { packing.launch.queue(&mut words, driver, stream) })?;
        Ok(packed)
    }
}

/// A [`Weight`]'s key tells its form too.
#[derive(Default)]
pub(crate) struct DeviceWeights(Mutex<WeightCache<(), DeviceBuffer>>);

impl DeviceWeights {
    /// A buffer for each of `weights`, and how many bytes are new. The kernels that pack them must be loaded.
    pub fn load(&self, gpu: &Arc<Gpu>, weights: &[Weight]) -> Result<(Vec<Arc<DeviceBuffer>>, usize)> {
        let mut known = lock(&self.0);
        let found: Vec<_> =
            weights.iter().map(|weight| known.get(weight.key).next().map(|((), buffer)| buffer)).collect();
        let missing = weights.iter().zip(&found).filter(|(_, buffer)| buffer.is_none());
        let missing: BTreeMap<_, _> = missing.map(|(weight, _)| (weight.key, weight)).collect();
        let mut made = BTreeMap::new();
        if !missing.is_empty() {
            let missing: Vec<_> = missing.into_values().collect();
            // Computing a folded weight takes far longer than copying it.
            let buffers = parallel::map(&missing, parallel::threads(), |weight| weight.make(gpu).map(Arc::new))?;
            made.extend(missing.iter().map(|weight| weight.key).zip(buffers));
            known.add(made.iter().map(|(&key, buffer)| (key, (), Arc::clone(buffer))));
        }
        let buffers =
            weights.iter().zip(found).map(|(weight, found)| found.unwrap_or_else(|| made[&weight.key].clone()));
        Ok((buffers.collect(), made.values().map(|buffer| buffer.len()).sum()))
    }
}
