//! What received packets are to carry besides their bytes.

use super::checksum;
use crate::bus::Nic;
use crate::error::{Feature, Result};
use crate::ether::{Capabilities, PortConfig};
use crate::mem::{Checksum, PacketType, Status};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Details {
    checksums: bool,
    packet_type: bool,
    pub hash: bool,
    pub mark: bool,
    pub vlan: bool,
    pub timestamp: bool,
}

impl Details {
    pub fn of(config: &PortConfig) -> Details {
        Details {
            checksums: config.rx_checksum,
            packet_type: config.rx_packet_type,
            hash: config.rx_hash,
            mark: config.rx_mark,
            vlan: config.vlan_strip,
            timestamp: config.timestamps.is_some(),
        }
    }

    pub fn any(self) -> bool {
        self != Details::default()
    }

    pub fn check(self, nic: &dyn Nic, has: Capabilities) -> Result<()> {
        let settings = [
            (
                self.checksums,
                has.rx_checksum,
                "checksums are not reported",
            ),
            (
                self.packet_type,
                has.rx_packet_type,
                "packet types are not reported",
            ),
            (self.hash, has.rx_hash, "RSS hashes are not reported"),
            (self.mark, has.rx_mark, "marks are not reported"),
            (self.vlan, has.vlan_strip, "VLAN tags are not stripped"),
        ];
        match settings
            .into_iter()
            .find(|&(wanted, offered, _)| wanted && !offered)
        {
            Some((.., what)) => {
                Err(nic.unsupported(Feature::RxOffload, format!("{what} on this card")))
            }
            None => Ok(()),
        }
    }

    /// Those parts of what the card found that were asked for. `ok` has the CQE's bits for the
    /// checksums of the IP header and of TCP or UDP.
    #[inline(always)]
    pub fn status(self, frame: &[u8], kind: PacketType, ok: [bool; 2]) -> Status {
        let [ip, l4] = if self.checksums {
            checksum::verdicts(frame, kind, ok)
        } else {
            [Checksum::Unknown; 2]
        };
        Status::new(
            ip,
            l4,
            if self.packet_type {
                kind
            } else {
                PacketType::default()
            },
        )
    }
}
