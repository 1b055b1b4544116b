//! PyTorch's tensors as buffers and back, through DLPack's capsules. Any operator can use this as it is.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

use nestrel::{Device, DeviceBuffer, DeviceView, Element, ErrorKind};
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::types::IntoPyDict;
use pyo3::{ffi, prelude::*};

const FRESH: &CStr = c"dltensor_versioned";
const TAKEN: &CStr = c"used_dltensor_versioned";

pub type Tensor<'py> = Bound<'py, PyAny>;
pub type Result<T> = std::result::Result<T, Raised>;

/// An exception, of Python's or made of one of Nestrel's errors.
pub struct Raised(PyErr);

impl From<PyErr> for Raised {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<nestrel::Error> for Raised {
    fn from(error: nestrel::Error) -> Self {
        Self(match error.kind() {
            ErrorKind::Shape | ErrorKind::WrongDevice => PyValueError::new_err(error.to_string()),
            ErrorKind::OutOfMemory => PyMemoryError::new_err(error.to_string()),
            _ => PyRuntimeError::new_err(error.to_string()),
        })
    }
}

impl From<Raised> for PyErr {
    fn from(raised: Raised) -> Self {
        raised.0
    }
}

/// Where one call of an operator runs.
pub struct Call<'py> {
    pub device: Device,
    torch: Bound<'py, PyModule>,
    /// PyTorch's current stream. It never destroys one.
    stream: *mut c_void,
}

impl<'py> Call<'py> {
    /// On the device of `tensor`.
    pub fn beside(tensor: &Tensor<'py>) -> Result<Self> {
        static DEVICES: Mutex<BTreeMap<String, Device>> = Mutex::new(BTreeMap::new());
        let torch = tensor.py().import("torch")?;
        expect_tensor(&torch, tensor)?;
        let place = tensor.getattr("device")?;
        let name = place.str()?.to_string();
        let device = {
            let mut devices = DEVICES.lock().unwrap_or_else(PoisonError::into_inner);
            let device = devices.get(&name).cloned().map_or_else(|| name.parse::<Device>(), Ok)?;
            devices.entry(name).or_insert(device).clone()
        };
        let stream: usize = match device.cudarc_stream() {
            Some(_) => torch
                .getattr("cuda")?
                .call_method1("current_stream", (place,))?
                .getattr("cuda_stream")?
                .extract()?,
            None => 0,
        };
        Ok(Self { device, torch, stream: stream as *mut c_void })
    }

    pub fn read<T: Element, const RANK: usize>(
        &self,
        tensor: &Tensor<'py>,
    ) -> Result<DeviceView<'static, T, RANK>> {
        expect_tensor(&self.torch, tensor)?;
        let options = [("max_version", (1, 0))].into_py_dict(tensor.py())?;
        if tensor.getattr("is_cuda")?.is_truthy()? {
            // Nestrel orders the streams itself.
            options.set_item("stream", -1)?;
        }
        let plain = tensor
            .call_method0("detach")?
            .call_method0("resolve_neg")?
            .call_method0("contiguous")?;
        let capsule = plain.call_method("__dlpack__", (), Some(&options))?;
        // SAFETY: a capsule of that name holds a tensor, which is ours once it has the other name. The
        // view ends with the call, during which no Python code that could write the tensor runs.
        unsafe {
            let managed = NonNull::new(ffi::PyCapsule_GetPointer(capsule.as_ptr(), FRESH.as_ptr()));
            let managed = managed.ok_or_else(|| PyErr::fetch(tensor.py()))?;
            ffi::PyCapsule_SetName(capsule.as_ptr(), TAKEN.as_ptr());
            Ok(self.device.view_dlpack(managed, self.stream)?)
        }
    }

    pub fn give<T: Element, const RANK: usize>(
        &self,
        buffer: DeviceBuffer<T, RANK>,
    ) -> Result<Tensor<'py>> {
        // SAFETY: the stream lasts, and PyTorch takes the tensor out of the capsule at once.
        let capsule = unsafe {
            let managed = buffer.into_dlpack(self.stream)?;
            Bound::from_owned_ptr_or_err(
                self.torch.py(),
                ffi::PyCapsule_New(managed.as_ptr(), FRESH.as_ptr(), None),
            )?
        };
        Ok(self.torch.call_method1("from_dlpack", (capsule,))?)
    }
}

fn expect_tensor(torch: &Bound<'_, PyModule>, value: &Tensor<'_>) -> PyResult<()> {
    match value.is_instance(&torch.getattr("Tensor")?)? {
        true => Ok(()),
        false => Err(PyTypeError::new_err(format!("expected a tensor, not {}", value.get_type()))),
    }
}
