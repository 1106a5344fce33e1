//! Many threads on one model. The tests count this process's memory, so they take turns.
#![cfg(feature = "embedded")]

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use common::*;
use megenginelite::Network;

const THREADS: usize = 8;

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static TURN: Mutex<()> = Mutex::new(());

struct Counting;

// SAFETY: it only counts what the system's allocator does.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: passed on to the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: passed on to the caller.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static COUNTING: Counting = Counting;

fn on_each_thread(networks: &mut [Network], work: impl Fn(usize, &mut Network) + Sync) {
    std::thread::scope(|scope| {
        for (thread, network) in networks.iter_mut().enumerate() {
            let work = &work;
            scope.spawn(move || work(thread, network));
        }
    });
}

#[test]
#[cfg(feature = "onnx")]
fn eight_threads_share_one_copy_of_the_weights() {
    /// Small enough for the weights to be on the heap, where they are counted: larger buffers are mapped.
    const SIZE: usize = 512;
    const WEIGHT_BYTES: usize = SIZE * SIZE * size_of::<f32>();
    let _turn = TURN.lock();
    let model = shifting_model(SIZE);
    let shift = |thread: usize, network: &mut Network| {
        (0..10).for_each(|run| check_shift(network, [1, SIZE], thread * 10 + run))
    };
    let with_none = LIVE_BYTES.load(Relaxed);
    let mut first = builder().device(megenginelite::Device::Cpu).load_from_memory(&model).unwrap();
    shift(0, &mut first);
    let with_one = LIVE_BYTES.load(Relaxed);
    assert!(with_one >= with_none + WEIGHT_BYTES, "the weights are not counted, so a copy would go unseen");

    let mut networks: Vec<_> = (0..THREADS).map(|_| first.try_clone().unwrap()).collect();
    on_each_thread(&mut networks, shift);
    let added = LIVE_BYTES.load(Relaxed).saturating_sub(with_one);
    assert!(added < WEIGHT_BYTES, "eight more networks took {added} bytes");
}

#[test]
fn a_steady_run_allocates_nothing() {
    let _turn = TURN.lock();
    let (mut network, (x, _)) = (builder().device(megenginelite::Device::Cpu).load(LINEAR).unwrap(), case(4, 0));
    let mut allocations = || {
        let before = ALLOCATIONS.load(Relaxed);
        network.set_input("x", &x).unwrap();
        network.run().unwrap();
        assert_eq!(network.output::<f32>("y").unwrap().as_slice().unwrap().len(), 12);
        ALLOCATIONS.load(Relaxed) - before
    };
    // The least of several, since the test harness allocates on threads of its own.
    assert_eq!((0..20).map(|_| allocations()).min(), Some(0));
}

/// `MEGENGINELITE_TEST_RUNS` changes the number of runs.
#[test]
fn changing_shapes_and_dropped_runs_keep_outputs_right_and_memory_flat() {
    const ROUNDS: usize = 10;
    /// More than the runtime keeps plans for.
    const SHAPES: usize = 100;
    let _turn = TURN.lock();
    let runs = std::env::var("MEGENGINELITE_TEST_RUNS").map_or(10_000, |runs| runs.parse().unwrap());
    let each = runs / THREADS / ROUNDS;
    let first = linear();
    let mut networks: Vec<_> = (0..THREADS).map(|_| first.try_clone().unwrap()).collect();
    let round = |round: usize| {
        on_each_thread(&mut networks, |thread, network| {
            for seed in (round * each..).take(each) {
                let (x, y) = case(1 + (seed * 37 + thread * 11) % SHAPES, seed);
                network.set_input(0, &x).unwrap();
                match seed % 4 {
                    0 => drop(network.run_async()),
                    1 => std::mem::forget(network.run_async()),
                    _ => {}
                }
                if seed % 3 == 0 { pollster::block_on(network.run_async()) } else { network.run() }.unwrap();
                assert_eq!(output(network), y);
            }
        });
        LIVE_BYTES.load(Relaxed)
    };
    let live: Vec<_> = (0..ROUNDS).map(round).collect();
    // At 100,000 runs, a leak of one byte each is more than this allows.
    assert!(live[ROUNDS - 1] < live[1] + (64 << 10), "live bytes after each round: {live:?}");
}
