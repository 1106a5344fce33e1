//! The callback that binds compute threads to cores.

use std::ffi::c_int;

use megenginelite_sys::lite::*;

use super::{Registration, Slots, instance};
use crate::Result;

pub(crate) type Affinity = Box<dyn Fn(usize) + Send + Sync>;
static AFFINITIES: Slots<Affinity> = Slots::new();

pub(crate) type AffinityTrampoline = (Registration<Affinity>, LiteThreadAffinityCallback);

pub(crate) fn affinity_trampoline(callback: Affinity) -> Result<AffinityTrampoline> {
    extern "C" fn pin<const SLOT: usize>(thread: c_int) -> c_int {
        AFFINITIES.call(SLOT, |callback| callback(thread.unsigned_abs() as usize)).map_or(-1, |()| 0)
    }
    let slot = AFFINITIES.claim("affinity callbacks", callback)?;
    let function = instance!(pin, slot.index);
    Ok((slot, function.map(|function| function as _)))
}
