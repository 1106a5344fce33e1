//! hiprtc and NVRTC, which differ only in their names.

use std::ffi::{CString, c_char};
use std::path::Path;
use std::ptr::null_mut;

use super::{left_out, message, text_of, unavailable};
use crate::{Api, Result, Target};

type Compile = dyn Fn(&str, &[String]) -> Result<Vec<u8>, String> + Send + Sync;

/// A run-time compiler.
pub(crate) struct Rtc {
    /// Tells this compiler from every other: its version, and its file's path, size and time.
    pub identity: String,
    pub description: String,
    /// Whether to compile on several threads. With HIP before 6 we do not count on that being safe.
    pub parallel: bool,
    compile: Box<Compile>,
}

macro_rules! rtc {
    ($table:expr, $parallel:expr, $version:ident, $describe:ident, $create:ident, $compile:ident, $destroy:ident,
     log: $log_size:ident, $log:ident, code: $code_size:ident, $code:ident) => {{
        let table = $table;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the pointers are to locals.
        let status = unsafe { (table.$version)(&mut major, &mut minor) };
        if status != 0 {
            return Err(unavailable(format!("{} failed with status {status}", stringify!($version))));
        }
        let file = table.library().file_defining(stringify!($compile));
        let compile = move |source: &str, options: &[String]| {
            let text = |text: &str| CString::new(text).map_err(|error| error.to_string());
            let source = text(source)?;
            let options = options.iter().map(|option| text(option)).collect::<Result<Vec<_>, _>>()?;
            let mut options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
            // SAFETY: the strings outlive the calls, each buffer has the size that the compiler asked for, and the
            // program is not used after it is destroyed.
            unsafe {
                let check = |status| if status == 0 { Ok(()) } else { Err(message((table.$describe)(status))) };
                let mut program = null_mut();
                check((table.$create)(
                    &mut program,
                    source.as_ptr(),
                    c"kernels.cu".as_ptr(),
                    0,
                    null_mut(),
                    null_mut(),
                ))?;
                let fetch = |size: unsafe extern "C" fn(_, *mut usize) -> i32,
                             get: unsafe extern "C" fn(_, _) -> i32| {
                    let mut bytes = 0;
                    check(size(program, &mut bytes))?;
                    let mut data: Vec<c_char> = vec![0; bytes + 1];
                    check(get(program, data.as_mut_ptr()))?;
                    data.truncate(bytes);
                    Ok::<_, String>(data)
                };
                let result = match check((table.$compile)(program, options.len() as i32, options.as_mut_ptr())) {
                    Ok(()) => fetch(table.$code_size, table.$code).map(bytemuck::cast_vec),
                    Err(status) => {
                        Err(text_of(&fetch(table.$log_size, table.$log).unwrap_or_default()) + "\n" + &status)
                    }
                };
                (table.$destroy)(&mut program);
                result
            }
        };
        let parallel: fn() -> bool = $parallel;
        Ok(Rtc {
            identity: format!("{major}.{minor} {}", stamp(&file)),
            description: format!("{major}.{minor} {}", file.display()),
            parallel: parallel(),
            compile: Box::new(compile),
        })
    }};
}

impl Rtc {
    /// The compiler whose code this machine's driver loads.
    pub fn for_device(target: &Target) -> Result<Self> {
        match target.api {
            #[cfg(feature = "hip")]
            Api::Hip => Self::hiprtc(),
            #[cfg(feature = "cuda")]
            Api::Cuda => Self::nvrtc(target.cuda_arch, super::cuda::driver_version()),
            #[allow(unreachable_patterns)]
            api => Err(left_out(api)),
        }
    }

    /// That one, or else any that knows the target: the code may be for another machine.
    pub fn for_target(target: &Target) -> Result<Self> {
        #[cfg(feature = "cuda")]
        if target.api == Api::Cuda {
            return Self::for_device(target).or_else(|_| Self::nvrtc(target.cuda_arch, None));
        }
        Self::for_device(target)
    }

    #[cfg(feature = "hip")]
    fn hiprtc() -> Result<Self> {
        const ADVICE: &str = if cfg!(windows) {
            "install AMD's HIP SDK, as the display driver has no compiler"
        } else {
            "install the HIP runtime with its hiprtc, such as ROCm's package rocm-hip-runtime"
        };
        let found = megenginelite_sys::hiprtc::compiler().map_err(|error| unavailable(format!("{error}; {ADVICE}")))?;
        rtc!(
            found, hip_compiles_in_parallel, hiprtcVersion, hiprtcGetErrorString, hiprtcCreateProgram,
            hiprtcCompileProgram, hiprtcDestroyProgram,
            log: hiprtcGetProgramLogSize, hiprtcGetProgramLog, code: hiprtcGetCodeSize, hiprtcGetCode
        )
    }

    #[cfg(feature = "cuda")]
    fn nvrtc(arch: u32, driver: Option<u32>) -> Result<Self> {
        use std::collections::BTreeMap;
        use std::sync::Mutex;

        use megenginelite_sys::nvrtc::{Nvrtc, compiler_for};
        use megenginelite_sys::{LoadError, Loaded};

        type Search = Result<Loaded<Nvrtc>, LoadError>;
        static SEARCHES: Mutex<BTreeMap<(u32, Option<u32>), Search>> = Mutex::new(BTreeMap::new());
        let search =
            crate::device::lock(&SEARCHES).entry((arch, driver)).or_insert_with(|| compiler_for(arch, driver)).clone();
        // CUDA 13 dropped the cards before Turing.
        let package = match driver {
            _ if arch < 50 => "nvidia-cuda-nvrtc-cu11",
            Some(..12_000) => "nvidia-cuda-nvrtc-cu11",
            Some(13_000..) | None if arch >= 75 => "nvidia-cuda-nvrtc",
            _ => "nvidia-cuda-nvrtc-cu12",
        };
        let advice = format!("install the CUDA toolkit, or `pip install {package}` in the active Python environment");
        let found = search.map_err(|error| unavailable(format!("{error}; {advice}")))?;
        rtc!(
            found, || true, nvrtcVersion, nvrtcGetErrorString, nvrtcCreateProgram,
            nvrtcCompileProgram, nvrtcDestroyProgram,
            log: nvrtcGetProgramLogSize, nvrtcGetProgramLog, code: nvrtcGetCUBINSize, nvrtcGetCUBIN
        )
    }

    /// The code object, or the compiler's log.
    pub fn compile(&self, source: &str, options: &[String]) -> Result<Vec<u8>, String> {
        (self.compile)(source, options)
    }
}

fn stamp(file: &Path) -> String {
    let metadata = file.metadata().ok();
    format!("{} {:?}", file.display(), metadata.map(|metadata| (metadata.len(), metadata.modified().ok())))
}

#[cfg(feature = "hip")]
fn hip_compiles_in_parallel() -> bool {
    megenginelite_sys::hip::runtime().is_ok_and(|hip| super::hip::is_modern(hip))
}
