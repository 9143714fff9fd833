//! The second PCI function of a card that has Data-Direct.

use std::fmt;
use std::sync::Arc;

use crate::bus::PciId;
use crate::error::{Error, Feature, Result};
use crate::fork::ProcessLocal;
use crate::mem::{Device, Domain};
use crate::mlx5::SecondFunction;

/// A ConnectX-8's Data-Direct function (PCI id 15b3:2100), ready for [`Card::pair`](crate::Card::pair).
#[derive(Clone)]
pub struct DirectFunction {
    pub(super) function: ProcessLocal<Arc<SecondFunction>>,
    pub(super) domain: Domain,
}

impl DirectFunction {
    pub(super) fn has(identity: PciId) -> bool {
        (identity.vendor, identity.device) == (PciId::MELLANOX, SecondFunction::DEVICE_ID)
    }

    /// Opens the function and reads its id.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] if the device is not a Data-Direct function or has no unique id, or
    /// [`Error::System`] if VFIO cannot open it.
    pub fn open(device: Device) -> Result<DirectFunction> {
        let identity = device.attached.identity;
        if !DirectFunction::has(identity) {
            return Err(Error::Unsupported {
                feature: Feature::DataDirect,
                device: device.attached.name,
                what: format!(
                    "PCI id {:04x}:{:04x} is not a Data-Direct function",
                    identity.vendor, identity.device
                ),
            });
        }
        let (function, domain) = device.open()?;
        let function = Arc::new(SecondFunction::new(function)?);
        Ok(DirectFunction {
            function: ProcessLocal::new(function),
            domain,
        })
    }

    /// The unique id by which its card knows it.
    pub fn id(&self) -> String {
        self.function.id.escape_ascii().to_string()
    }
}

impl fmt::Debug for DirectFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DirectFunction").field(&self.id()).finish()
    }
}
