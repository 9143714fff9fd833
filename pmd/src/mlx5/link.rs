//! The link's state, speed (PTYS register) and pause frames (PFCC register).

use std::sync::atomic::Ordering::Relaxed;

use super::layout::link::*;
use super::layout::port::{LOCAL_PORT, PROTOCOL_ETHERNET};
use super::refusal::tolerate;
use super::registers::{self, read, write};
use super::{Card, vport};
use crate::error::{Feature, Result};
use crate::ether::{Link, Pause, Speed, Speeds};
use crate::layout::Value;

const PTYS: Ptys = Ptys {
    local_port: LOCAL_PORT,
    proto_mask: PROTOCOL_ETHERNET,
    ..Ptys::ZERO
};
const PFCC: Pfcc = Pfcc {
    local_port: LOCAL_PORT,
    ..Pfcc::ZERO
};
/// Linux refuses to force this speed.
const NEGOTIATED_ONLY: u32 = 56_000;

pub(super) fn comma_separated(items: &[impl ToString]) -> String {
    let items: Vec<_> = items.iter().map(ToString::to_string).collect();
    items.join(", ")
}

impl Card {
    pub fn link(&self) -> Result<Link> {
        let up = vport::is_up(&self.backend)?;
        let speed_mbps = if up { self.speed_mbps()? } else { None };
        Ok(Link { up, speed_mbps })
    }

    fn speed_mbps(&self) -> Result<Option<u32>> {
        let ptys = tolerate(read(&self.backend, &PTYS), "the link's speed is unknown")?;
        Ok(ptys.and_then(|ptys| ptys.in_use().speeds().pop()))
    }

    pub fn speeds(&self) -> Result<Speeds> {
        let ptys = read(&self.backend, &PTYS)?;
        Ok(Speeds {
            supported: ptys.supported().speeds(),
            enabled: ptys.enabled().speeds(),
            autonegotiation: !ptys.an_disable_admin,
            can_force: ptys.an_disable_cap && self.is_physical_function(),
        })
    }

    pub fn set_speed(&self, speed: Speed) -> Result<()> {
        let current = read(&self.backend, &PTYS)?;
        let refuse = |what: String| Err(self.backend.unsupported(Feature::Speed, what));
        let (supported, forced) = (current.supported(), matches!(speed, Speed::Forced(_)));
        let mut modes = supported;
        if let Speed::Negotiated(mbps) | Speed::Forced(mbps) = speed {
            modes = supported.at(mbps);
            if modes.mask == 0 {
                let speeds = comma_separated(&supported.speeds());
                return refuse(format!("the port runs at {speeds} Mbit/s, not at {mbps}"));
            } else if forced && (!current.an_disable_cap || mbps == NEGOTIATED_ONLY) {
                return refuse(format!(
                    "the port cannot run at {mbps} Mbit/s without autonegotiation"
                ));
            }
        }
        if (modes, forced) == (current.enabled(), current.an_disable_admin) {
            return self.toggle_link_if_pending();
        }
        let mut ptys = PTYS;
        ptys.an_disable_admin = forced;
        match modes.extended {
            true => ptys.ext_eth_proto_admin = modes.mask,
            false => ptys.eth_proto_admin = modes.mask,
        }
        self.request_link_toggle()?;
        write(&self.backend, &ptys)?;
        self.toggle_link_if_pending()
    }

    /// New link settings take effect only when the port goes down and up. This notes that a port
    /// that is up needs such a toggle. It comes before the write, whose outcome may be unknown.
    pub(super) fn request_link_toggle(&self) -> Result<()> {
        (self.link_toggle_pending).fetch_or(registers::admin_status(&self.backend)?, Relaxed);
        Ok(())
    }

    /// After a failure the toggle stays pending, so asking for the same settings again finishes the
    /// job.
    pub(super) fn toggle_link_if_pending(&self) -> Result<()> {
        if self.link_toggle_pending.load(Relaxed) {
            registers::set_admin_status(&self.backend, false)?;
            self.set_admin_status(true)?;
        }
        Ok(())
    }

    pub(super) fn set_admin_status(&self, enabled: bool) -> Result<()> {
        registers::set_admin_status(&self.backend, enabled)?;
        self.link_toggle_pending.store(false, Relaxed);
        Ok(())
    }

    pub fn pause(&self) -> Result<Pause> {
        let Pfcc { pprx, pptx, .. } = read(&self.backend, &PFCC)?;
        Ok(Pause { rx: pprx, tx: pptx })
    }

    pub fn set_pause(&self, pause: Pause) -> Result<()> {
        let (pprx, pptx) = (pause.rx, pause.tx);
        write(&self.backend, &Pfcc { pprx, pptx, ..PFCC })
    }
}
