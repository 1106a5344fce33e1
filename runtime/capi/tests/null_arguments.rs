//! Calls every function of the table with zero for each argument, and again with a live handle first.

use std::ffi::c_void;
use std::ptr::null_mut;

use megenginelite_capi::{TABLE, check_handles};
use megenginelite_sys::lite::*;

const LINEAR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../megenginelite/tests/models/linear.mge\0");

/// `handle` in place of an argument whose type is named `wanted`, and else zeros.
///
/// # Safety
/// Zeros must be a value of `T`.
unsafe fn argument<T>(type_name: &str, (wanted, handle): (&str, *mut c_void)) -> T {
    // SAFETY: both handle types are pointers; the rest is passed on to the caller.
    unsafe { if type_name == wanted { std::mem::transmute_copy(&handle) } else { std::mem::zeroed() } }
}

macro_rules! define_sweep {
    (
        $(#[$table_doc:meta])*
        pub struct $table:ident;
        required { $($(#[$doc:meta])* pub fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $(-> $ret:ty)?;)* }
        $($optional:ident {
            $($(#[$o_doc:meta])* pub fn $o_name:ident($($o_arg:ident: $o_ty:ty),* $(,)?) $(-> $o_ret:ty)?;)*
        })*
    ) => {
        /// The functions that accepted their arguments. `live` gives the handle for each call.
        fn sweep(live: &dyn Fn() -> (&'static str, *mut c_void)) -> Vec<&'static str> {
            let mut accepted = Vec::new();
            let mut try_out = |name: &'static str, call: &dyn Fn((&str, *mut c_void))| {
                let handle = live();
                // SAFETY: handles are checked, and every other pointer is null.
                let kind = unsafe {
                    TABLE.LITE_clear_last_error.unwrap()();
                    call(handle);
                    let kind = TABLE.LITE_ext_get_last_error_kind.unwrap()();
                    (TABLE.LITE_destroy_network)(handle.1);
                    (TABLE.LITE_destroy_tensor)(handle.1);
                    kind
                };
                assert_ne!(kind, LITE_EXT_ERROR_INTERNAL, "{name} panicked");
                accepted.extend((kind == LITE_EXT_ERROR_NONE).then_some(name));
            };
            $(try_out(stringify!($name), &|_live| {
                // SAFETY: as above.
                unsafe { (TABLE.$name)($(argument::<$ty>(stringify!($ty), _live)),*) };
            });)*
            $($(try_out(stringify!($o_name), &|_live| {
                // SAFETY: as above.
                unsafe { TABLE.$o_name.unwrap()($(argument::<$o_ty>(stringify!($o_ty), _live)),*) };
            });)*)*
            accepted
        }
    };
}

megenginelite_sys::lite_functions!(define_sweep);

#[test]
fn null_arguments_are_errors() {
    check_handles();
    let mut accepted = sweep(&|| ("", null_mut()));
    accepted.sort_unstable();
    let take_no_pointer = [
        "LITE_clear_last_error",
        "LITE_ext_get_last_error_kind",
        "LITE_get_last_error",
        "LITE_get_last_error_code",
        "LITE_set_log_level",
        "LITE_try_coalesce_all_free_memory",
        "default_config",
        "default_network_io",
    ];
    assert_eq!(accepted, take_no_pointer);
}

#[test]
fn null_arguments_beside_a_live_handle_do_not_crash() {
    check_handles();
    for loaded in [false, true] {
        let accepted = sweep(&|| {
            let mut network = null_mut();
            // SAFETY: the pointers are to a local and a C string.
            unsafe {
                assert_eq!((TABLE.LITE_make_default_network)(&mut network), 0);
                assert!(!loaded || (TABLE.LITE_load_model_from_path)(network, LINEAR.as_ptr().cast()) == 0);
            }
            ("LiteNetwork", network)
        });
        assert_eq!(accepted.contains(&"LITE_forward"), loaded);
        assert!(!accepted.contains(&"LITE_get_io_tensor"));
    }
    let accepted = sweep(&|| {
        let (mut tensor, layout) = (null_mut(), LiteLayout { shapes: [2; 7], ndim: 2, data_type: LITE_FLOAT });
        let desc = LiteTensorDesc { layout, ..Default::default() };
        // SAFETY: the pointer is to a local.
        assert_eq!(unsafe { (TABLE.LITE_make_tensor)(desc, &mut tensor) }, 0);
        ("LiteTensor", tensor)
    });
    assert!(accepted.contains(&"LITE_tensor_fill_zero") && !accepted.contains(&"LITE_get_tensor_memory"));
}
