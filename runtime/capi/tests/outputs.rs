//! Outputs in the caller's memory.

use std::ffi::CStr;
use std::ptr::null_mut;

use megenginelite_capi::TABLE;
use megenginelite_sys::lite::*;

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/corpus/ops/reduce_all/model.mge\0");

/// Runs with the first two outputs, of one float each, at these places in one buffer. Each is offered all that follows.
fn run_with_outputs_at(places: [usize; 2]) -> Result<(), String> {
    let (mut buffer, mut network) = ([0f32; 4], null_mut());
    let first = buffer.as_mut_ptr();
    // SAFETY: the pointers are to locals and C strings, and the buffer outlives the network.
    unsafe {
        assert_eq!((TABLE.LITE_make_default_network)(&mut network), 0);
        assert_eq!((TABLE.LITE_load_model_from_path)(network, MODEL.as_ptr().cast()), 0);
        for (name, place) in [c"y0", c"y1"].into_iter().zip(places) {
            let mut tensor = null_mut();
            assert_eq!((TABLE.LITE_get_io_tensor)(network, name.as_ptr(), LITE_OUTPUT, &mut tensor), 0);
            assert_eq!((TABLE.LITE_reset_tensor_memory)(tensor, first.add(place).cast(), 4 * (4 - place)), 0);
        }
        let failed = TABLE.LITE_ext_run.unwrap()(network) != 0;
        let error = failed.then(|| CStr::from_ptr((TABLE.LITE_get_last_error)()).to_string_lossy().into_owned());
        (TABLE.LITE_destroy_network)(network);
        error.map_or(Ok(()), Err)
    }
}

#[test]
fn outputs_may_be_neighbours_but_not_share_memory() {
    assert_eq!(run_with_outputs_at([0, 1]), Ok(()));
    assert_eq!(run_with_outputs_at([1, 0]), Ok(()));
    assert_eq!(run_with_outputs_at([1, 1]).unwrap_err(), r#"outputs "y0" and "y1" were given the same memory"#);
}
