//! The declarations of model.h.

use std::ffi::{c_char, c_int, c_void};

pub const MAX_RANK: usize = 8;

#[repr(C)]
pub struct Tensor {
    pub data: *mut c_void,
    pub dtype: i32,
    pub rank: i32,
    pub shape: [i64; MAX_RANK],
    pub owner: *mut c_void,
}

#[repr(C)]
pub struct Error {
    pub message: [u8; 1024],
}

#[repr(C)]
pub struct Instance {
    _opaque: [u8; 0],
}

#[link(name = "model")]
extern "C" {
    pub fn model_open(
        weights: *const c_char,
        threads: c_int,
        model: *mut *mut Instance,
        error: *mut Error,
    ) -> c_int;
    pub fn model_run(
        model: *mut Instance,
        inputs: *const Tensor,
        input_count: usize,
        outputs: *mut Tensor,
        output_count: usize,
        error: *mut Error,
    ) -> c_int;
    pub fn model_release(output: *mut Tensor);
    pub fn model_close(model: *mut Instance);
}
