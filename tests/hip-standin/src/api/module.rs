//! Modules and launches.

use std::ffi::{CStr, c_char, c_uint};

use super::{DEVICE, Out, exports, or_null};
use crate::runtime::Handle;
use crate::status::{Error, Result, misuse};

/// HIP takes a code object with no length: an ELF file ends with its section headers.
///
/// # Safety
/// `image` must be null, or readable as far as it looks like an ELF file.
unsafe fn elf_file<'a>(image: *const u8) -> Result<&'a [u8]> {
    // SAFETY: each read goes only as far as the bytes before it promise.
    unsafe {
        if image.is_null() || !b"\x7fELF\x02".iter().enumerate().all(|(index, byte)| *image.add(index) == *byte) {
            return Err(Error::InvalidImage);
        }
        let header = image.cast::<libc::Elf64_Ehdr>().read_unaligned();
        let size = header.e_shoff as usize + usize::from(header.e_shnum) * usize::from(header.e_shentsize);
        Ok(std::slice::from_raw_parts(image, size))
    }
}

exports! {
    fn hipModuleLoadData(runtime, out: Out<Handle>, image: *const u8) {
        // SAFETY: HIP requires a whole code object.
        out.set(runtime.load_module(DEVICE.get(), unsafe { elf_file(image) }?)?)
    }

    fn hipModuleUnload(runtime, module: Handle) {
        runtime.unload_module(module)
    }

    fn hipModuleGetFunction(runtime, out: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: HIP requires a C string.
        out.set(runtime.find_function(module, &unsafe { CStr::from_ptr(name) }.to_string_lossy())?)
    }

    fn hipModuleLaunchKernel(
        runtime,
        function: Handle,
        grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared_bytes: c_uint,
        stream: Handle,
        parameters: *const *const u8,
        extra: usize,
    ) {
        if shared_bytes != 0 || extra != 0 {
            return Err(misuse(Error::InvalidValue, "dynamic shared memory and `extra` are not modelled"));
        }
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        // SAFETY: HIP requires a pointer to each argument.
        unsafe { runtime.launch(function, grid, block, or_null(runtime, stream), parameters) }
    }
}
