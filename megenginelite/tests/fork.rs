//! Networks in a forked child. There is one test, as other tests' threads could hold locks at the fork.
#![cfg(all(target_os = "linux", feature = "onnx"))]

mod common;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::{Arc, Barrier};

use common::*;
use megenginelite::{Device, ErrorKind, Network};

/// Large enough that a run is shared between threads.
const SHAPE: [usize; 2] = [256, 256];

/// Does `work` in a forked child, which must neither panic nor hang. What it owns is dropped in both processes.
fn in_child(work: impl FnOnce()) {
    // SAFETY: the child ends without returning, and the status is a local.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
        }
        let mut status = 0;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        assert_eq!(status, 0, "the child failed, or hung until SIGALRM (14)");
    }
}

fn threads_in_process() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

fn used_on_two_threads() -> Network {
    let mut network = builder().threads(2).load_from_memory(&shifting_model(SHAPE[1])).unwrap();
    check_shift(&mut network, SHAPE, 0);
    pollster::block_on(network.run_async()).unwrap();
    network
}

fn an_idle_network_gets_new_threads() {
    let unused = used_on_two_threads();
    in_child(move || drop(unused));
    let mut network = used_on_two_threads();
    in_child(move || {
        check_shift(&mut network, SHAPE, 1);
        assert_eq!(threads_in_process(), 2);
        let expected = output(&network);
        pollster::block_on(network.run_async()).unwrap();
        assert_eq!(output(&network), expected);
    });
}

fn a_running_network_is_an_error() {
    let gate = Arc::new(Barrier::new(2));
    let inside = gate.clone();
    let mut network = builder().on_start(move |_| (0..2).for_each(|_| _ = inside.wait())).load(LINEAR).unwrap();
    network.set_input("x", &case(1, 0).0).unwrap();
    std::mem::forget(network.run_async());
    gate.wait();
    in_child(|| assert!(network.run().unwrap_err().to_string().contains("was running when this process was forked")));
    gate.wait();
}

fn lite_forward_gets_a_new_thread() {
    let (library, path) = (library(), format!("{LINEAR}\0"));
    let (lite, mut network) = (library.raw(), null_mut());
    // SAFETY: the pointers are to a local and a C string, and each process destroys the network once.
    unsafe {
        assert_eq!((lite.LITE_make_default_network)(&mut network), 0);
        assert_eq!((lite.LITE_load_model_from_path)(network, path.as_ptr().cast()), 0);
        let run = || assert_eq!([lite.LITE_forward, lite.LITE_wait].map(|call| call(network)), [0, 0]);
        run();
        in_child(|| {
            run();
            assert_eq!((lite.LITE_destroy_network)(network), 0);
        });
        assert_eq!((lite.LITE_destroy_network)(network), 0);
    }
}

fn a_gpu_is_an_error() {
    let mut network = linear();
    check(&mut network, 2, 0);
    in_child(|| {
        let loads = [builder(), builder().device(Device::Auto)].map(|builder| builder.load(LINEAR).map(drop));
        for error in loads.into_iter().chain([network.run()]).map(Result::unwrap_err) {
            assert!(error.kind() == ErrorKind::Device && error.to_string().contains("after fork"), "{error}");
        }
        check(&mut builder().device(Device::Cpu).load(LINEAR).unwrap(), 2, 1);
    });
    check(&mut network, 2, 2);
    in_child(move || drop(network));
}

#[test]
fn a_forked_child_works_or_says_why_not() {
    if linear().device() == Device::Cpu {
        an_idle_network_gets_new_threads();
        a_running_network_is_an_error();
        lite_forward_gets_a_new_thread();
    } else {
        a_gpu_is_an_error();
    }
}
