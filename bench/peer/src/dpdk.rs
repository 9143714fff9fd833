//! DPDK, through the functions of `dpdk.c`.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Once;

use anyhow::Result;

use crate::card::{EmulatedCard, Layout, Mode};
use crate::variant::Variant;
use crate::workload::{Driver, Workload, allowed_cores};

pub const COUNTED_FUNCTION: &str = "dpdk_forward_burst";

/// What `dpdk.c` offers. Its functions end the process when they fail.
#[repr(C)]
pub struct Harness {
    version: extern "C" fn() -> *const c_char,
    start: unsafe extern "C" fn(*mut c_char),
    open: unsafe extern "C" fn(*const c_char, u32, *mut Layout) -> *mut c_void,
    forward_burst: unsafe extern "C" fn(*mut c_void) -> usize,
    close: unsafe extern "C" fn(*mut c_void),
}

impl Harness {
    pub(crate) fn version(&self) -> String {
        // SAFETY: the harness returns a C string that lasts.
        let version = unsafe { CStr::from_ptr((self.version)()) };
        version.to_string_lossy().into()
    }
}

pub struct Dpdk<'a> {
    harness: &'a Harness,
    port: *mut c_void,
}

impl Dpdk<'_> {
    /// Call it from one thread only, with one port open at a time.
    pub fn open(
        harness: &Harness,
        variant: Variant,
        workload: Workload,
    ) -> Result<(Dpdk<'_>, EmulatedCard)> {
        static STARTED: Once = Once::new();
        let lcores = CString::new(format!("0@({})", allowed_cores()?))?;
        // SAFETY: this is the only call, and DPDK may keep the string.
        STARTED.call_once(|| unsafe { (harness.start)(lcores.into_raw()) });
        let mode = Mode {
            striding: variant.is_striding(),
            inline: variant.is_inline(),
            ..workload.mode()
        };
        let devargs = CString::new(variant.devargs(mode.compressed))?;
        let mut layout = MaybeUninit::uninit();
        // SAFETY: DPDK has started. `open` fills in every field of the layout with new queues,
        // which last until the port is dropped.
        unsafe {
            let port = (harness.open)(devargs.as_ptr(), workload.ring(), layout.as_mut_ptr());
            let dpdk = Dpdk { harness, port };
            Ok((dpdk, EmulatedCard::new(layout.assume_init(), mode)?))
        }
    }
}

impl Driver for Dpdk<'_> {
    #[inline(always)]
    fn forward_burst(&mut self) -> usize {
        // SAFETY: the port is open.
        unsafe { (self.harness.forward_burst)(self.port) }
    }
}

impl Drop for Dpdk<'_> {
    fn drop(&mut self) {
        // SAFETY: the port is open, and not used again.
        unsafe { (self.harness.close)(self.port) };
    }
}
