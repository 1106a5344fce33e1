//! MIOpen's handle and descriptors, as types that own them.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use megenginelite_graph::op::Conv;
use megenginelite_graph::schedule::Step;
use megenginelite_graph::{DType, bail, ensure};
use megenginelite_sys::miopen::{self as sys, Miopen};

use crate::device::lock;
use crate::driver::Handle;
use crate::plan::LibraryConvolution;
use crate::{DeviceBuffer, Gpu, Result, Stream};

macro_rules! call {
    ($table:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: the handle and descriptors are alive and ours, and each caller sees to the memory that it names.
        let status = unsafe { ($table.$name)($($argument),*) };
        check(stringify!($name), status)
    }};
}

fn check(call: &str, status: sys::miopenStatus_t) -> Result<()> {
    ensure!(status as u32 == sys::miopenStatusSuccess, Device, "{call} failed with status {status}");
    Ok(())
}

/// A handle, which serves one thread at a time.
pub(super) struct Session {
    table: &'static Miopen,
    handle: Mutex<Handle>,
    stream: Stream,
}

impl Session {
    pub fn new(table: &'static Miopen, gpu: &Arc<Gpu>) -> Result<Self> {
        let (stream, mut handle) = (Stream::new(gpu)?, null_mut());
        gpu.exclusively(|_| call!(table, miopenCreateWithStream(&mut handle, stream.handle.cast())))?;
        Ok(Self { table, handle: Mutex::new(Handle(handle.cast())), stream })
    }

    fn on_stream(&self, stream: Handle, calls: impl FnOnce(sys::miopenHandle_t) -> Result<()>) -> Result<()> {
        let handle = lock(&self.handle);
        call!(self.table, miopenSetStream(handle.cast(), stream.cast()))?;
        // The other stream may be gone by the time the handle is next used.
        calls(handle.cast()).and(call!(self.table, miopenSetStream(handle.cast(), self.stream.handle.cast())))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let handle = *lock(&self.handle);
        self.stream.gpu().release(|_| call!(self.table, miopenDestroy(handle.cast())));
    }
}

/// One convolution of contiguous tensors, with the algorithm that MIOpen found fastest.
pub(super) struct Convolution {
    session: Arc<Session>,
    /// Of the data, the weights and the sums.
    tensors: Vec<Handle>,
    descriptor: Handle,
    best: sys::miopenConvAlgoPerf_t,
}

impl Convolution {
    /// `step` has float operands, each under 2^31 elements, and the same padding on both sides.
    pub fn find(session: &Arc<Session>, conv: &Conv, step: &Step) -> Result<Self> {
        let (table, gpu, dtype) = (session.table, session.stream.gpu(), step.inputs[0].dtype);
        let mut descriptor = null_mut();
        call!(table, miopenCreateConvolutionDescriptor(&mut descriptor))?;
        let (tensors, best) = Default::default();
        let mut this = Self { session: session.clone(), tensors, descriptor: Handle(descriptor.cast()), best };
        let [y, x] = conv.window.map(|window| [window.pad_before, window.stride, window.dilation].map(|n| n as i32));
        let mode = sys::miopenConvolution as i32;
        call!(table, miopenInitConvolutionDescriptor(descriptor, mode, y[0], x[0], y[1], x[1], y[2], x[2]))?;
        call!(table, miopenSetConvolutionGroupCount(descriptor, conv.groups as i32))?;
        // Some of its kernels add with atomics, in an order that changes from run to run.
        let Some(set) = table.miopenSetConvolutionAttribute else {
            bail!(Unsupported, "this MIOpen cannot be asked for the same bits in every run");
        };
        // SAFETY: the descriptor is ours.
        let status = unsafe { set(descriptor, sys::MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC as i32, 1) };
        check("miopenSetConvolutionAttribute", status)?;

        let code = match dtype {
            DType::F16 => sys::miopenHalf,
            DType::BF16 => sys::miopenBFloat16,
            _ => sys::miopenFloat,
        };
        let mut buffers = Vec::new();
        for operand in [&step.inputs[0], &step.inputs[1], &step.output] {
            let mut tensor = null_mut();
            call!(table, miopenCreateTensorDescriptor(&mut tensor))?;
            this.tensors.push(Handle(tensor.cast()));
            let [n, h, w, c] = [0, 1, 2, 3].map(|axis| operand.layout.shape[axis] as i32);
            let (sizes, strides) = ([n, c, h, w], [h * w * c, 1, w * c, c]);
            call!(table, miopenSetTensorDescriptor(tensor, code as i32, 4, sizes.as_ptr(), strides.as_ptr()))?;
            let buffer = DeviceBuffer::new(gpu, operand.layout.count() * dtype.size())?;
            buffer.fill(0, buffer.len(), 0)?;
            buffers.push(buffer);
        }

        let [x, w, y] = [0, 1, 2].map(|which| (this.tensors[which].cast(), buffers[which].as_ptr().cast()));
        let (mut bytes, mut found, _current) = (0, 0, gpu.enter()?);
        session.on_stream(session.stream.handle, |handle| {
            call!(table, miopenConvolutionForwardGetWorkSpaceSize(handle, w.0, x.0, descriptor, y.0, &mut bytes))
        })?;
        let workspace = DeviceBuffer::new(gpu, bytes)?;
        let (room, best) = (workspace.as_ptr().cast(), &mut this.best);
        let searched = gpu.exclusively(|_| {
            session.on_stream(session.stream.handle, |handle| {
                call!(
                    table,
                    miopenFindConvolutionForwardAlgorithm(
                        handle, x.0, x.1, w.0, w.1, descriptor, y.0, y.1, 1, &mut found, best, room, bytes, false
                    )
                )
            })
        });
        searched.and(session.stream.synchronize())?;
        ensure!(found > 0, Unsupported, "MIOpen has no algorithm for it");
        Ok(this)
    }
}

impl LibraryConvolution for Convolution {
    fn name(&self) -> &'static str {
        "miopen"
    }

    fn workspace_bytes(&self) -> usize {
        self.best.memory
    }

    unsafe fn queue(&self, addresses: &[u64], stream: Handle) -> Result<()> {
        let [x, w, y] = [0, 1, 2].map(|which| (self.tensors[which].cast(), addresses[which] as *mut c_void));
        let [one, zero] = [&1.0_f32, &0.0].map(|factor| std::ptr::from_ref(factor).cast());
        let (descriptor, algorithm, room, bytes) =
            (self.descriptor.cast(), self.best.fwd_algo, addresses[3] as _, self.best.memory);
        self.session.on_stream(stream, |handle| {
            call!(
                self.session.table,
                miopenConvolutionForward(
                    handle, one, x.0, x.1, w.0, w.1, descriptor, algorithm, zero, y.0, y.1, room, bytes
                )
            )
        })
    }
}

impl Drop for Convolution {
    fn drop(&mut self) {
        for tensor in &self.tensors {
            let _ = call!(self.session.table, miopenDestroyTensorDescriptor(tensor.cast()));
        }
        let _ = call!(self.session.table, miopenDestroyConvolutionDescriptor(self.descriptor.cast()));
    }
}
