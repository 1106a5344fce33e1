//! What only the embedded runtime promises.
#![cfg(feature = "embedded")]

mod common;

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use common::*;
use megenginelite::{Allocator, Canceller, Device, ErrorKind, Limit, Network, Precision, Tensor};

#[test]
fn failures_have_kinds() {
    let kind = |result: megenginelite::Result<Network>| result.unwrap_err().kind();
    assert_eq!(kind(builder().load_from_memory(b"<!DOCTYPE html>")), ErrorKind::InvalidModel);
    assert_eq!(kind(builder().load_from_memory(b"")), ErrorKind::InvalidModel);
    assert_eq!(kind(builder().load(env!("CARGO_MANIFEST_DIR"))), ErrorKind::Io);
    assert_eq!(kind(builder().tensorrt(true).load(LINEAR)), ErrorKind::Unsupported);
    assert_eq!(kind(builder().device(Device::Atlas(0)).load(LINEAR)), ErrorKind::Unsupported);
    assert_eq!(kind(builder().threads(0).load(LINEAR)), ErrorKind::InvalidArgument);
    assert_eq!(kind(builder().threads(usize::MAX).load(LINEAR)), ErrorKind::InvalidArgument);
    assert_eq!(kind(builder().limit(Limit::Nodes, 0).load(LINEAR)), ErrorKind::Limit);
    assert_eq!(kind(builder().precision(Precision::F16).load_sharing_weights(&linear())), ErrorKind::InvalidArgument);
    for absent in [Device::Hip(999), Device::Cuda(999)] {
        assert!(builder().device(absent).load(LINEAR).is_err(), "a named device must never become another");
    }
}

#[test]
fn a_run_past_the_memory_limit_is_refused() {
    let mut network = builder().limit(Limit::MemoryBytes, 1 << 16).load(LINEAR).unwrap();
    network.set_input(0, &case(1 << 16, 0).0).unwrap();
    assert_eq!(network.run().unwrap_err().kind(), ErrorKind::Limit);
    check(&mut network, 2, 0);
}

#[test]
fn cancelling_stops_only_the_run_in_progress() {
    let state = Arc::new((OnceLock::<Canceller>::new(), AtomicBool::new(true)));
    let shared = state.clone();
    let builder = builder().on_start(move |_| {
        if shared.1.swap(false, Ordering::Relaxed) {
            shared.0.get().unwrap().cancel();
        }
    });
    let mut network = builder.load(LINEAR).unwrap();
    let canceller = state.0.get_or_init(|| network.canceller().unwrap());
    network.set_input(0, &case(1, 0).0).unwrap();
    assert_eq!(network.run().unwrap_err().kind(), ErrorKind::Cancelled);
    canceller.cancel();
    check(&mut network, 1, 0);
    drop(network);
    canceller.cancel();
}

#[test]
fn the_callers_choices_outrank_packed_settings() {
    let network = builder().load_from_memory(PACKED).unwrap();
    assert_eq!((network.threads(), network.extra_info().is_some()), (1, true));
}

#[test]
fn an_output_that_packed_settings_leave_on_the_device_is_not_taken_for_host_memory() {
    let old = br#""device": {"type": "CPU", "number_threads": 3}, "extra_info": {"unit": "cm"}"#;
    let new = format!("{:1$}", r#""IO": {"outputs": [{"name": "y", "is_host": false}]}"#, old.len());
    let mut packed = PACKED.to_vec();
    let start = packed.windows(old.len()).position(|bytes| bytes == old).unwrap();
    packed[start..][..old.len()].copy_from_slice(new.as_bytes());

    let mut network = builder().packed_settings(true).load_from_memory(&packed).unwrap();
    check(&mut network, 2, 0);
    assert_eq!(network.output::<f32>("y").unwrap().as_slice().is_ok(), network.device() == Device::Cpu);
}

#[test]
fn a_clone_keeps_the_packed_settings() {
    let network = Network::builder().load_from_memory(PACKED).unwrap();
    assert_eq!(network.try_clone().unwrap().threads(), 3);
}

#[test]
fn shared_weights_must_have_each_option_that_is_asked_for() {
    let source = builder().cpu_fallback(false).limit(Limit::Nodes, 100).load(LINEAR).unwrap();
    assert!(builder().limit(Limit::Nodes, 100).load_sharing_weights(&source).is_ok());
    let refused = builder().cpu_fallback(true).load_sharing_weights(&source);
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn an_empty_batch_gives_an_empty_output() {
    let mut network = linear();
    network.set_input(0, &Tensor::<f32>::zeros([0, 2]).unwrap()).unwrap();
    network.run().unwrap();
    assert_eq!(network.output::<f32>(0).unwrap().shape(), [0, 3]);
    check(&mut network, 1, 0);
}

#[test]
fn the_plan_can_be_examined() {
    let mut network = builder().cpu_fallback(false).load(LINEAR).unwrap();
    assert_eq!(network.cpu_operators().unwrap(), [""; 0]);
    let folder = scratch("memory_plan");
    network.dump_memory_plan(&folder).unwrap();
    assert!(std::fs::read_to_string(folder.join("memory_plan.json")).unwrap().contains("bytes"));
}

#[derive(Default)]
struct Tracking {
    live: Mutex<BTreeMap<usize, Layout>>,
    is_exhausted: AtomicBool,
}

// SAFETY: the system's allocator gives the memory, and the test runs on the CPU.
unsafe impl Allocator for Tracking {
    unsafe fn allocate(&self, _: Device, layout: Layout) -> *mut u8 {
        if self.is_exhausted.load(Ordering::Relaxed) {
            return std::ptr::null_mut();
        }
        // SAFETY: the size is never 0.
        let memory = unsafe { std::alloc::alloc(layout) };
        self.live.lock().unwrap().insert(memory.addr(), layout);
        memory
    }

    unsafe fn free(&self, _: Device, memory: *mut u8) {
        // SAFETY: it was allocated with this layout.
        unsafe { std::alloc::dealloc(memory, self.live.lock().unwrap().remove(&memory.addr()).unwrap()) }
    }
}

#[test]
fn working_memory_comes_from_the_allocator_and_goes_back() {
    static TRACKING: std::sync::LazyLock<Tracking> = std::sync::LazyLock::new(Tracking::default);
    let mut network = builder().device(Device::Cpu).allocator(&*TRACKING).load(LINEAR).unwrap();
    TRACKING.is_exhausted.store(true, Ordering::Relaxed);
    network.set_input(0, &case(64, 0).0).unwrap();
    assert_eq!(network.run().unwrap_err().kind(), ErrorKind::OutOfMemory);
    TRACKING.is_exhausted.store(false, Ordering::Relaxed);
    check(&mut network, 64, 0);
    assert!(!TRACKING.live.lock().unwrap().is_empty());
    drop(network);
    assert!(TRACKING.live.lock().unwrap().is_empty());
}

#[test]
fn every_network_of_a_pool_shares_the_working_memory() {
    static TRACKING: std::sync::LazyLock<Tracking> = std::sync::LazyLock::new(Tracking::default);
    TRACKING.is_exhausted.store(true, Ordering::Relaxed);
    let owner = builder().device(Device::Cpu).allocator(&*TRACKING).load(LINEAR).unwrap();
    let pool = builder().share_runtime_memory(&owner).load_pool(LINEAR, [Device::Cpu; 2]).unwrap();
    for mut network in [pool.get(), pool.get()] {
        network.set_input(0, &case(64, 0).0).unwrap();
        assert_eq!(network.run().unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
}
