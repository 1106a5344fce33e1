//! Constants on the device, held once however many plans of a model use them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, Weak};

use megenginelite_graph::Constant;

use crate::device::lock;
use crate::driver::Handle;
use crate::parallel;
use crate::plan::{Launch, Plan, Slot};
use crate::{DeviceBuffer, Gpu, Result};

/// Buffers by the key of their content and form. Plans keep them alive.
#[derive(Default)]
pub(crate) struct Weights(Mutex<HashMap<u128, Weak<DeviceBuffer>>>);

/// Buffers by slot.
pub(crate) type Resident = BTreeMap<usize, Arc<DeviceBuffer>>;

impl Weights {
    /// The constants that the stages of `plan` read. `functions` are its kernels.
    pub fn load(&self, gpu: &Arc<Gpu>, plan: &Plan, functions: &[Handle]) -> Result<Resident> {
        let mut known = lock(&self.0);
        known.retain(|_, buffer| buffer.strong_count() > 0);
        let read: BTreeSet<_> = plan.launches().flat_map(Launch::slots).collect();
        let keyed = read.into_iter().filter_map(|slot| match &plan.slots[slot] {
            Slot::Constant(constant) => Some((slot, constant.key())),
            Slot::Packed { key, .. } => Some((slot, *key)),
            _ => None,
        });
        let keyed: Vec<_> = keyed.collect();

        let (mut buffers, mut missing) = (HashMap::new(), BTreeMap::new());
        for &(slot, key) in &keyed {
            match known.get(&key).and_then(Weak::upgrade) {
                Some(buffer) => drop(buffers.insert(key, buffer)),
                None => drop(missing.insert(key, slot)),
            }
        }
        let missing: Vec<_> = missing.into_iter().collect();
        // Computing a folded weight takes far longer than copying it.
        let made = parallel::map(&missing, parallel::threads(), |&(_, slot)| make(gpu, plan, functions, slot))?;
        for (&(key, _), buffer) in missing.iter().zip(made.into_iter().map(Arc::new)) {
            known.insert(key, Arc::downgrade(&buffer));
            buffers.insert(key, buffer);
        }
        Ok(keyed.into_iter().map(|(slot, key)| (slot, buffers[&key].clone())).collect())
    }
}

fn upload(gpu: &Arc<Gpu>, constant: &Constant) -> Result<DeviceBuffer> {
    DeviceBuffer::from_bytes(gpu, constant.tensor()?.bytes())
}

fn make(gpu: &Arc<Gpu>, plan: &Plan, functions: &[Handle], slot: usize) -> Result<DeviceBuffer> {
    match &plan.slots[slot] {
        Slot::Packed { bytes, launch, .. } => {
            let packed = DeviceBuffer::new(gpu, *bytes)?;
            let sources = launch.slots().filter(|&source| source != slot);
            let sources = sources.map(|source| Ok((source, make(gpu, plan, functions, source)?)));
            let sources: BTreeMap<_, _> = sources.collect::<Result<_>>()?;
            let address = |slot| sources.get(&slot).unwrap_or(&packed).as_ptr() as u64;
            // SAFETY: these are the launch's slots, and `transfer` waits for it.
            gpu.transfer(|driver, stream| unsafe { plan.queue(launch, functions, address, driver, stream) })?;
            Ok(packed)
        }
        Slot::Constant(constant) => upload(gpu, constant),
        _ => Err(megenginelite_graph::error!(Internal, "slot {slot} is not constant")),
    }
}
