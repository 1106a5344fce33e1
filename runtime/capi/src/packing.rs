//! Ciphers, and the settings that are packed with a model.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::ptr::null;
use std::sync::{Arc, LazyLock, Mutex};

use megenginelite_formats::{Ciphers, Decrypt, Package, PackedInfo, PackedIo, UnpackOptions, Unpacked};
use megenginelite_graph::{DType, Result, TensorType, bail, ensure, error};
use megenginelite_sys::lite::*;

use crate::convert::c_string;
use crate::network::{IoSetup, Setup};
use crate::{args, lock};

static CIPHERS: LazyLock<Mutex<Ciphers>> = LazyLock::new(Mutex::default);
static INFO_PARSERS: Mutex<BTreeMap<String, LiteParseInfoFunc>> = Mutex::new(BTreeMap::new());

/// Packages that hold only MegEngine's record of its fastest kernels name this parser.
const CACHE_PARSER: &str = "LITE_parse_cache";

/// Decrypts and unpacks a file, and applies the settings packed in it to `setup`.
pub(crate) fn unpack<'a>(bytes: &'a [u8], setup: &mut Setup) -> Result<Unpacked<'a>> {
    let options = UnpackOptions { cryption: setup.cryption.clone(), ciphers: lock(&CIPHERS).clone() };
    let unpacked = megenginelite_formats::unpack(bytes, &options)?;
    let Some(package) = unpacked.package.as_ref().filter(|package| !package.info.is_empty()) else {
        return Ok(unpacked);
    };
    let mut packed = setup.clone();
    let custom = lock(&INFO_PARSERS).get(&package.info_parser).copied().flatten();
    match (package.info_parser.as_str(), custom) {
        (_, Some(parser)) => call_parser(Some(parser), package, &mut packed)?,
        (Package::DEFAULT_PARSER, _) => package.default_info()?.map_or(Ok(()), |info| apply(info, &mut packed))?,
        (CACHE_PARSER, _) => {}
        _ if setup.ignore_packed_settings => {}
        (name, _) => bail!(Unsupported, "the packed settings need the info parser {name:?}, which is not registered"),
    }
    // These two describe the file, whoever chooses how it runs.
    (setup.has_compression, setup.extra_info) = (packed.has_compression, packed.extra_info.clone());
    if !setup.ignore_packed_settings {
        if setup.device_type == LITE_EXT_AUTO {
            (packed.device_type, packed.device_id) = (setup.device_type, setup.device_id);
        }
        *setup = packed;
    }
    Ok(unpacked)
}

fn apply(info: PackedInfo, setup: &mut Setup) -> Result<()> {
    setup.device_type = match info.device_type.as_deref() {
        None => setup.device_type,
        Some("CPU") => LITE_CPU,
        Some("CUDA") => LITE_CUDA,
        Some(_) => LITE_NPU,
    };
    setup.device_id = info.device_id.unwrap_or(setup.device_id);
    setup.threads = info.threads.filter(|&threads| threads > 1).map_or(setup.threads, |threads| threads as usize);
    setup.has_compression = info.has_compression.unwrap_or(setup.has_compression);
    setup.inplace |= info.inplace == Some(true);
    setup.extra_info = info.extra_info.unwrap_or_default();
    if info.use_tensorrt == Some(true) {
        tracing::warn!("the packed model asks for TensorRT, and runs without it");
    }
    merge_io(info.inputs, &mut setup.inputs)?;
    merge_io(info.outputs, &mut setup.outputs)
}

fn merge_io(packed: Vec<PackedIo>, list: &mut Vec<IoSetup>) -> Result<()> {
    for PackedIo { name, is_host, dtype, shape, .. } in packed {
        let mut io = list.extract_if(.., |io| io.name == name).last().unwrap_or_else(|| IoSetup::named(name));
        io.is_host = is_host.unwrap_or(io.is_host);
        if let Some(shape) = shape.filter(|shape| !shape.is_empty()) {
            io.layout = Some(TensorType::new(dtype.unwrap_or(DType::F32), shape)?);
        }
        list.push(io);
    }
    Ok(())
}

fn call_parser(parser: LiteParseInfoFunc, package: &Package<'_>, setup: &mut Setup) -> Result<()> {
    let parser = parser.ok_or_else(|| args::null("the info parser"))?;
    let mut config = DEFAULT_CONFIG;
    (config.device_type, config.has_compression) = (setup.device_type, setup.has_compression.into());
    let (mut io, mut device_id, mut threads, mut inplace, mut tensorrt) = (LiteNetworkIO::default(), 0, 1, 0, 0);
    let (info, name) = (&package.info, c_string(&package.name));
    // SAFETY: the parser keeps to the header, so what it writes into the structs is valid too.
    let parsed = unsafe {
        let (data, len, name) = (info.as_ptr().cast(), info.len(), name.as_ptr());
        if parser(data, len, name, &mut config, &mut io, &mut device_id, &mut threads, &mut inplace, &mut tensorrt) == 0
        {
            tracing::warn!("the packed settings are not valid, and are ignored");
            return Ok(());
        }
        Setup::new(&config, &io)?
    };
    let flag = |value: c_int| Some(value != 0);
    setup.device_type = parsed.device_type;
    setup.outputs_stay_put |= parsed.outputs_stay_put;
    setup.discrete_input = parsed.discrete_input.or(setup.discrete_input.take());
    setup.inputs.splice(..0, parsed.inputs);
    setup.outputs.splice(..0, parsed.outputs);
    let info = PackedInfo {
        has_compression: Some(parsed.has_compression),
        device_id: [device_id, parsed.device_id].into_iter().find(|&id| id > 0),
        threads: threads.try_into().ok(),
        inplace: flag(inplace),
        use_tensorrt: flag(tensorrt),
        ..PackedInfo::default()
    };
    apply(info, setup)
}

fn wrap_cipher(function: LiteDecryptionFunc) -> Option<Decrypt> {
    let function = function?;
    Some(Arc::new(move |data: &[u8], key: &[u8]| {
        // SAFETY: the function keeps to the header, and the second call has the room that the first asked for.
        let call = |output| unsafe { function(data.as_ptr().cast(), data.len(), key.as_ptr(), key.len(), output) };
        let (len, mut plain) = (call(null()), Vec::<u8>::new());
        ensure!(len > 0, InvalidModel, "the decryption function gave nothing");
        plain.try_reserve_exact(len).map_err(|_| error!(OutOfMemory, "cannot allocate {len} bytes to decrypt into"))?;
        plain.resize(len, 0);
        call(plain.as_mut_ptr().cast());
        Ok(plain)
    }))
}

pub(crate) mod functions {
    use super::*;

    pub(crate) unsafe fn LITE_register_decryption_and_key(
        name: *const c_char,
        function: LiteDecryptionFunc,
        key: *const u8,
        key_len: usize,
    ) -> Result<()> {
        // SAFETY: the caller keeps to the header.
        let (name, key) = unsafe { (args::text("the name", name)?, args::array("the key", key, key_len)?) };
        let decrypt = wrap_cipher(function).ok_or_else(|| args::null("the decryption function"))?;
        lock(&CIPHERS).register(&name, decrypt, key.to_vec())
    }

    pub(crate) unsafe fn LITE_update_decryption_or_key(
        name: *const c_char,
        function: LiteDecryptionFunc,
        key: *const u8,
        key_len: usize,
    ) -> Result<()> {
        // SAFETY: the caller keeps to the header.
        let (name, key) = unsafe { (args::text("the name", name)?, args::array("the key", key, key_len)?) };
        lock(&CIPHERS).update(&name, wrap_cipher(function), (!key.is_empty()).then(|| key.to_vec()))
    }

    pub(crate) unsafe fn LITE_register_parse_info_func(name: *const c_char, parser: LiteParseInfoFunc) -> Result<()> {
        // SAFETY: the caller keeps to the header.
        let name = unsafe { args::text("the name", name) }?;
        parser.ok_or_else(|| args::null("the info parser"))?;
        let mut parsers = lock(&INFO_PARSERS);
        let taken = parsers.contains_key(&name) || [Package::DEFAULT_PARSER, CACHE_PARSER].contains(&name.as_str());
        ensure!(!taken, InvalidArgument, "the info parser {name:?} is already registered");
        parsers.insert(name, parser);
        Ok(())
    }
}
