//! A safe wrapper for a model that `tensel export` wrote. It suits any that only reads its inputs.

mod sys;

use std::ffi::{c_int, CStr, CString};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fmt, ptr, slice};

#[derive(Debug)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Gives `call` a place for its message, and turns its status into a result.
fn checked(call: impl FnOnce(*mut sys::Error) -> c_int) -> Result<(), Error> {
    let mut error = sys::Error { message: [0; 1024] };
    if call(&mut error) == 0 {
        return Ok(());
    }
    let message = CStr::from_bytes_until_nul(&error.message).unwrap_or_default();
    Err(Error(message.to_string_lossy().into_owned()))
}

/// # Safety
/// The type must have the layout of the dtype that model.h numbers `DTYPE`.
pub unsafe trait Element: Copy {
    const DTYPE: i32;
}

unsafe impl Element for f32 {
    const DTYPE: i32 = 1;
}
unsafe impl Element for u8 {
    const DTYPE: i32 = 2;
}
unsafe impl Element for i32 {
    const DTYPE: i32 = 6;
}
unsafe impl Element for i64 {
    const DTYPE: i32 = 7;
}

/// A slice and its shape, borrowed for a call.
#[repr(transparent)]
pub struct Input<'a>(sys::Tensor, PhantomData<&'a [u8]>);

impl<'a> Input<'a> {
    pub fn new<T: Element>(data: &'a [T], shape: &[usize]) -> Result<Self, Error> {
        let count = shape
            .iter()
            .try_fold(1, |n: usize, &dim| n.checked_mul(dim));
        if shape.len() > sys::MAX_RANK || count != Some(data.len()) {
            return Err(Error(format!(
                "{} elements cannot have the shape {shape:?}",
                data.len()
            )));
        }
        let tensor = sys::Tensor {
            data: data.as_ptr().cast_mut().cast(),
            dtype: T::DTYPE,
            rank: shape.len() as i32,
            shape: std::array::from_fn(|axis| shape.get(axis).map_or(0, |&dim| dim as i64)),
            owner: ptr::null_mut(),
        };
        Ok(Input(tensor, PhantomData))
    }
}

/// A result, which owns its memory and may outlive the model.
pub struct Output(sys::Tensor);

// SAFETY: nothing else refers to its memory, and any thread may free that.
unsafe impl Send for Output {}
unsafe impl Sync for Output {}

impl Output {
    pub fn shape(&self) -> Vec<usize> {
        let dims = &self.0.shape[..self.0.rank as usize];
        dims.iter().map(|&dim| dim as usize).collect()
    }

    /// None if its elements are of another type.
    pub fn data<T: Element>(&self) -> Option<&[T]> {
        let count = self.shape().iter().product();
        // SAFETY: the library gives aligned memory for that many elements, even for none.
        (self.0.dtype == T::DTYPE)
            .then(|| unsafe { slice::from_raw_parts(self.0.data.cast(), count) })
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // SAFETY: the library filled it in, and this is its one release.
        unsafe { sys::model_release(&mut self.0) }
    }
}

pub struct Model(*mut sys::Instance);

// SAFETY: the library lets any number of threads run one instance at once.
unsafe impl Send for Model {}
unsafe impl Sync for Model {}

impl Model {
    /// With 0 threads, there is one for each processor.
    pub fn open(weights: &Path, threads: u16) -> Result<Self, Error> {
        let path =
            CString::new(weights.as_os_str().as_bytes()).map_err(|e| Error(e.to_string()))?;
        let mut model = ptr::null_mut();
        // SAFETY: each pointer is valid for the call.
        checked(|error| unsafe {
            sys::model_open(path.as_ptr(), threads.into(), &mut model, error)
        })?;
        Ok(Model(model))
    }

    /// Runs a model with `N` outputs. The library checks the counts, dtypes and shapes.
    pub fn run<const N: usize>(&self, inputs: &[Input]) -> Result<[Output; N], Error> {
        // SAFETY: a tensor of zeros is an empty one.
        let mut outputs: [sys::Tensor; N] = unsafe { std::mem::zeroed() };
        let (taken, given) = (inputs.as_ptr().cast(), outputs.as_mut_ptr());
        // SAFETY: an `Input` is a tensor whose data is borrowed and has its shape.
        checked(|error| unsafe { sys::model_run(self.0, taken, inputs.len(), given, N, error) })?;
        Ok(outputs.map(Output))
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        // SAFETY: calls borrow the model, so none is under way.
        unsafe { sys::model_close(self.0) }
    }
}
