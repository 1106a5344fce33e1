//! Exports the functions of `vendor/lite-c/*.h`, with every handle checked and messages going to stderr.

use std::sync::Once;

use megenginelite_sys::lite::*;

fn table() -> &'static ExtendedLite {
    static START: Once = Once::new();
    START.call_once(|| {
        megenginelite_capi::check_handles();
        megenginelite_capi::log_to_stderr();
    });
    &megenginelite_capi::TABLE
}

macro_rules! export {
    (
        $(#[$table_doc:meta])*
        pub struct $table:ident;
        required { $($(#[$doc:meta])* pub fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $(-> $ret:ty)?;)* }
        $($optional:ident {
            $($(#[$o_doc:meta])* pub fn $o_name:ident($($o_arg:ident: $o_ty:ty),* $(,)?) $(-> $o_ret:ty)?;)*
        })*
    ) => {
        $(export!($name($($arg: $ty),*) $(-> $ret)? = table().$name);)*
        $($(export!($o_name($($o_arg: $o_ty),*) $(-> $o_ret)? = table().$o_name.expect("the table is complete"));)*)*
    };
    ($name:ident($($arg:ident: $ty:ty),*) $(-> $ret:ty)? = $function:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $ty),*) $(-> $ret)? {
            let function = $function;
            // SAFETY: the C caller keeps to the header.
            unsafe { function($($arg),*) }
        }
    };
}

megenginelite_sys::lite_functions!(export);
