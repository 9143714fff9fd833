//! The port's link modes and forward error correction (FEC): the PTYS and PPLM registers.
//!
//! A written setting takes effect when the link next comes up, which is why Linux toggles the link.
//! The link partner accepts every mode.

use crate::layout::Field;
use crate::mlx5::caps::Caps;
use crate::mlx5::command::{CommandResult, ensure, not_modelled};
use crate::mlx5::layout::{pplm, ptys};

const ETHERNET: u32 = 4;
/// Values of `an_status`.
const NEGOTIATED: u32 = 1;
const FORCED: u32 = 3;
const NO_LINK: u32 = 4;
const FIBRE: u32 = 6;

/// The FEC modes, one bit each. An override of zero leaves the choice to the card.
const NO_FEC: u32 = 1;
const FIRECODE: u32 = 2;
const REED_SOLOMON: u32 = 4;

/// For each group of speeds: PPLM's capability field, its admin field, and the FEC modes that it
/// has.
#[rustfmt::skip]
const OVERRIDES: [(Field, Field, u32); 4] = [
    (pplm::fec_override_cap_10g_40g, pplm::fec_override_admin_10g_40g, NO_FEC | FIRECODE),
    (pplm::fec_override_cap_25g, pplm::fec_override_admin_25g, NO_FEC | FIRECODE | REED_SOLOMON),
    (pplm::fec_override_cap_50g, pplm::fec_override_admin_50g, NO_FEC | FIRECODE | REED_SOLOMON),
    (pplm::fec_override_cap_100g, pplm::fec_override_admin_100g, NO_FEC | REED_SOLOMON),
];

struct Speed {
    gigabits: u32,
    /// Its bit numbers in `eth_proto_*`, with the module's own mode first. `extended` is its bit
    /// number in `ext_eth_proto_*`.
    modes: &'static [u32],
    extended: u32,
    /// An index into [`OVERRIDES`].
    fec: Option<usize>,
    automatic_fec: u32,
}

#[rustfmt::skip]
const SPEEDS: [Speed; 6] = [
    Speed { gigabits: 100, modes: &[21, 20, 22, 23], extended: 9, fec: Some(3), automatic_fec: REED_SOLOMON },
    Speed { gigabits: 50, modes: &[18, 30, 31], extended: 7, fec: Some(2), automatic_fec: REED_SOLOMON },
    Speed { gigabits: 40, modes: &[15, 6, 7, 16], extended: 5, fec: Some(0), automatic_fec: NO_FEC },
    Speed { gigabits: 25, modes: &[29, 27, 28], extended: 6, fec: Some(1), automatic_fec: REED_SOLOMON },
    Speed { gigabits: 10, modes: &[13, 4, 12], extended: 4, fec: Some(0), automatic_fec: NO_FEC },
    Speed { gigabits: 1, modes: &[1], extended: 1, fec: None, automatic_fec: NO_FEC },
];

/// A set of link modes, in the legacy and in the extended numbering.
#[derive(Clone, Copy, Default)]
struct Modes {
    legacy: u32,
    extended: u32,
}

#[derive(Default)]
pub struct LinkModes {
    /// The modes that the driver allows, in one numbering only. `None` allows all that the port
    /// has.
    allowed: Option<Modes>,
    forced: bool,
    overrides: [u32; OVERRIDES.len()],
    /// The mode in which the link came up.
    active: Modes,
    active_fec: u32,
}

fn speeds(caps: &Caps) -> impl Iterator<Item = &'static Speed> + use<> {
    let fastest = caps.card.gigabits;
    SPEEDS.iter().filter(move |speed| speed.gigabits <= fastest)
}

fn supported_modes(caps: &Caps) -> Modes {
    let mut all = Modes::default();
    for speed in speeds(caps) {
        all.legacy |= speed.modes.iter().map(|mode| 1 << mode).sum::<u32>();
        all.extended |= u32::from(caps.has_extended_modes()) << speed.extended;
    }
    all
}

impl LinkModes {
    fn allowed_modes(&self, caps: &Caps) -> Modes {
        let all = supported_modes(caps);
        let legacy = if all.extended == 0 { all.legacy } else { 0 };
        self.allowed.unwrap_or(Modes { legacy, ..all })
    }

    /// Brings the link up in the fastest mode that is allowed.
    pub fn train(&mut self, caps: &Caps) {
        let allowed = self.allowed_modes(caps);
        let choice = speeds(caps).find_map(|speed| {
            let whole = allowed.extended >> speed.extended & 1 != 0;
            let mut modes = speed.modes.iter();
            let mode = modes.find(|&mode| whole || allowed.legacy >> mode & 1 != 0)?;
            Some((speed, mode))
        });
        let (speed, mode) = choice.expect("PTYS allows at least one mode");
        self.active = Modes {
            legacy: 1 << mode,
            extended: u32::from(caps.has_extended_modes()) << speed.extended,
        };
        let wanted = speed.fec.map(|index| self.overrides[index]);
        self.active_fec = wanted
            .filter(|&kind| kind != 0)
            .unwrap_or(speed.automatic_fec);
    }

    pub fn access_ptys(
        &mut self,
        written: Option<&[u8]>,
        reply: &mut [u8],
        caps: &Caps,
        carrier: bool,
    ) -> CommandResult {
        if ptys::proto_mask.get(reply) != ETHERNET {
            return Err(not_modelled(
                "PTYS of a protocol other than Ethernet".into(),
            ));
        }
        let supported = supported_modes(caps);
        if let Some(register) = written {
            let legacy = ptys::eth_proto_admin.get(register);
            let extended = ptys::ext_eth_proto_admin.get(register);
            ensure!(
                (legacy == 0) != (extended == 0),
                BadParameter,
                "link modes go in exactly one of eth_proto_admin and ext_eth_proto_admin"
            );
            let lacking = legacy & !supported.legacy | extended & !supported.extended;
            ensure!(
                lacking == 0,
                BadParameter,
                "the port lacks link modes {lacking:#x}"
            );
            self.allowed = Some(Modes { legacy, extended });
            self.forced = ptys::an_disable_admin.is_set(register);
        }
        let (allowed, forced) = (self.allowed_modes(caps), self.forced);
        let (active, status) = match (carrier, forced) {
            (false, _) => (Modes::default(), NO_LINK),
            (true, false) => (self.active, NEGOTIATED),
            (true, true) => (self.active, FORCED),
        };
        for (field, value) in [
            (ptys::an_disable_cap, 1),
            (ptys::an_disable_admin, forced.into()),
            (ptys::an_status, status),
            (ptys::eth_proto_capability, supported.legacy),
            (ptys::ext_eth_proto_capability, supported.extended),
            (ptys::eth_proto_admin, allowed.legacy),
            (ptys::ext_eth_proto_admin, allowed.extended),
            (ptys::eth_proto_oper, active.legacy),
            (ptys::ext_eth_proto_oper, active.extended),
            (
                ptys::connector_type,
                if caps.has_extended_modes() { FIBRE } else { 0 },
            ),
        ] {
            field.set(reply, value);
        }
        Ok(())
    }

    pub fn access_pplm(
        &mut self,
        written: Option<&[u8]>,
        reply: &mut [u8],
        carrier: bool,
    ) -> CommandResult {
        if let Some(register) = written {
            for (_, admin, kinds) in OVERRIDES {
                let kind = admin.get(register);
                ensure!(
                    kind & !kinds == 0 && kind.count_ones() <= 1,
                    BadParameter,
                    "FEC override {kind:#x} is not one of {kinds:#x}"
                );
            }
            self.overrides = OVERRIDES.map(|(_, admin, _)| admin.get(register));
        }
        for ((capability, admin, kinds), kind) in OVERRIDES.into_iter().zip(self.overrides) {
            capability.set(reply, kinds);
            admin.set(reply, kind);
        }
        let active = carrier.then_some(self.active_fec);
        pplm::fec_mode_active.set(reply, active.unwrap_or(NO_FEC));
        Ok(())
    }
}
