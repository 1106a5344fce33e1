//! MegEngine Lite's C interface and our extensions to it.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

use std::ffi::{c_char, c_int};
use std::ptr::null;

include!("generated/lite.rs");

/// [`LiteConfig`] as versions up to 1.11.0 have it, with `NEWER` words after the options.
#[repr(C)]
struct OlderConfig<const NEWER: usize> {
    has_compression: c_int,
    device_id: c_int,
    device_type: LiteDeviceType,
    backend: LiteBackend,
    bare_model_cryption_name: *const c_char,
    options: LiteOptions,
    newer: [c_int; NEWER],
}

/// Lite's defaults, for any version. What a library's own `default_config` points to has that version's size.
pub const DEFAULT_CONFIG: LiteConfig = LiteConfig {
    has_compression: 0,
    device_id: -1,
    device_type: LITE_CPU,
    backend: LITE_DEFAULT,
    bare_model_cryption_name: null(),
    options: LiteOptions {
        var_sanity_check_first_run: 1,
        graph_opt_level: 2,
        async_exec_level: 1,
        // SAFETY: the struct holds only ints.
        ..unsafe { std::mem::zeroed() }
    },
    auto_optimize_inference: 0,
    discrete_input_name: null(),
};

impl Lite {
    /// Calls `LITE_make_network` with the size of [`LiteConfig`] that a library of this `version` expects.
    ///
    /// The struct is passed by value, so a wrong size would shift `io`. Fields that the version lacks are left out.
    ///
    /// # Safety
    /// `version` must be the library's, and the pointers valid as for `LITE_make_network`.
    pub unsafe fn make_network(
        &self,
        version: (u32, u32, u32),
        network: *mut LiteNetwork,
        config: LiteConfig,
        io: LiteNetworkIO,
    ) -> c_int {
        // SAFETY: each arm calls the function with the signature that it has in that version.
        unsafe {
            match version {
                version if version >= (1, 11, 1) => (self.LITE_make_network)(network, config, io),
                (1, 11, 0) => self.make_older_network(network, config, [config.auto_optimize_inference], io),
                _ => self.make_older_network(network, config, [], io),
            }
        }
    }

    unsafe fn make_older_network<const NEWER: usize>(
        &self,
        network: *mut LiteNetwork,
        config: LiteConfig,
        newer: [c_int; NEWER],
        io: LiteNetworkIO,
    ) -> c_int {
        type Make<Config> = unsafe extern "C" fn(*mut LiteNetwork, Config, LiteNetworkIO) -> c_int;
        let LiteConfig { has_compression, device_id, device_type, backend, bare_model_cryption_name, options, .. } =
            config;
        let older =
            OlderConfig { has_compression, device_id, device_type, backend, bare_model_cryption_name, options, newer };
        // SAFETY: the caller chose `NEWER` to match the library.
        unsafe {
            std::mem::transmute::<Make<LiteConfig>, Make<OlderConfig<NEWER>>>(self.LITE_make_network)(
                network, older, io,
            )
        }
    }
}

#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    use std::mem::offset_of;

    use super::*;

    #[test]
    fn structs_have_the_layout_of_upstreams() {
        assert_eq!(
            [size_of::<OlderConfig<0>>(), size_of::<OlderConfig<1>>(), size_of::<LiteConfig>()],
            [104, 112, 120]
        );
        assert_eq!([offset_of!(LiteConfig, options), offset_of!(LiteConfig, discrete_input_name)], [24, 112]);
        assert_eq!([size_of::<LiteOptions>(), offset_of!(LiteOptions, jit_level)], [80, 36]);
        assert_eq!([size_of::<LiteLayout>(), offset_of!(LiteLayout, data_type)], [72, 64]);
        assert_eq!([size_of::<LiteTensorDesc>(), offset_of!(LiteTensorDesc, device_type)], [88, 80]);
        assert_eq!([size_of::<LiteIO>(), offset_of!(LiteIO, config_layout)], [88, 16]);
        assert_eq!([size_of::<LiteNetworkIO>(), size_of::<LiteExtraConfig>()], [32, 4]);
    }

    /// `LITE_make_network` of a version whose config has `WORDS` ints after the options. Returns what it was given.
    extern "C" fn make<const WORDS: usize>(
        _: *mut LiteNetwork,
        config: OlderConfig<WORDS>,
        io: LiteNetworkIO,
    ) -> c_int {
        config.options.enable_nchw64 + io.input_size as c_int + io.output_size as c_int
    }

    #[test]
    fn each_version_gets_a_config_of_its_own_size() {
        let config =
            LiteConfig { options: LiteOptions { enable_nchw64: 100, ..Default::default() }, ..Default::default() };
        let io = LiteNetworkIO { input_size: 20, output_size: 3, ..Default::default() };
        let (short, middle, long) = (make::<0> as *const (), make::<1> as *const (), make::<4> as *const ());
        for (version, function) in [((1, 8, 2), short), ((1, 10, 0), short), ((1, 11, 0), middle), ((1, 13, 0), long)] {
            // SAFETY: the table is only function pointers, and the one that is called has this version's signature.
            let seen = unsafe {
                let table = std::mem::transmute::<[*const (); size_of::<Lite>() / 8], Lite>([function; _]);
                table.make_network(version, std::ptr::null_mut(), config, io)
            };
            assert_eq!(seen, 123, "{version:?}");
        }
    }
}
