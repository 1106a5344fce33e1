//! Compiles kernel source to a host shared object with the system's C++ compiler.

use std::process::Command;
use std::{env, fs};

use crate::settings::{SETTINGS, Target};
use crate::source;

const PRELUDE: &str = concat!(
    "#line 1 \"core.h\"\n",
    include_str!("../prelude/core.h"),
    "#line 1 \"math.h\"\n",
    include_str!("../prelude/math.h"),
    "#line 1 \"wave.h\"\n",
    include_str!("../prelude/wave.h"),
    "#line 1 \"dot.h\"\n",
    include_str!("../prelude/dot.h"),
    "#line 1 \"kernel.hip\"\n",
);

const FLAGS: &str = "-std=c++17 -O1 -w -pipe -fPIC -fvisibility=hidden -fno-exceptions -fno-rtti -fno-math-errno \
    -fno-strict-aliasing -fwrapv -fno-asynchronous-unwind-tables -flax-vector-conversions -nostdinc";

/// The macros that hiprtc defines, and the prelude's own.
fn macros(target: &Target) -> Vec<String> {
    let (processor, wave, [major, minor, patch]) = (target.processor(), target.wave(), SETTINGS.pose.version());
    let mut macros = format!(
        "__HIP__ __HIPCC__ __HIPCC_RTC__ __HIP_DEVICE_COMPILE__ __HIP_PLATFORM_AMD__ __AMDGCN__ __AMDGPU__ __AMD__ \
         __{processor}__ __GFX{}__ HIP_VERSION_MAJOR={major} HIP_VERSION_MINOR={minor} HIP_VERSION_PATCH={patch} \
         STANDIN_TARGET=\"{processor}\" STANDIN_WAVE={wave}",
        target.generation,
    );
    // HIP 7 deprecates these two, so code that depends on them should fail there.
    if major < 7 {
        macros += &format!(" __AMDGCN_WAVEFRONT_SIZE={wave} __AMDGCN_WAVEFRONT_SIZE__={wave}");
    }
    macros.split_whitespace().map(|definition| format!("-D{definition}")).collect()
}

fn compiler() -> Command {
    let mut command = Command::new(env::var_os("HIP_STANDIN_CXX").unwrap_or("c++".into()));
    command.args(FLAGS.split_whitespace());
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c") {
        command.args(["-mavx2", "-mfma", "-mf16c"]);
    }
    command.args(env::var("HIP_STANDIN_CXXFLAGS").unwrap_or_default().split_whitespace());
    command
}

fn output_of(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Returns the code object, or the compiler's log. `definitions` are `-D` options.
pub fn compile(text: &str, target: &Target, definitions: &[&str]) -> Result<Vec<u8>, String> {
    let describe = |error: std::io::Error| error.to_string();
    let folder = tempfile::Builder::new().prefix("hip-standin-").tempdir().map_err(describe)?;
    let path = |name| folder.path().join(name);
    let compiler_in_folder = || {
        let mut command = compiler();
        command.current_dir(folder.path());
        command
    };
    // Under the name in its line marker, so that the compiler can quote it in errors.
    fs::write(path("kernel.hip"), text).map_err(describe)?;
    fs::write(path("whole.cpp"), [PRELUDE, text].concat()).map_err(describe)?;
    let expanded = output_of(compiler_in_folder().args(macros(target)).args(definitions).args(["-E", "whole.cpp"]))?;
    fs::write(path("host.ii"), source::rewrite(&expanded)).map_err(describe)?;
    let link = "-shared -s -nodefaultlibs -Wl,-z,defs host.ii -o host.so -lm -lc -lgcc";
    output_of(compiler_in_folder().args(link.split(' ')))?;
    fs::read(path("host.so")).map_err(describe)
}
