//! hiprtc. It holds no lock while compiling, so threads compile side by side.

use std::ffi::{CStr, c_char, c_int};
use std::sync::Mutex;

use super::{Out, releases};
use crate::runtime::{Handle, Table};
use crate::settings::{SETTINGS, Target};
use crate::{compiler, report, status};

enum Error {
    InvalidInput = 3,
    InvalidProgram = 4,
    Compilation = 6,
    Internal = 11,
}

impl From<status::Error> for Error {
    fn from(error: status::Error) -> Self {
        if error == status::Error::InvalidHandle { Self::InvalidProgram } else { Self::InvalidInput }
    }
}

#[derive(Default)]
struct Program {
    source: String,
    code: Vec<u8>,
    log: Vec<u8>,
}

static PROGRAMS: Mutex<Table<Program>> = Mutex::new(Table::new("program"));

pub fn live_programs() -> usize {
    PROGRAMS.lock().unwrap().items.len()
}

fn call(function: &'static str, body: impl FnOnce() -> Result<(), Error>) -> c_int {
    if !report::count_call(function) {
        return body().err().map_or(0, |error| error as c_int);
    }
    if releases(function) {
        _ = body();
    }
    Error::Internal as c_int
}

fn with_program<T>(handle: Handle, action: impl FnOnce(&mut Program) -> T) -> Result<T, Error> {
    Ok(action(PROGRAMS.lock().unwrap().get(handle)?))
}

fn compile(program: Handle, options: &[&str]) -> Result<(), Error> {
    let source = with_program(program, |program| program.source.clone())?;
    let named = |option: &&str| {
        option.strip_prefix("--offload-arch=").or(option.strip_prefix("--gpu-architecture=")).map(Target::parse)
    };
    let target = options.iter().find_map(named).unwrap_or(SETTINGS.targets.first().cloned());
    let definitions: Vec<_> = options.iter().copied().filter(|option| option.starts_with("-D")).collect();
    let result =
        target.ok_or("no valid target".to_owned()).and_then(|it| compiler::compile(&source, &it, &definitions));
    with_program(program, |program| {
        program.code = result.map_err(|log| {
            program.log = (log + "\0").into_bytes();
            Error::Compilation
        })?;
        Ok(())
    })?
}

/// Defines the pair of exports that give one of a program's buffers.
macro_rules! buffer_exports {
    ($field:ident, $get_size:ident, $get:ident) => {
        #[unsafe(no_mangle)]
        pub extern "C" fn $get_size(program: Handle, out: Out<usize>) -> c_int {
            call(stringify!($get_size), || Ok(out.set(with_program(program, |program| program.$field.len())?)?))
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $get(program: Handle, out: *mut u8) -> c_int {
            // SAFETY: hiprtc requires room for the size that it gave.
            let copy = |program: &mut Program| unsafe { out.copy_from(program.$field.as_ptr(), program.$field.len()) };
            call(stringify!($get), || with_program(program, copy))
        }
    };
}

buffer_exports!(code, hiprtcGetCodeSize, hiprtcGetCode);
buffer_exports!(log, hiprtcGetProgramLogSize, hiprtcGetProgramLog);

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcVersion(major: Out<c_int>, minor: Out<c_int>) -> c_int {
    // Real libraries give 9.0 whatever their release, so it cannot tell them apart.
    call("hiprtcVersion", || Ok(major.set(9).and(minor.set(0))?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcCreateProgram(
    out: Out<Handle>,
    source: *const c_char,
    _name: *const c_char,
    header_count: c_int,
    _headers: *const *const c_char,
    _header_names: *const *const c_char,
) -> c_int {
    call("hiprtcCreateProgram", || {
        if source.is_null() || header_count != 0 {
            return Err(Error::InvalidInput);
        }
        // SAFETY: hiprtc requires a C string.
        let source = unsafe { CStr::from_ptr(source) }.to_string_lossy().into_owned();
        Ok(out.set(PROGRAMS.lock().unwrap().insert(Program { source, ..Program::default() }))?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcCompileProgram(program: Handle, count: c_int, options: *const *const c_char) -> c_int {
    // SAFETY: hiprtc requires `count` C strings.
    let option = |index| unsafe { CStr::from_ptr(*options.add(index as usize)) }.to_str().unwrap_or_default();
    call("hiprtcCompileProgram", || compile(program, &(0..count).map(option).collect::<Vec<_>>()))
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcDestroyProgram(program: Option<&mut Handle>) -> c_int {
    call("hiprtcDestroyProgram", || {
        PROGRAMS.lock().unwrap().remove(*program.ok_or(Error::InvalidInput)?)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcGetErrorString(status: c_int) -> *const c_char {
    let name = match status {
        0 => c"HIPRTC_SUCCESS",
        3 => c"HIPRTC_ERROR_INVALID_INPUT",
        4 => c"HIPRTC_ERROR_INVALID_PROGRAM",
        6 => c"HIPRTC_ERROR_COMPILATION",
        _ => c"HIPRTC_ERROR_INTERNAL_ERROR",
    };
    name.as_ptr()
}
