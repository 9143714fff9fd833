//! The link's speed, error correction and pause frames, and its module.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::layout::link::*;
use super::layout::port::{LOCAL_PORT, PROTOCOL_ETHERNET};
use super::registers::{self, read, write};
use super::{Card, vport};
use crate::error::{Error, Feature, Result};
use crate::ether::{Fec, FecStatus, Link, Module, Pause, Speed, Speeds};
use crate::layout::{Field, Layout, Value};

const PTYS: Ptys = Ptys {
    local_port: LOCAL_PORT,
    proto_mask: PROTOCOL_ETHERNET,
    ..Ptys::ZERO
};
const PFCC: Pfcc = Pfcc {
    local_port: LOCAL_PORT,
    ..Pfcc::ZERO
};
const PPLM: Pplm = Pplm {
    local_port: LOCAL_PORT,
    ..Pplm::ZERO
};

/// Linux refuses to force this speed.
const NEGOTIATED_ONLY: u32 = 56_000;

/// The fields of PPLM for one link mode.
struct FecMode {
    offered: Field,
    chosen: Field,
    /// The Reed-Solomon code that belongs to it.
    rs: u32,
}

impl FecMode {
    /// The value that asks for `fec`, or zero if this mode lacks it.
    fn mask(&self, pplm: &[u8], fec: Fec) -> u32 {
        let bit = match fec {
            Fec::Auto => return 0,
            Fec::Off => FEC_OFF,
            Fec::BaseR => FEC_FIRECODE,
            Fec::Rs => self.rs,
            Fec::LowLatencyRs => FEC_LOW_LATENCY_RS,
        };
        u32::get(pplm, self.offered) & 1 << bit
    }
}

fn fec_of(mask: u32) -> Option<Fec> {
    Some(match mask.trailing_zeros() {
        FEC_OFF => Fec::Off,
        FEC_FIRECODE => Fec::BaseR,
        FEC_RS_528 | FEC_RS_544 | FEC_RS_544_QUAD => Fec::Rs,
        FEC_LOW_LATENCY_RS => Fec::LowLatencyRs,
        _ => return None,
    })
}

fn list(items: &[impl ToString]) -> String {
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
        Ok(read(&self.backend, &PTYS)?.in_use().speeds().pop())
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
        let now = read(&self.backend, &PTYS)?;
        let refuse = |what: String| Err(self.backend.unsupported(Feature::Speed, what));
        let (supported, forced) = (now.supported(), matches!(speed, Speed::Forced(_)));
        let mut modes = supported;
        if let Speed::Negotiated(mbps) | Speed::Forced(mbps) = speed {
            modes = supported.at(mbps);
            if modes.mask == 0 {
                let speeds = list(&supported.speeds());
                return refuse(format!("the port runs at {speeds} Mbit/s, not at {mbps}"));
            } else if forced && (!now.an_disable_cap || mbps == NEGOTIATED_ONLY) {
                return refuse(format!(
                    "the port cannot run at {mbps} Mbit/s without autonegotiation"
                ));
            }
        }
        if (modes, forced) == (now.enabled(), now.an_disable_admin) {
            return self.retrain();
        }
        let mut ptys = PTYS;
        ptys.an_disable_admin = forced;
        match modes.extended {
            true => ptys.ext_eth_proto_admin = modes.mask,
            false => ptys.eth_proto_admin = modes.mask,
        }
        self.owe_retrain()?;
        write(&self.backend, &ptys)?;
        self.retrain()
    }

    /// New link settings take effect when an enabled port has gone down and up.
    fn owe_retrain(&self) -> Result<()> {
        (self.retrain_owed).fetch_or(registers::is_enabled(&self.backend)?, Relaxed);
        Ok(())
    }

    /// After a failure it is still owed, so asking for the same settings again finishes the job.
    fn retrain(&self) -> Result<()> {
        if self.retrain_owed.load(Relaxed) {
            registers::set_enabled(&self.backend, false)?;
            self.set_admin_status(true)?;
        }
        Ok(())
    }

    pub(super) fn set_admin_status(&self, enabled: bool) -> Result<()> {
        registers::set_enabled(&self.backend, enabled)?;
        self.retrain_owed.store(false, Relaxed);
        Ok(())
    }

    fn fec_modes(&self) -> impl Iterator<Item = FecMode> {
        let groups = [
            (true, Pplm::LANES_25, FEC_RS_528),
            (self.pcam.fec_50g_lanes, Pplm::LANES_50, FEC_RS_544),
            (self.pcam.fec_100g_lanes, Pplm::LANES_100, FEC_RS_544),
            (self.pcam.fec_200g_lanes, Pplm::LANES_200, FEC_RS_544_QUAD),
        ];
        let groups = groups.into_iter().take_while(|group| group.0);
        groups.flat_map(|(_, modes, rs)| {
            modes.iter().map(move |&(offered, chosen)| FecMode {
                offered,
                chosen,
                rs,
            })
        })
    }

    fn supported_fec(&self, pplm: &[u8]) -> Vec<Fec> {
        let offered = |fec| self.fec_modes().any(|mode| mode.mask(pplm, fec) != 0);
        let all = Fec::ALL.iter().copied();
        all.filter(|&fec| fec == Fec::Auto || offered(fec))
            .collect()
    }

    pub fn fec(&self) -> Result<FecStatus> {
        let pplm = registers::read_bytes(&self.backend, &PPLM)?;
        let chosen = |mode: FecMode| fec_of(u32::get(&pplm, mode.chosen));
        Ok(FecStatus {
            configured: self.fec_modes().find_map(chosen).unwrap_or(Fec::Auto),
            active: fec_of(Pplm::decode(&pplm).fec_mode_active),
            supported: self.supported_fec(&pplm),
        })
    }

    /// As in Linux, link modes that lack `fec` are left to firmware's choice.
    pub fn set_fec(&self, fec: Fec) -> Result<()> {
        let now = registers::read_bytes(&self.backend, &PPLM)?;
        let supported = self.supported_fec(&now);
        if !supported.contains(&fec) {
            let what = format!("the port's FEC modes are {}, not {fec}", list(&supported));
            return Err(self.backend.unsupported(Feature::Fec, what));
        }
        let mut pplm = now.clone();
        for mode in self.fec_modes() {
            mode.mask(&now, fec).put(&mut pplm, mode.chosen);
        }
        if pplm == now {
            return self.retrain();
        }
        LOCAL_PORT.put(&mut pplm, Pplm::local_port);
        self.owe_retrain()?;
        registers::write_bytes::<Pplm>(&self.backend, &pplm)?;
        self.retrain()
    }

    pub fn pause(&self) -> Result<Pause> {
        let Pfcc { pprx, pptx, .. } = read(&self.backend, &PFCC)?;
        Ok(Pause { rx: pprx, tx: pptx })
    }

    pub fn set_pause(&self, pause: Pause) -> Result<()> {
        let (pprx, pptx) = (pause.rx, pause.tx);
        write(&self.backend, &Pfcc { pprx, pptx, ..PFCC })
    }

    pub fn module(&self) -> Result<Option<Module>> {
        let pmlp = Pmlp {
            local_port: LOCAL_PORT,
            ..Pmlp::ZERO
        };
        let module = read(&self.backend, &pmlp)?.module;
        let mut first = true;
        Module::read(|address, page, range| {
            match (self.module_bytes(module, address, page, range)?, first) {
                (Ok(bytes), _) => {
                    first = false;
                    Ok(Some(bytes))
                }
                // Modules leave out pages that their standard makes optional.
                (Err(MODULE_SILENT | MODULE_ABSENT), _) | (Err(_), false) => Ok(None),
                (Err(status), true) => Err(Error::Command {
                    device: self.backend.name().into(),
                    command: "MCIA",
                    status,
                    status_name: "the module cannot be read",
                    syndrome: 0,
                }),
            }
        })
    }

    /// The inner error is the register's status.
    fn module_bytes(
        &self,
        module: u8,
        i2c_device_address: u8,
        page_number: u8,
        range: Range<usize>,
    ) -> Result<Result<Vec<u8>, u8>> {
        let mut bytes = Vec::new();
        while let at = range.start + bytes.len()
            && at < range.end
        {
            // No read crosses from the lower half of the memory into the upper.
            let size = MODULE_CHUNK.min((at + 1).next_multiple_of(128).min(range.end) - at);
            let request = Mcia {
                module,
                i2c_device_address,
                page_number,
                device_address: at as u16,
                size: size as u16,
                ..Mcia::ZERO
            };
            let reply = read(&self.backend, &request)?;
            if reply.status != MODULE_GOOD {
                return Ok(Err(reply.status));
            }
            bytes.extend_from_slice(&reply.data[..size]);
        }
        Ok(Ok(bytes))
    }
}
