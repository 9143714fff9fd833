//! Opening a card.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use super::Port;
use crate::bus::PciAddress;
use crate::bus::sysfs::{Host, PciDevice};
use crate::error::{Error, Result};
use crate::ether::{Capabilities, CardOptions, Event};
use crate::mem::Device;
use crate::mlx5;
use crate::sync::lock;

/// The supported cards that are bound to vfio-pci, in address order.
pub fn bound_cards() -> Result<Vec<PciAddress>> {
    let mut cards = Vec::new();
    for device in Host::local().devices() {
        if device.is_on_vfio() && device.product()?.is_some() {
            cards.push(device.address());
        }
    }
    Ok(cards)
}

impl PciDevice {
    /// The name of the card, such as `ConnectX-6 Dx`, if it is a supported one.
    pub fn product(&self) -> Result<Option<&'static str>> {
        self.identity().map(mlx5::product)
    }
}

/// What a card is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CardInfo {
    /// Its PCI address, or the name of its model.
    pub name: String,
    /// For example `ConnectX-6 Dx`.
    pub product: String,
    /// The firmware's version.
    pub firmware: String,
    /// Whether it is a software model, whose figures say nothing about hardware.
    pub modelled: bool,
    /// Whether it is an SR-IOV virtual function.
    pub virtual_function: bool,
    /// How many Ethernet ports it has. On ConnectX-4 and later each port is a card of its own.
    pub ports: usize,
}

/// One PCI function, reset and brought up.
///
/// It is taken down when it, its ports and their queues have all been dropped.
pub struct Card {
    driver: Arc<mlx5::Card>,
    info: CardInfo,
    port: Mutex<Weak<()>>,
}

impl Card {
    /// Resets the device and starts its firmware.
    pub fn open(device: Device, options: &CardOptions) -> Result<Card> {
        let Device { domain, attached } = device;
        let identity = attached.identity;
        let product = mlx5::product(identity).ok_or_else(|| Error::Unsupported {
            device: attached.name.clone(),
            what: format!(
                "PCI id {:04x}:{:04x} is not a supported card",
                identity.vendor, identity.device
            ),
        })?;
        let driver = mlx5::Card::open((attached.open)()?, domain, options)?;
        Ok(Card {
            info: CardInfo {
                name: attached.name,
                product: product.into(),
                firmware: driver.firmware_version().into(),
                modelled: attached.modelled,
                virtual_function: !driver.owns_port(),
                ports: 1,
            },
            driver: Arc::new(driver),
            port: Mutex::default(),
        })
    }

    /// What the card is.
    pub fn info(&self) -> &CardInfo {
        &self.info
    }

    /// What the card can do, whether or not its options allow it.
    pub fn capabilities(&self) -> Capabilities {
        self.driver.capabilities()
    }

    /// Takes a port, counted from 0. It can be taken again once it and its queues are dropped.
    pub fn port(&self, index: usize) -> Result<Port> {
        Error::check_range("the port index", index, 0..=self.info.ports - 1)?;
        let mut taken = lock(&self.port);
        if taken.strong_count() > 0 {
            return Err(Error::InUse {
                device: self.info.name.clone(),
                reason: format!("port {index} or one of its queues is still alive"),
            });
        }
        let driver = mlx5::Port::new(self.driver.clone());
        let token = Arc::new(());
        *taken = Arc::downgrade(&token);
        Port::new(driver, self.driver.domain().clone(), token)
    }

    /// Serves the firmware and returns the next event, if there is one. It fails if the card has.
    ///
    /// The driver has no thread of its own, so call this a few times a second from any thread.
    /// With nothing to do it reads four registers and makes no system call.
    pub fn poll(&self) -> Result<Option<Event>> {
        self.driver.poll()
    }

    /// Takes the card down now, and reports what dropping it would only log.
    ///
    /// It fails if a port or a queue is still alive. The card then closes with the last of them.
    pub fn close(self) -> Result<()> {
        match Arc::into_inner(self.driver) {
            Some(driver) => driver.close(),
            None => Err(Error::InUse {
                device: self.info.name,
                reason: "drop its ports and queues before closing it".into(),
            }),
        }
    }
}

impl fmt::Debug for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Card").field(&self.info).finish()
    }
}
