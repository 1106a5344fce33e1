//! The caller's readers of packed settings.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null;

use megenginelite_sys::lite::*;

use super::{Registration, Slots, instance};
use crate::ffi::{array, text};
use crate::{Device, Library, Result};

/// What a packed model asks for, as read by a parser given to
/// [`Library::register_info_parser`](crate::Library::register_info_parser).
///
/// ```
/// use megenginelite::{Library, PackedSettings};
///
/// Library::current()?.register_info_parser("thread_count", |info, _model_name| {
///     let mut settings = PackedSettings::default();
///     settings.threads = str::from_utf8(info).ok()?.parse().ok()?;
///     Some(settings)
/// })?;
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PackedSettings {
    /// The CPU by default. See [`NetworkBuilder::packed_settings`](crate::NetworkBuilder::packed_settings).
    pub device: Device,
    /// The default, 1, leaves the builder's number as it is.
    pub threads: usize,
    /// Whether the weights were dumped with Lite's compression.
    pub compressed: bool,
}

impl Default for PackedSettings {
    fn default() -> Self {
        Self { device: Device::Cpu, threads: 1, compressed: false }
    }
}

/// A parser, and the library that calls it.
pub(crate) type InfoParser = (Box<dyn Fn(&[u8], &str) -> Option<PackedSettings> + Send + Sync>, Library);
static INFO_PARSERS: Slots<InfoParser> = Slots::new();

pub(crate) fn info_parser_trampoline(parser: InfoParser) -> Result<(Registration<InfoParser>, LiteParseInfoFunc)> {
    unsafe extern "C" fn parse<const SLOT: usize>(
        info: *const c_void,
        info_len: usize,
        model_name: *const c_char,
        config: *mut LiteConfig,
        io: *mut LiteNetworkIO,
        device_id: *mut c_int,
        threads: *mut usize,
        _inplace: *mut c_int,
        _tensorrt: *mut c_int,
    ) -> c_int {
        // SAFETY: Lite passes valid pointers. Upstream reads both structs back even after a refusal, and does not
        // initialise them. Only the fields that its version has are written.
        unsafe {
            let (info, model_name) = (array(info.cast(), info_len), text(model_name));
            let parsed = INFO_PARSERS.call(SLOT, |(parser, _)| parser(info, &model_name)).flatten();
            let settings = parsed.clone().unwrap_or_default();
            ((*config).device_type, (*config).device_id) = settings.device.to_lite();
            (*config).has_compression = settings.compressed.into();
            (*config).backend = LITE_DEFAULT;
            (*config).bare_model_cryption_name = null();
            (*config).options = DEFAULT_CONFIG.options;
            let version = INFO_PARSERS.call(SLOT, |(_, library)| library.version()).unwrap_or_default();
            if version >= (1, 11, 0) {
                (*config).auto_optimize_inference = 0;
            }
            if version >= (1, 11, 1) {
                (*config).discrete_input_name = null();
            }
            io.write(LiteNetworkIO::default());
            device_id.write((*config).device_id);
            threads.write(settings.threads);
            parsed.is_some().into()
        }
    }
    let slot = INFO_PARSERS.claim("info parsers", parser)?;
    let function = instance!(parse, slot.index);
    Ok((slot, function))
}
