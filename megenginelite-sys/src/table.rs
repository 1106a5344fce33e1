//! Declares a struct of function pointers, and fills it from a library.

use crate::Library;

/// The functions of one C library, as a struct of pointers named like their symbols.
///
/// A function that some versions of the library lack is an `Option`. Any release may add functions, so get a table
/// from [`load`](crate::load) and not by listing its fields.
pub trait FunctionTable: Sized {
    /// Looks up every function.
    ///
    /// # Errors
    /// The names of all the required symbols that `library` lacks.
    ///
    /// # Safety
    /// Those symbols that exist must have the signatures that the table declares.
    unsafe fn resolve(library: &Library) -> Result<Self, Vec<&'static str>>;
}

/// Declares a [`FunctionTable`]. The `regenerate` example writes the calls.
macro_rules! function_table {
    (
        $(#[$table_doc:meta])*
        pub struct $table:ident;
        required { $($(#[$doc:meta])* pub fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $(-> $ret:ty)?;)* }
        optional { $($(#[$o_doc:meta])* pub fn $o_name:ident($($o_arg:ident: $o_ty:ty),* $(,)?) $(-> $o_ret:ty)?;)* }
    ) => {
        $(#[$table_doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $table {
            $($(#[$doc])* pub $name: unsafe extern "C" fn($($arg: $ty),*) $(-> $ret)?,)*
            $($(#[$o_doc])* pub $o_name: Option<unsafe extern "C" fn($($o_arg: $o_ty),*) $(-> $o_ret)?>,)*
        }

        impl $crate::FunctionTable for $table {
            unsafe fn resolve(library: &$crate::Library) -> Result<Self, Vec<&'static str>> {
                let required: &[&str] = &[$(stringify!($name)),*];
                let missing = || required.iter().copied().filter(|name| !library.has_symbol(name)).collect::<Vec<_>>();
                // SAFETY: the caller vouches for the signatures.
                unsafe {
                    Ok(Self {
                        $($name: library.function(stringify!($name)).ok_or_else(missing)?,)*
                        $($o_name: library.function(stringify!($o_name)),)*
                    })
                }
            }
        }
    };
}
pub(crate) use function_table;

/// Declares Lite's table, and the one that adds the later extensions to it.
macro_rules! lite_tables {
    (
        $(#[$table_doc:meta])*
        pub struct $table:ident;
        required $required:tt
        optional $optional:tt
        later { $($(#[$doc:meta])* pub fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $(-> $ret:ty)?;)* }
    ) => {
        $crate::table::function_table! { $(#[$table_doc])* pub struct $table; required $required optional $optional }

        /// [`Lite`], to which it dereferences, and the extensions that came later. Only this table grows.
        #[derive(Clone, Copy, Debug)]
        #[non_exhaustive]
        pub struct ExtendedLite {
            lite: $table,
            $($(#[$doc])* pub $name: Option<unsafe extern "C" fn($($arg: $ty),*) $(-> $ret)?>,)*
        }

        impl ExtendedLite {
            /// A table with none of the later extensions.
            pub const fn new(lite: $table) -> Self {
                Self { lite, $($name: None,)* }
            }
        }

        impl std::ops::Deref for ExtendedLite {
            type Target = $table;

            fn deref(&self) -> &$table {
                &self.lite
            }
        }

        impl $crate::FunctionTable for ExtendedLite {
            unsafe fn resolve(library: &$crate::Library) -> Result<Self, Vec<&'static str>> {
                // SAFETY: the caller vouches for the signatures.
                unsafe { Ok(Self { lite: $table::resolve(library)?, $($name: library.function(stringify!($name)),)* }) }
            }
        }
    };
}
pub(crate) use lite_tables;
