//! Code objects, which are host shared objects or AMD's own, and launches of their kernels.

use std::ffi::{CStr, c_char, c_void};
use std::io::Write;
use std::sync::{Arc, Weak};

use libloading::Library;

use crate::emulator::{self, CodeObject, Dispatch, Kernel};
use crate::lanes::{self, Context};
use crate::memory::Memory;
use crate::runtime::{Handle, Runtime};
use crate::status::{Error, Result, misuse};
use crate::stream::Work;

pub const MAX_THREADS: usize = 1024;
pub const MAX_SHARED_BYTES: usize = 64 << 10;
const MAX_ARGUMENT_BYTES: usize = 4096;

/// `standin::Entry` of the prelude.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry {
    pub context: *mut Context,
    pub call: unsafe extern "C" fn(*const *const c_void),
    max_threads: usize,
    argument_count: usize,
    argument_sizes: [usize; 64],
}

// SAFETY: the context is used only while a kernel runs, and `lanes::run` runs one at a time.
unsafe impl Send for Entry {}
// SAFETY: as for `Send`.
unsafe impl Sync for Entry {}

pub struct Module {
    code: Code,
    device: usize,
}

enum Code {
    Host(Library),
    Amd(Arc<CodeObject>),
}

pub struct Function {
    pub name: String,
    body: Body,
    module: Weak<Module>,
}

enum Body {
    Host(Box<Entry>),
    Amd(Kernel),
}

impl Function {
    /// The most threads in a block, and the size of each argument.
    fn signature(&self) -> (usize, Vec<usize>) {
        match &self.body {
            Body::Host(entry) => (entry.max_threads, entry.argument_sizes[..entry.argument_count].to_vec()),
            Body::Amd(kernel) => {
                let declared = kernel.arguments.iter().filter(|argument| argument.hidden.is_none());
                (kernel.max_threads, declared.map(|argument| argument.bytes).collect())
            }
        }
    }

    /// Only for a function that was compiled for the host.
    pub fn entry(&self) -> &Entry {
        match &self.body {
            Body::Host(entry) => entry,
            Body::Amd(_) => unreachable!("{} is machine code", self.name),
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct ArgumentChunk([u8; 64]);

pub struct Launch {
    pub function: Arc<Function>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub wave: usize,
    arguments: Vec<Vec<ArgumentChunk>>,
}

impl Launch {
    pub fn run(&self, memory: &Memory) -> Result {
        let fail = |what: &str| misuse(Error::LaunchFailure, format!("kernel {}: {what}", self.function.name));
        let _loaded = self.function.module.upgrade().ok_or_else(|| fail("its module was unloaded"))?;
        if let Body::Amd(kernel) = &self.function.body {
            let arguments = self.arguments.iter().map(|chunks| chunks.iter().flat_map(|chunk| chunk.0).collect());
            let (name, grid, block) = (&self.function.name, self.grid, self.block);
            let dispatch = Dispatch { name, grid, block, arguments: arguments.collect() };
            return emulator::run(kernel, &dispatch, memory).map_err(|what| fail(&what));
        }
        let arguments: Vec<_> = self.arguments.iter().map(|argument| argument.as_ptr().cast()).collect();
        // SAFETY: the module is loaded, and the arguments have the sizes that its entry states.
        unsafe { lanes::run(self, &arguments, memory) }.map_err(|what| fail(&what))?;
        memory.overrun().map_or(Ok(()), |size| Err(fail(&format!("wrote just outside a {size}-byte allocation"))))
    }
}

fn open(image: &[u8]) -> Option<Library> {
    let mut file = tempfile::Builder::new().prefix("hip-standin-").rand_bytes(12).tempfile().ok()?;
    file.write_all(image).ok()?;
    // SAFETY: running the caller's code object is this library's purpose.
    unsafe { Library::new(file.path()) }.ok()
}

impl Runtime {
    pub fn load_module(&mut self, device: usize, image: &[u8]) -> Result<Handle> {
        let (code, processor) = if CodeObject::is_one(image) {
            let object = CodeObject::load(image).map_err(|why| misuse(Error::InvalidImage, why))?;
            let processor = object.target.processor().to_owned();
            (Code::Amd(Arc::new(object)), processor)
        } else {
            let library = open(image).ok_or(Error::InvalidImage)?;
            // SAFETY: the prelude defines this symbol as a C string.
            let target = unsafe { library.get::<*const c_char>("standin_target").map(|text| CStr::from_ptr(*text)) };
            let processor = target.map_err(|_| Error::InvalidImage)?.to_string_lossy().into_owned();
            (Code::Host(library), processor)
        };
        if processor != self.targets[device].processor() {
            return Err(Error::NoBinaryForGpu);
        }
        Ok(self.modules.insert(Arc::new(Module { code, device })))
    }

    /// Does not wait: a kernel of this module that is still pending fails.
    pub fn unload_module(&mut self, handle: Handle) -> Result {
        self.modules.remove(handle)?;
        self.functions.items.retain(|_, function| function.module.strong_count() > 0);
        Ok(())
    }

    pub fn find_function(&mut self, module: Handle, name: &str) -> Result<Handle> {
        let module = self.modules.get(module)?;
        let body = match &module.code {
            Code::Amd(object) => object.kernel(name).map(Body::Amd),
            Code::Host(library) => {
                // SAFETY: `source::rewrite` defines each symbol of this form as an `Entry`.
                let entry = unsafe { library.get::<*const Entry>(format!("standin_entry_{name}")).map(|it| **it) };
                entry.ok().map(|entry| Body::Host(Box::new(entry)))
            }
        };
        let function =
            Function { name: name.to_owned(), body: body.ok_or(Error::NotFound)?, module: Arc::downgrade(module) };
        Ok(self.functions.insert(Arc::new(function)))
    }

    /// # Safety
    /// `parameters` must hold a pointer to each of the kernel's arguments.
    pub unsafe fn launch(
        &mut self,
        function: Handle,
        grid: [u32; 3],
        block: [u32; 3],
        stream: Handle,
        parameters: *const *const u8,
    ) -> Result {
        let function = self.functions.get(function)?.clone();
        let refuse = |error, what: String| Err(misuse(error, format!("kernel {}: {what}", function.name)));
        let device = self.streams.get(stream)?.device;
        if function.module.upgrade().is_none_or(|module| module.device != device) {
            return refuse(Error::InvalidHandle, "loaded on another device than the stream's".into());
        }
        let (bound, sizes) = function.signature();
        let limit = bound.min(MAX_THREADS);
        let threads = block.iter().fold(1_usize, |count, &side| count.saturating_mul(side as usize));
        // AMD's dispatch packet counts threads, not blocks, in 32 bits.
        let dispatchable = (0..3).all(|axis| grid[axis].checked_mul(block[axis]).is_some_and(|count| count > 0));
        if threads > limit || !dispatchable {
            let what = format!("cannot launch {grid:?} blocks of {block:?} threads (its bound is {limit})");
            return refuse(Error::InvalidConfiguration, what);
        }
        if sizes.iter().sum::<usize>() > MAX_ARGUMENT_BYTES || parameters.is_null() && !sizes.is_empty() {
            return refuse(Error::InvalidValue, format!("needs kernelParams, of at most {MAX_ARGUMENT_BYTES} bytes"));
        }
        let copy = |(index, &size): (usize, &usize)| {
            let mut chunks = vec![ArgumentChunk([0; 64]); size.div_ceil(size_of::<ArgumentChunk>())];
            // SAFETY: the caller gives one pointer for each argument, and the chunks hold `size` bytes.
            unsafe { std::ptr::copy_nonoverlapping(*parameters.add(index), chunks.as_mut_ptr().cast(), size) };
            chunks
        };
        let arguments = sizes.iter().enumerate().map(copy).collect();
        let launch = Launch { function, grid, block, wave: self.targets[device].wave(), arguments };
        self.enqueue(stream, Work::Launch(Arc::new(launch)))
    }
}
