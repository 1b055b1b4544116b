//! Buffers in and out as DLPack tensors, with no copy.

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use nestrel_dsl::ir::{MAX_RANK, Type};
use nestrel_dsl::{Element, Error, ErrorKind, Result};

use crate::backend::cuda;
use crate::context::Kind;
use crate::graph::recording;
use crate::memory::{self, Allocation, Span};
use crate::stream::Stream;
use crate::{Device, DeviceBuffer, DeviceView};

const READ_ONLY: u64 = 1;
const CPU: i32 = 1;
const CUDA: i32 = 2;

/// `DLManagedTensorVersioned`, with its `DLTensor` written out.
#[repr(C)]
struct Managed {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
    flags: u64,
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    element: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl DataType {
    fn of(ty: Type) -> Self {
        let code = match ty {
            Type::Bool => 6,
            Type::BF16 => 4,
            Type::E4M3 => 10,
            Type::E5M2 => 12,
            _ if ty.is_float() => 2,
            _ => u8::from(!ty.is_signed()),
        };
        Self { code, bits: 8 * ty.bytes() as u8, lanes: 1 }
    }

    fn name(self) -> String {
        let family = ["i", "u", "f", "handle", "bf", "complex"].get(usize::from(self.code));
        match (family, self.code, self.lanes) {
            (_, 6, 1) => "bool".into(),
            (_, 10, 1) => "e4m3".into(),
            (_, 12, 1) => "e5m2".into(),
            (Some(family), _, 1) => format!("{family}{}", self.bits),
            (_, code, lanes) => {
                format!("DLPack's type {code} with {lanes} lanes of {} bits", self.bits)
            }
        }
    }
}

/// The stream on which the other side works. Off a GPU it means nothing.
#[derive(Clone, Copy)]
struct Theirs(*mut c_void);

impl Theirs {
    fn order(self, ours: &Stream, is_later: bool) -> Result<()> {
        // SAFETY: whoever passed the handle has promised that it stays live.
        ours.backend.cuda().map_or(Ok(()), |ours| unsafe { cuda::order(ours, self.0, is_later) })
    }
}

/// A tensor that is ours until this is dropped.
pub struct Loan(NonNull<Managed>, Theirs);

// SAFETY: DLPack lets any thread call the deleter, and the driver's handles may be used from any.
unsafe impl Send for Loan {}
// SAFETY: nothing is changed through a reference.
unsafe impl Sync for Loan {}

impl Loan {
    /// Has the lender's later work follow that of `ours` so far.
    pub fn hand_back(&self, ours: &Stream) -> Result<()> {
        self.1.order(ours, true)
    }

    fn span(&self, device: &Device, ty: Type, rank: usize, is_written: bool) -> Result<Span> {
        let refuse = |kind, why: String| Err(Error::new(kind, format!("the tensor {why}")));
        // SAFETY: every version starts with its number, and the rest is read only in version 1.
        let [major, _] = unsafe { self.0.cast::<[u32; 2]>().read() };
        if major != 1 {
            return refuse(ErrorKind::Shape, format!("is of DLPack {major}; ask for version 1"));
        }
        // SAFETY: the tensor is ours, and valid.
        let tensor = unsafe { self.0.as_ref() };
        if place(&device.stream)? != tensor.device {
            let there = match tensor.device {
                [CPU, _] => "the CPU".into(),
                [CUDA, ordinal] => format!("cuda:{ordinal}"),
                [kind, _] => format!("DLPack's device type {kind}"),
            };
            return refuse(ErrorKind::WrongDevice, format!("is on {there}, not on {device}"));
        }
        if tensor.element != DataType::of(ty) {
            return refuse(
                ErrorKind::Shape,
                format!("must hold {ty}, but holds {}", tensor.element.name()),
            );
        }
        if usize::try_from(tensor.rank) != Ok(rank) {
            return refuse(
                ErrorKind::Shape,
                format!("must have rank {rank}, but has rank {}", tensor.rank),
            );
        }
        if is_written && tensor.flags & READ_ONLY != 0 {
            return refuse(ErrorKind::Shape, "is read-only; take it with `view_dlpack`".into());
        }
        // SAFETY: both lists have an entry for each axis.
        let list = |first: *const i64| {
            Vec::from_iter((0..rank).map(|axis| unsafe { first.add(axis).read() }))
        };
        let shape = Vec::from_iter(list(tensor.shape).into_iter().map(|extent| extent as usize));
        let (count, address) = (
            memory::count(&shape, ty.bytes())?,
            (tensor.data as u64).wrapping_add(tensor.byte_offset),
        );
        let mut span = Span::dense(
            if count == 0 { memory::Block::EMPTY.address } else { address },
            ty.bytes(),
            &shape,
        );
        if !tensor.strides.is_null() && count > 0 {
            let (given, mut strides, mut least) = (list(tensor.strides), vec![0; rank], 1);
            for axis in (0..rank).rev() {
                strides[axis] = if shape[axis] == 1 { least } else { given[axis] as isize };
                if strides[axis] < least || axis == rank - 1 && strides[axis] != 1 {
                    let why = format!(
                        "of shape {shape:?} has the strides {given:?}, which are not row-major; make it contiguous"
                    );
                    return refuse(ErrorKind::Shape, why);
                }
                least = strides[axis].saturating_mul(shape[axis] as isize);
            }
            span = Span::new(address, ty.bytes(), &shape, &strides);
        }
        if !span.address.is_multiple_of(ty.bytes() as u64) {
            return refuse(ErrorKind::Shape, format!("is not aligned for {ty}; copy it"));
        }
        Ok(span)
    }

    fn into_buffer<T: Element, const RANK: usize, Kind>(
        self,
        device: &Device,
        is_written: bool,
    ) -> Result<DeviceBuffer<T, RANK, Kind>> {
        const { assert!(RANK <= MAX_RANK, "an array has at most 8 axes") };
        recording::refuse("take a DLPack tensor")?;
        let span = self.span(device, T::TYPE, RANK, is_written)?;
        self.1.order(&device.stream, false)?;
        Ok(DeviceBuffer::over(Allocation::lent(&device.stream, span.address, self), span))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // SAFETY: the tensor is ours, and every version has its deleter here.
        unsafe {
            if let Some(deleter) = (*self.0.as_ptr()).deleter {
                deleter(self.0.as_ptr());
            }
        }
    }
}

/// A stream's `DLDevice`.
fn place(stream: &Stream) -> Result<[i32; 2]> {
    match &stream.context.kind {
        Kind::Cpu => Ok([CPU, 0]),
        Kind::Cuda(context, _) => Ok([CUDA, context.ordinal() as i32]),
        Kind::Simulator => Err(Error::new(
            ErrorKind::WrongDevice,
            "the simulator shares no memory; use a GPU or the CPU",
        )),
    }
}

impl Device {
    /// Takes over a `DLManagedTensorVersioned` of this device as a buffer, with no copy.
    ///
    /// On a GPU, `stream` is the `CUstream` on which the other side works; null is the default one. The
    /// buffer's work follows what is queued there so far, and what is queued there after the buffer is
    /// dropped follows the buffer's work. The host waits for neither.
    ///
    /// # Errors
    ///
    /// The tensor is of another device, type or rank, is read-only, or is not row-major. Gaps between its
    /// rows are allowed. It is deleted in any case.
    ///
    /// # Safety
    ///
    /// `tensor` must be valid, and the caller's to give away. While the buffer lives, `stream` must live,
    /// and nothing else may use the elements.
    pub unsafe fn from_dlpack<T: Element, const RANK: usize>(
        &self,
        tensor: NonNull<c_void>,
        stream: *mut c_void,
    ) -> Result<DeviceBuffer<T, RANK>> {
        Loan(tensor.cast(), Theirs(stream)).into_buffer(self, true)
    }

    /// As [`Device::from_dlpack`], for a tensor that is only read.
    ///
    /// # Safety
    ///
    /// The same, but that others may read the elements too.
    pub unsafe fn view_dlpack<T: Element, const RANK: usize>(
        &self,
        tensor: NonNull<c_void>,
        stream: *mut c_void,
    ) -> Result<DeviceView<'static, T, RANK>> {
        Loan(tensor.cast(), Theirs(stream)).into_buffer(self, false)
    }
}

/// What a tensor of ours points into. It starts with that tensor.
#[repr(C)]
struct Export {
    tensor: Managed,
    shape: Vec<i64>,
    strides: Vec<i64>,
    memory: Arc<Allocation>,
    theirs: Theirs,
}

unsafe extern "C" fn delete(tensor: *mut Managed) {
    // SAFETY: it is the start of the box that `into_dlpack` gave away.
    let export = unsafe { Box::from_raw(tensor.cast::<Export>()) };
    // Only a broken context fails here, and it takes its memory with it.
    let _ = export.theirs.order(&export.memory.home, false);
}

impl<T: Element, const RANK: usize> DeviceBuffer<T, RANK> {
    /// Gives the buffer away as a `DLManagedTensorVersioned`, with no copy. Its deleter frees it.
    ///
    /// On a GPU, `stream` is the `CUstream` on which the other side works; null is the default one. What
    /// is queued there from now on follows the buffer's work, and the memory is used again only after
    /// what was queued there before the deleter ran. The host waits for neither.
    ///
    /// # Errors
    ///
    /// The buffer is the simulator's, or a graph has recorded it.
    ///
    /// # Safety
    ///
    /// `stream` must live until the deleter has run.
    pub unsafe fn into_dlpack(self, stream: *mut c_void) -> Result<NonNull<c_void>> {
        recording::refuse("give away a DLPack tensor")?;
        let (memory, span) = self.into_parts();
        if Arc::strong_count(&memory) > 1 {
            let message = "a graph still uses the buffer; drop the graph, or give away a copy";
            return Err(Error::new(ErrorKind::WrongDevice, message));
        }
        let (device, theirs) = (place(&memory.home)?, Theirs(stream));
        memory.acquire(&memory.home, true)?;
        theirs.order(&memory.home, true)?;
        let shape = Vec::from_iter(span.shape().iter().map(|&it| it as i64));
        let strides = Vec::from_iter(span.strides().iter().map(|&it| it as i64));
        let tensor = Managed {
            version: [1, 0],
            manager: null_mut(),
            deleter: Some(delete),
            flags: 0,
            data: if span.len() == 0 { null_mut() } else { span.address as *mut c_void },
            device,
            rank: RANK as i32,
            element: DataType::of(T::TYPE),
            shape: shape.as_ptr(),
            strides: strides.as_ptr(),
            byte_offset: 0,
        };
        Ok(NonNull::from(Box::leak(Box::new(Export { tensor, shape, strides, memory, theirs })))
            .cast())
    }
}
