//! What a network carries between runs. `cache.onnx` appends `x` to `past`, and sums the result.
#![cfg(feature = "embedded")]

mod common;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use common::builder;
use megenginelite::{Canceller, ErrorKind, Limit, Network, Result, Tensor};

const CACHE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/cache.onnx");

fn cache() -> Network {
    builder().kv_cache().load(CACHE).unwrap()
}

/// Appends a position for each of `values`, and gives the sum of all positions.
fn append(network: &mut Network, values: &[f32]) -> Result<f32> {
    let head = || values.iter().flat_map(|&value| [value, 2.0 * value]);
    let x = head().chain(head().map(|value| -value)).collect::<Vec<_>>();
    network.set_input("x", &Tensor::from_vec([1, 2, values.len(), 2], x)?)?;
    network.run()?;
    let sums = network.output::<f32>("sum")?.to_vec()?;
    assert_eq!(sums, [1.0, 2.0, -1.0, -2.0].map(|factor| factor * sums[0]));
    Ok(sums[0])
}

fn positions(network: &mut Network) -> usize {
    network.state().unwrap().positions().unwrap()
}

#[test]
fn a_cache_outgrows_its_first_memory_and_keeps_every_position() {
    let mut network = cache();
    assert_eq!((network.inputs().len(), network.outputs().len()), (1, 1));
    assert_eq!(network.state().unwrap().names().unwrap(), ["past"]);
    assert_eq!(append(&mut network, &[1.0; 250]).unwrap(), 250.0);
    for step in 1..=12 {
        assert_eq!(append(&mut network, &[3.0]).unwrap(), 250.0 + 3.0 * step as f32);
    }
    assert_eq!(positions(&mut network), 262);
}

#[test]
fn a_state_is_read_cut_back_reset_and_written() {
    let mut network = cache();
    append(&mut network, &[1.0, 2.0, 4.0]).unwrap();
    network.state().unwrap().truncate(2).unwrap();
    let saved = network.state().unwrap().read("past").unwrap().downcast::<f32>().unwrap();
    assert_eq!(saved.as_slice().unwrap(), [1.0, 2.0, 2.0, 4.0, -1.0, -2.0, -2.0, -4.0]);
    assert_eq!(append(&mut network, &[8.0]).unwrap(), 11.0);
    assert_eq!(network.state().unwrap().truncate(4).unwrap_err().kind(), ErrorKind::InvalidArgument);

    network.state().unwrap().reset().unwrap();
    assert_eq!(append(&mut network, &[16.0]).unwrap(), 16.0);
    network.state().unwrap().write("past", &saved).unwrap();
    assert_eq!(append(&mut network, &[32.0]).unwrap(), 35.0);
}

#[test]
fn a_full_cache_and_a_failed_run_leave_the_state_whole() {
    let mut network = builder().kv_cache().limit(Limit::StateCapacity, 3).load(CACHE).unwrap();
    append(&mut network, &[1.0, 2.0]).unwrap();
    assert_eq!(append(&mut network, &[4.0, 8.0]).unwrap_err().kind(), ErrorKind::Limit);
    network.set_input("x", &Tensor::<f32>::zeros([2, 2, 1, 2]).unwrap()).unwrap();
    assert!(network.run().is_err(), "the batch changed");
    let wrong = Tensor::<f32>::zeros([1, 3, 1, 2]).unwrap();
    assert_eq!(network.state().unwrap().write("past", &wrong).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(append(&mut network, &[16.0]).unwrap(), 19.0);
}

#[test]
fn a_cancelled_run_leaves_the_state_whole() {
    let (canceller, cancels) = (Arc::new(OnceLock::<Canceller>::new()), Arc::new(AtomicBool::new(false)));
    let (own_canceller, own_cancels) = (canceller.clone(), cancels.clone());
    let builder = builder().on_start(move |_| {
        if own_cancels.load(Ordering::Relaxed) {
            own_canceller.get().unwrap().cancel();
        }
    });
    let mut network = builder.kv_cache().load(CACHE).unwrap();
    canceller.get_or_init(|| network.canceller().unwrap());
    append(&mut network, &[1.0]).unwrap();
    cancels.store(true, Ordering::Relaxed);
    assert_eq!(append(&mut network, &[2.0]).unwrap_err().kind(), ErrorKind::Cancelled);
    cancels.store(false, Ordering::Relaxed);
    assert_eq!(append(&mut network, &[4.0]).unwrap(), 5.0);
}

#[test]
fn preparing_for_a_range_of_lengths_leaves_the_state_alone() {
    let mut network = cache();
    append(&mut network, &[1.0]).unwrap();
    network.prepare(&[("x", &[1..=1, 2..=2, 1..=2, 2..=2]), ("past", &[1..=1, 2..=2, 0..=5, 2..=2])]).unwrap();
    assert_eq!(append(&mut network, &[2.0, 4.0]).unwrap(), 7.0);
}

#[test]
fn each_clone_has_its_own_state() {
    let mut first = cache();
    append(&mut first, &[1.0]).unwrap();
    let mut second = first.try_clone().unwrap();
    for step in 1..=4 {
        assert_eq!(append(&mut second, &[10.0]).unwrap(), 10.0 * step as f32);
        assert_eq!(append(&mut first, &[1.0]).unwrap(), 1.0 + step as f32);
    }
}

#[test]
fn a_recurrent_state_starts_as_zeros_and_cannot_be_cut_back() {
    let mut network = builder().recurrent_state("present", "past").load(CACHE).unwrap();
    assert_eq!(append(&mut network, &[1.0]).unwrap(), 1.0);
    assert_eq!(append(&mut network, &[2.0]).unwrap(), 3.0);
    assert_eq!(network.state().unwrap().truncate(1).unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn a_pair_that_the_model_lacks_is_refused_at_load() {
    let builders = [
        builder().recurrent_state("present", "absent"),
        builder().growing_state("present", "past", 1),
        builder().last_position_only("absent"),
    ];
    for builder in builders {
        assert_eq!(builder.load(CACHE).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    assert_eq!(builder().kv_cache().load(common::LINEAR).unwrap_err().kind(), ErrorKind::InvalidArgument);
}
