//! The library behind the API, and its process-wide settings.

use std::ffi::c_void;
use std::fmt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use megenginelite_sys::lite::*;
use tracing::Level;

use crate::callbacks::{cipher_trampoline, info_parser_trampoline};
use crate::ffi::{array, c_path, c_string, call, text};
use crate::tensor::Residence;
use crate::{Device, DeviceInfo, Error, ErrorKind, Memory, PackedSettings, Result};

/// An implementation of Lite's C interface: the embedded runtime, or a shared library.
///
/// Most programs never name it. It holds the settings that apply to the whole process.
///
/// ```
/// use megenginelite::{Device, Library};
///
/// let library = Library::current()?;
/// assert_eq!(library.version(), (1, 13, 0));
/// assert_eq!(library.devices()?.last().map(|info| info.device), Some(Device::Cpu));
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Library(pub(crate) &'static ExtendedLite);

static FIRST_OPENED: OnceLock<Library> = OnceLock::new();

impl Library {
    /// The library that is used where none is named: the embedded runtime, or without the `embedded` feature the
    /// first that was [opened](Self::open).
    pub fn current() -> Result<Self> {
        #[cfg(feature = "embedded")]
        return Ok(Self(&megenginelite_capi::TABLE));
        #[cfg(not(feature = "embedded"))]
        FIRST_OPENED.get().copied().ok_or_else(|| {
            Error::new(ErrorKind::Library, "megenginelite was built without `embedded`: call Library::open first")
        })
    }

    /// Opens MegEngine Lite's own shared library, 1.8 or newer, for [`NetworkBuilder::library`].
    ///
    /// What that library lacks, such as HIP, ONNX, limits and cancelling, gives an error.
    ///
    /// [`NetworkBuilder::library`]: crate::NetworkBuilder::library
    ///
    /// # Safety
    /// The file must implement Lite's C interface, and its code runs at once. Upstream's library does not check
    /// what it is given, so you also vouch for every model, shape and [`Hint`](crate::Hint) used with it.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: passed on to the caller.
        let loaded = unsafe { megenginelite_sys::load::<ExtendedLite>("MegEngine Lite", [path.as_ref()]) }
            .map_err(|error| Error::new(ErrorKind::Library, error.to_string()))?;
        let library = Self(Box::leak(Box::new(*loaded)));
        FIRST_OPENED.get_or_init(|| library);
        Ok(library)
    }

    /// The C functions themselves.
    pub fn raw(self) -> &'static Lite {
        self.0
    }

    /// The version of Lite whose interface the library has.
    pub fn version(self) -> (u32, u32, u32) {
        let (mut major, mut minor, mut patch) = (0, 0, 0);
        // SAFETY: the pointers are to locals. With those it cannot fail.
        unsafe { (self.0.LITE_get_version)(&mut major, &mut minor, &mut patch) };
        (major.unsigned_abs(), minor.unsigned_abs(), patch.unsigned_abs())
    }

    /// The devices of this machine, in the order that [`Device::Auto`] prefers. The CPU is last.
    pub fn devices(self) -> Result<Vec<DeviceInfo>> {
        if self.has_extensions() {
            return Ok(self.survey()?.0);
        }
        let mut devices = Vec::new();
        for code in [LITE_CUDA, LITE_ATLAS, LITE_CAMBRICON] {
            let mut count = 0;
            // SAFETY: the pointer is to a local.
            unsafe { call!(self, LITE_get_device_count(code, &mut count)) }?;
            devices.extend((0..).take(count).map(|id| Device::from_lite(code, id)));
        }
        let unnamed = |device| DeviceInfo { device, name: String::new(), arch: String::new() };
        devices.into_iter().chain([Ok(Device::Cpu)]).map(|device| device.map(unnamed)).collect()
    }

    /// A line for each GPU interface that has no device, saying why.
    pub fn missing_devices(self) -> Result<Vec<String>> {
        Ok(self.survey()?.1.lines().map(String::from).collect())
    }

    fn survey(self) -> Result<(Vec<DeviceInfo>, String)> {
        let (mut devices, mut count, mut notes) = (null(), 0, null());
        // SAFETY: the library fills the locals with pointers that live as long as the process.
        unsafe {
            call!(self, LITE_ext_get_devices?(&mut devices, &mut count, &mut notes))?;
            let describe = |found: &LiteExtDevice| {
                let device = Device::from_lite(found.device_type, found.device_id)?;
                Ok(DeviceInfo { device, name: text(found.name), arch: text(found.arch) })
            };
            Ok((array(devices, count).iter().map(describe).collect::<Result<_>>()?, text(notes)))
        }
    }

    /// Says which device `Auto` is, and refuses one that the library has no number for.
    pub(crate) fn resolve(self, device: Device) -> Result<Device> {
        match device {
            Device::Auto => Ok(self.devices()?.first().map_or(Device::Cpu, |info| info.device)),
            Device::Hip(_) if !self.has_extensions() => Err(self.lacks("HIP devices")),
            named => Ok(named),
        }
    }

    /// Says where `memory` is, for `library` or else the current one. Ordinary memory needs neither.
    pub(crate) fn place(library: Option<Self>, memory: Memory) -> Result<Residence> {
        let (Memory::Pinned(device) | Memory::Device(device)) = memory else { return Ok(Residence::HOST) };
        let library = library.map_or_else(Self::current, Ok)?;
        Ok(match library.resolve(device)? {
            Device::Cpu => Residence::HOST,
            device if memory.is_host() => Residence::new(Memory::Pinned(device), library),
            device => Residence::new(Memory::Device(device), library),
        })
    }

    /// Sets the least severe message that a shared library prints. The embedded runtime's messages go to
    /// [`tracing`], where the subscriber chooses.
    pub fn set_log_level(self, level: Level) -> Result<()> {
        let level = LOG_LEVELS.iter().find(|pair| pair.0 == level).map_or(DEBUG, |pair| pair.1);
        // SAFETY: it takes no pointer.
        unsafe { call!(self, LITE_set_log_level(level)) }
    }

    /// What [`set_log_level`](Self::set_log_level) last set.
    pub fn log_level(self) -> Result<Level> {
        let mut level = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(self, LITE_get_log_level(&mut level)) }?;
        Ok(LOG_LEVELS.iter().find(|pair| pair.1 == level).map_or(Level::ERROR, |pair| pair.0))
    }

    /// Gives cached free memory back to the system. A hint: the embedded runtime caches none outside its networks.
    pub fn try_coalesce_all_free_memory(self) -> Result<()> {
        // SAFETY: it takes no pointer.
        unsafe { call!(self, LITE_try_coalesce_all_free_memory()) }
    }

    /// Adds a cipher, for [`NetworkBuilder::cryption`](crate::NetworkBuilder::cryption) and packed models to name.
    ///
    /// `decrypt` gets the encrypted bytes and the key, and returns `None` if it cannot decrypt them.
    ///
    /// ```
    /// use megenginelite::{Library, Network};
    ///
    /// let xor = |bytes: &[u8], key: &[u8]| Some(bytes.iter().map(|byte| byte ^ key[0]).collect::<Vec<_>>());
    /// let encrypted = xor(&std::fs::read("tests/models/linear.mge")?, &[42]).unwrap();
    ///
    /// Library::current()?.register_decryption("xor", &[42], xor)?;
    /// let network = Network::builder().cryption("xor").load_from_memory(&encrypted)?;
    /// assert_eq!(network.inputs()[0].name, "x");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn register_decryption(
        self,
        name: &str,
        key: &[u8],
        decrypt: impl Fn(&[u8], &[u8]) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Result<()> {
        let name = c_string(name)?;
        let (slot, function) = cipher_trampoline(Box::new(decrypt))?;
        // SAFETY: the name and key are copied, and the slot is kept.
        unsafe { call!(self, LITE_register_decryption_and_key(name.as_ptr(), function, key.as_ptr(), key.len())) }
            .map(|()| slot.keep())
    }

    /// Changes the key of a cipher, built in (`AES_default`, `RC4_default`, `SIMPLE_FAST_RC4_default`) or registered.
    pub fn update_decryption(self, name: &str, key: &[u8]) -> Result<()> {
        if key.is_empty() {
            return Err(Error::invalid(format!("the new key for {name:?} is empty")));
        }
        let name = c_string(name)?;
        // SAFETY: the name and key are copied.
        unsafe { call!(self, LITE_update_decryption_or_key(name.as_ptr(), None, key.as_ptr(), key.len())) }
    }

    /// Adds a reader for the settings packed with a model. See [`PackedSettings`].
    ///
    /// `parse` gets the packed bytes and the model's name, and returns `None` if they are not valid. The model
    /// then loads without them.
    pub fn register_info_parser(
        self,
        name: &str,
        parse: impl Fn(&[u8], &str) -> Option<PackedSettings> + Send + Sync + 'static,
    ) -> Result<()> {
        let name = c_string(name)?;
        let (slot, function) = info_parser_trampoline((Box::new(parse), self))?;
        // SAFETY: the name is copied, and the slot is kept.
        unsafe { call!(self, LITE_register_parse_info_func(name.as_ptr(), function)) }.map(|()| slot.keep())
    }

    /// Reads tuning results from a file, if it exists. With `always_sync`, new ones are written back to it.
    ///
    /// The embedded runtime keeps them in its kernel cache anyway; the file carries them to another machine.
    pub fn set_persistent_cache(self, path: impl AsRef<Path>, always_sync: bool) -> Result<()> {
        let path = c_path(path.as_ref())?;
        // SAFETY: the path is copied.
        unsafe { call!(self, LITE_set_persistent_cache(path.as_ptr(), always_sync.into())) }
    }

    /// Writes the file that [`set_persistent_cache`](Self::set_persistent_cache) reads.
    pub fn dump_persistent_cache(self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_path(path.as_ref())?;
        // SAFETY: the path is copied.
        unsafe { call!(self, LITE_dump_persistent_cache(path.as_ptr())) }
    }
}

/// TensorRT and NPUs. The embedded runtime answers each of these with [`ErrorKind::Unsupported`].
impl Library {
    /// Names the file that caches TensorRT's engines.
    pub fn set_tensorrt_cache(self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_path(path.as_ref())?;
        // SAFETY: the path is copied.
        unsafe { call!(self, LITE_set_tensor_rt_cache(path.as_ptr())) }
    }

    /// Writes that file.
    pub fn dump_tensorrt_cache(self) -> Result<()> {
        // SAFETY: it takes no pointer.
        unsafe { call!(self, LITE_dump_tensor_rt_cache()) }
    }

    /// Loads the library that runs an NPU's operators.
    ///
    /// # Safety
    /// The file must be a MegEngine loader, and its code runs at once.
    pub unsafe fn set_loader_lib_path(self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_path(path.as_ref())?;
        // SAFETY: passed on to the caller.
        unsafe { call!(self, LITE_set_loader_lib_path(path.as_ptr())) }
    }

    /// Tells a device the physical address of `len` bytes.
    ///
    /// # Safety
    /// Both addresses must be of the same memory until the pair is cleared.
    pub unsafe fn register_memory_pair(
        self,
        address: *mut c_void,
        physical: *mut c_void,
        len: usize,
        device: Device,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { call!(self, LITE_register_memory_pair?(address, physical, len, device.to_lite().0, LITE_DEFAULT)) }
    }

    /// Forgets a registered pair.
    ///
    /// # Safety
    /// No run may be using the memory.
    pub unsafe fn clear_memory_pair(self, address: *mut c_void, physical: *mut c_void, device: Device) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { call!(self, LITE_clear_memory_pair?(address, physical, device.to_lite().0, LITE_DEFAULT)) }
    }

    /// The physical address that was registered for `address`.
    ///
    /// # Safety
    /// No other thread may be changing the pairs.
    pub unsafe fn lookup_physical_address(self, address: *mut c_void, device: Device) -> Result<*mut c_void> {
        let mut physical = null_mut();
        // SAFETY: passed on to the caller.
        unsafe { call!(self, LITE_lookup_physic_ptr?(address, &mut physical, device.to_lite().0, LITE_DEFAULT)) }?;
        Ok(physical)
    }
}

const LOG_LEVELS: [(Level, LiteLogLevel); 4] =
    [(Level::DEBUG, DEBUG), (Level::INFO, INFO), (Level::WARN, WARN), (Level::ERROR, ERROR)];

impl PartialEq for Library {
    /// One file that was opened twice is one library.
    fn eq(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.0.LITE_forward, other.0.LITE_forward)
    }
}

impl Eq for Library {}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Library").field("version", &self.version()).field("upstream", &!self.has_extensions()).finish()
    }
}
