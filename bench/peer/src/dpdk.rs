//! DPDK, through the functions of `dpdk.c`.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Once;

use anyhow::Result;

use crate::card::{EmulatedCard, Layout};
use crate::workload::{Driver, Workload, allowed_cores};

pub const COUNTED_FUNCTION: &str = "dpdk_forward_burst";

/// What `dpdk.c` offers. Its functions end the process when they fail.
#[repr(C)]
pub struct Harness {
    version: extern "C" fn() -> *const c_char,
    variant_name: extern "C" fn(u32) -> *const c_char,
    start: unsafe extern "C" fn(*mut c_char),
    open: unsafe extern "C" fn(u32, u32, bool, *mut Layout) -> *mut c_void,
    forward_burst: unsafe extern "C" fn(*mut c_void) -> usize,
    close: unsafe extern "C" fn(*mut c_void),
}

fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the harness returns null or a C string that lasts.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
    text.map(|text| text.to_string_lossy().into())
}

impl Harness {
    pub(crate) fn version(&self) -> String {
        text((self.version)()).unwrap_or_default()
    }

    /// The pairs of a receive and a send function, by their numbers.
    pub(crate) fn variants(&self) -> Vec<String> {
        (0..)
            .map_while(|number| text((self.variant_name)(number)))
            .collect()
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
        variant: usize,
        workload: Workload,
    ) -> Result<(Dpdk<'_>, EmulatedCard)> {
        static STARTED: Once = Once::new();
        assert!(variant < harness.variants().len());
        let lcores = CString::new(format!("0@({})", allowed_cores()?))?;
        // SAFETY: this is the only call, and DPDK may keep the string.
        STARTED.call_once(|| unsafe { (harness.start)(lcores.into_raw()) });
        let (mut layout, compressed) = (MaybeUninit::uninit(), workload.compressed());
        // SAFETY: DPDK has started and has this variant. `open` fills in every field of the layout
        // with new queues, which last until the port is dropped.
        unsafe {
            let port = (harness.open)(
                variant as u32,
                workload.ring(),
                compressed,
                layout.as_mut_ptr(),
            );
            let emulated = EmulatedCard::new(layout.assume_init(), compressed);
            Ok((Dpdk { harness, port }, emulated))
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
