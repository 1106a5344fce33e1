//! What both the embedded runtime and upstream's library do.

mod common;

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};

use common::*;
use megenginelite::ndarray::Array2;
use megenginelite::{DType, DynTensor, ErrorKind, Hint, Memory, Network, PackedSettings, Slice, Tensor, TensorView};

#[test]
fn what_is_shared_between_threads_stays_send_and_sync() {
    use megenginelite::{Binding, Canceller, Error, Lease, Library, NetworkBuilder, NetworkPool, Operator, Run};
    fn shareable<T: Send + Sync>() {}
    shareable::<(Network, NetworkBuilder, NetworkPool, Lease<Network>, Canceller, Operator, Library, Error)>();
    shareable::<(DynTensor, TensorView, megenginelite::TensorViewMut, Binding, Run)>();
}

#[test]
fn shapes_change_between_runs() {
    let mut network = linear();
    for (seed, rows) in [1, 5, 2, 64, 1].into_iter().enumerate() {
        check(&mut network, rows, seed);
    }
}

#[test]
fn inputs_and_outputs_are_described() {
    let info = builder().inspect_memory(&std::fs::read(LINEAR).unwrap()).unwrap();
    assert_eq!(info.inputs[0].to_string(), "x: f32 [1, 2]");
    assert_eq!(info.outputs[0].to_string(), "y: f32 [1, 3]");
    assert_eq!(linear().outputs(), info.outputs);
}

#[test]
fn mistakes_are_named_and_leave_the_network_working() {
    let mut network = linear();
    assert_eq!(network.run().unwrap_err().to_string(), r#"these inputs were never set: "x""#);
    assert!(network.output::<f32>(0).is_err());
    let error = network.set_input("data", &case(1, 0).0).unwrap_err();
    assert_eq!(error.to_string(), r#"the model has no input "data"; its inputs are: "x""#);
    let error = network.set_input(0, &Tensor::<i32>::zeros([1, 2]).unwrap()).unwrap_err();
    assert_eq!(error.to_string(), r#"input "x" takes f32, not i32"#);
    let x = case(1, 0).0;
    assert!(network.bind().input(0, &x).input("x", &x).run().is_err());

    check(&mut network, 1, 0);
    assert_eq!(network.output::<i32>("y").unwrap_err().to_string(), r#"output "y": the elements are f32, not i32"#);
    network.set_input("x", &Tensor::<f32>::zeros([1, 5]).unwrap()).unwrap();
    assert!(network.run().is_err());
    assert!(network.output::<f32>(0).is_err(), "a failed run must not leave the previous output in view");
    check(&mut network, 3, 1);
}

#[test]
fn the_models_bytes_may_change_after_loading() {
    let mut bytes = std::fs::read(LINEAR).unwrap();
    let source = builder().load_from_memory(&bytes).unwrap();
    bytes.fill(0xff);
    let mut clone = source.try_clone().unwrap();
    drop((bytes, source));
    check(&mut clone, 2, 0);
}

#[test]
fn bound_tensors_are_used_for_one_run_only() {
    let mut network = linear();
    check(&mut network, 4, 1);
    let (x, expected) = case(4, 2);
    let mut y = Tensor::<f32>::zeros([4, 3]).unwrap();
    network.bind().input("x", &x).output("y", &mut y).run().unwrap();
    assert!(network.output::<f32>("y").is_err());
    drop(x);
    network.run().unwrap();
    assert_eq!(output(&network), case(4, 1).1);
    assert_eq!(y.as_slice().unwrap(), expected);
}

#[test]
fn a_bound_output_of_the_wrong_size_is_refused_and_not_overrun() {
    let mut network = linear();
    let x = case(2, 1).0;
    for rows in [1, 3] {
        let mut y = Tensor::from_vec([4, 3], vec![-1.0f32; 12]).unwrap();
        let error = network.bind().input(0, &x).output(0, &mut y.slice_mut([..rows]).unwrap()).run().unwrap_err();
        assert_eq!(error.to_string(), format!(r#"output "y": it is f32 [2, 3], but was bound to f32 [{rows}, 3]"#));
        assert!(y.as_slice().unwrap()[rows * 3..].iter().all(|&value| value == -1.0));
    }
    check(&mut network, 2, 0);
}

#[test]
fn strided_tensors_can_be_bound() {
    let x = megenginelite::ndarray::array![[1.0f32, 3.0], [2.0, 4.0]];
    let mut y = Array2::<f32>::zeros((3, 2));
    let mut target = megenginelite::TensorViewMut::from(y.view_mut().reversed_axes());
    linear().bind().input(0, &TensorView::from(x.t())).output(0, &mut target).run().unwrap();
    assert_eq!(y, megenginelite::ndarray::array![[1.0, 3.0], [2.0, 4.0], [3.0, 7.0]]);
}

#[test]
fn tensors_work_in_every_kind_of_memory() {
    let mut network = builder().device_input("x").device_output("y").load(LINEAR).unwrap();
    let (x, expected) = case(3, 5);
    for memory in [Memory::Device(network.device()), Memory::Host, Memory::Pinned(network.device())] {
        let zeros = |shape| DynTensor::with_library(library(), DType::F32, shape, memory).unwrap();
        let (mut input, mut y) = (zeros([3, 2]), zeros([3, 3]).downcast::<f32>().unwrap());
        input.copy_from(&x).unwrap();
        network.bind().input(0, &input).output(0, &mut y).run().unwrap();
        assert_eq!(y.to_vec().unwrap(), expected);
        assert_eq!(y.as_slice().is_ok(), y.memory().is_host());
        network.set_input(0, &input).unwrap();
        network.run().unwrap();
        assert_eq!(output(&network), expected);

        y.slice_mut([1..2, 0..3]).unwrap().fill_zero().unwrap();
        let sums = y.slice([Slice::new(0, None, -1), Slice::from(2..)]).unwrap();
        assert_eq!(Tensor::concat(&[&sums], 1).unwrap().to_vec().unwrap(), [expected[8], 0.0, expected[2]]);
    }
    assert!(builder().device_output("z").load(LINEAR).is_err());
}

#[test]
fn async_runs_can_be_awaited_dropped_or_forgotten() {
    let mut network = linear();
    assert_eq!(pollster::block_on(network.run_async()).unwrap_err().kind(), ErrorKind::InvalidArgument);
    for seed in 0..20 {
        let (x, y) = case(1 + seed, seed);
        network.set_input(0, &x).unwrap();
        drop(network.run_async());
        assert!(network.output::<f32>(0).is_err());
        std::mem::forget(network.run_async());
        assert!(network.output::<f32>(0).is_err());
        pollster::block_on(network.run_async()).unwrap();
        assert_eq!(output(&network), y);
    }
    std::mem::forget(network.run_async());
}

#[test]
fn a_pool_makes_tasks_wait_and_hides_each_callers_data() {
    let pool = builder().load_pool(LINEAR, [linear().device()]).unwrap();
    let mut network = pool.get();
    check(&mut network, 1, 0);
    let mut waiting = pin!(pool.get_async());
    assert!(waiting.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    let returning = std::thread::spawn(move || drop(network));
    let mut network = pollster::block_on(waiting);
    assert!(network.output::<f32>(0).is_err() && network.run().is_err());
    returning.join().unwrap();
}

#[test]
fn a_task_that_stops_waiting_for_a_pool_holds_up_nobody() {
    struct Flag(std::sync::atomic::AtomicBool);
    impl std::task::Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, std::sync::atomic::Ordering::SeqCst);
        }
    }
    let pool = megenginelite::Pool::new([()]).unwrap();
    let (lease, woken) = (pool.get(), Arc::new(Flag(false.into())));
    let (mut neglected, mut waiting) = (pin!(pool.get_async()), pin!(pool.get_async()));
    assert!(neglected.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    assert!(waiting.as_mut().poll(&mut Context::from_waker(&woken.clone().into())).is_pending());
    drop(lease);
    assert!(woken.0.load(std::sync::atomic::Ordering::SeqCst));
}

#[test]
fn networks_that_share_working_memory_take_turns() {
    let first = linear();
    let second = builder().share_runtime_memory(&first).load(LINEAR).unwrap();
    std::thread::scope(|scope| {
        for (offset, mut network) in [first, second].into_iter().enumerate() {
            scope.spawn(move || (0..50).for_each(|seed| check(&mut network, 8, seed + offset * 100)));
        }
    });
}

#[test]
fn observers_see_the_tensors() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let observer = || {
        let seen = seen.clone();
        move |tensors: &[(&str, &megenginelite::TensorRef)]| {
            let (name, tensor) = tensors[0];
            seen.lock().unwrap().push((name.to_owned(), tensor.downcast_ref::<f32>().unwrap().to_vec().unwrap()));
        }
    };
    check(&mut builder().on_start(observer()).on_finish(observer()).load(LINEAR).unwrap(), 1, 1);
    assert_eq!(*seen.lock().unwrap(), [("x".into(), vec![1.0, 8.0]), ("y".into(), vec![1.0, 8.0, 9.0])]);
}

#[test]
fn an_observers_panic_reaches_the_caller_of_an_async_run() {
    let mut network = builder().on_finish(|tensors| assert!(tensors[0].1.len() < 6)).load(LINEAR).unwrap();
    network.set_input(0, &case(2, 0).0).unwrap();
    assert!(
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| pollster::block_on(network.run_async()))).is_err()
    );
    check(&mut network, 1, 0);
}

#[test]
fn the_affinity_callback_runs_on_the_compute_threads() {
    let threads = Arc::new(Mutex::new(BTreeSet::new()));
    let seen = threads.clone();
    let builder = builder().device(megenginelite::Device::Cpu).threads(3);
    let builder = builder.thread_affinity(move |thread| _ = seen.lock().unwrap().insert(thread));
    let mut network = builder.load(LINEAR).unwrap();
    (0..20).for_each(|seed| check(&mut network, 4096, seed));
    drop(network);
    let threads = threads.lock().unwrap();
    assert!(!threads.is_empty() && threads.iter().all(|&thread| thread < 3), "{threads:?}");
}

#[test]
fn a_registered_cipher_takes_a_new_key() {
    let xor = |bytes: &[u8], key: &[u8]| Some(bytes.iter().map(|byte| byte ^ key[0]).collect::<Vec<_>>());
    let encrypted = xor(&std::fs::read(LINEAR).unwrap(), &[2]).unwrap();
    library().register_decryption("test_xor", &[1], xor).unwrap();
    assert!(library().register_decryption("test_xor", &[1], xor).is_err());
    assert!(builder().cryption("test_xor").load_from_memory(&encrypted).is_err());
    library().update_decryption("test_xor", &[2]).unwrap();
    check(&mut builder().cryption("test_xor").load_from_memory(&encrypted).unwrap(), 1, 0);
}

#[test]
fn diagnostics_are_written() {
    let folder = scratch("diagnostics");
    let [profile, text, saved, cache] = ["profile.json", "io.txt", "saved.mge", "cache"].map(|name| folder.join(name));
    let binary = scratch("binary_dump");
    let hinted =
        builder().hint(Hint::GlobalLayoutTransform).hint(Hint::AlgoHeuristic).hint(Hint::WorkspaceLimit(1 << 20));
    let mut network = hinted.profile_performance(&profile).io_txt_dump(&text).load(LINEAR).unwrap();
    check(&mut network, 1, 0);
    network.dump_layout_transform_model(&saved).unwrap();
    drop(network);
    check(&mut builder().io_bin_dump(&binary).load(LINEAR).unwrap(), 1, 0);
    library().set_persistent_cache(&cache, false).unwrap();
    library().dump_persistent_cache(&cache).unwrap();

    assert!(std::fs::read_to_string(profile).unwrap().trim_start().starts_with('{'));
    assert!(std::fs::read_to_string(text).unwrap().contains('y'));
    assert!(binary.read_dir().unwrap().count() >= 2);
    assert_eq!(builder().inspect(saved).unwrap().outputs.len(), 1);
    library().set_persistent_cache(&cache, false).unwrap();
}

#[test]
fn packed_settings_apply() {
    let mut network = Network::builder().library(library()).load_from_memory(PACKED).unwrap();
    assert_eq!((network.threads(), network.extra_info()), (3, Some(r#"{"unit":"cm"}"#)));
    check(&mut network, 2, 0);
}

#[test]
fn a_registered_parser_reads_packed_settings() {
    let mut packed = PACKED.to_vec();
    let parser_name = packed.windows(12).position(|bytes| bytes == b"LITE_default").unwrap();
    packed[parser_name..][..4].copy_from_slice(b"TEST");
    let load = || builder().packed_settings(true).load_from_memory(&packed);
    assert!(load().is_err());

    let seen = Arc::new(Mutex::new(None));
    let recorder = seen.clone();
    let parse = move |info: &[u8], name: &str| {
        *recorder.lock().unwrap() = Some((info[0], name.to_owned()));
        Some(PackedSettings::default())
    };
    library().register_info_parser("TEST_default", parse).unwrap();
    check(&mut load().unwrap(), 1, 0);
    assert_eq!(*seen.lock().unwrap(), Some((b'{', "linear".into())));
}
