//! Choosing a receive queue: TIRs and their tables.

use super::caps::Caps;
use super::command::{Call, Outcome, ensure};
use super::icm_map::Target;
use super::layout::{create_tir_in, ethernet, modify_tir_in, tirc};
use super::registry::{Kind, Object, Registry};
use super::rqt::RqtTable;
use super::rss::{Hashing, Pick};
use super::sw_steering::commands::report_icm_address;
use super::table::ObjectTable;
use crate::ether::frame::{Cast, Headers};
use crate::ether::tunnel::Tunnel;

/// Bits of `self_lb_block`. Despite its name, a set bit lets the function's own frames in: Linux
/// sets the first for its loopback test, and clears both for normal traffic.
const LOOP_UNICAST: u32 = 1;
const LOOP_MULTICAST: u32 = 2;

pub struct Tir {
    /// An RQ or an RQT.
    target: Object,
    hashing: Hashing,
    transport_domain: u32,
    loops: u32,
}

/// The TIRs of a function, by TIRN.
pub type TirTable = ObjectTable<Tir>;

impl Tir {
    #[inline]
    pub fn pick(
        &self,
        rqts: &RqtTable,
        frame: &[u8],
        headers: &Headers,
        vxlan_ports: &[u16],
    ) -> Option<Pick> {
        let pick = if self.hashing.inner {
            let inner = headers
                .ip
                .and_then(|ip| Tunnel::find(frame, &ip, vxlan_ports)?.inner(frame));
            inner.map_or_else(Pick::default, |inner| {
                self.hashing.apply(inner.bytes, &inner.headers)
            })
        } else {
            self.hashing.apply(frame, headers)
        };
        let rqn = match self.target {
            (Kind::Rq, rqn) => rqn,
            (_, rqtn) => rqts.get(rqtn)?.rqn_for(pick.hash),
        };
        Some(Pick { rqn, ..pick })
    }

    /// Whether it refuses the function's own frame. Only its own transport domain can be blocked.
    pub fn blocks(&self, sender: Option<u32>, cast: Cast) -> bool {
        let bit = if cast == Cast::Unicast {
            LOOP_UNICAST
        } else {
            LOOP_MULTICAST
        };
        sender == Some(self.transport_domain) && self.loops & bit == 0
    }

    pub fn may_echo(&self, sender: Option<u32>) -> bool {
        !self.blocks(sender, Cast::Unicast) || !self.blocks(sender, Cast::Multicast)
    }
}

impl TirTable {
    pub fn create(&mut self, call: &mut Call, caps: &Caps, registry: &mut Registry) -> Outcome {
        let context = &call.input[create_tir_in::ctx..];
        let dispatch = tirc::disp_type.get(context);
        ensure!(
            dispatch <= 1,
            BadParameter,
            "there is no dispatch type {dispatch}"
        );
        let tir = Tir {
            target: match dispatch {
                0 => (Kind::Rq, tirc::inline_rqn.get(context)),
                _ => (Kind::Rqt, tirc::indirect_table.get(context)),
            },
            hashing: Hashing::read(context)?,
            transport_domain: tirc::transport_domain.get(context),
            loops: tirc::self_lb_block.get(context),
        };
        let tirn = registry.create(
            call,
            Kind::Tir,
            &[tir.target, (Kind::Td, tir.transport_domain)],
            caps,
        )?;
        self.insert(tirn, tir);
        report_icm_address(call, Target::Tir(tirn), caps);
        Ok(())
    }

    pub fn modify(&mut self, call: &mut Call, caps: &Caps) -> Outcome {
        let tir = self.named(Kind::Tir, modify_tir_in::tirn.get(call.input))?;
        let context = &call.input[modify_tir_in::ctx..];
        // Linux asks whatever the capability says, and cannot open the port if that fails. It
        // only warns that loopback is not prevented, so such a card ignores the request.
        let loopback = modify_tir_in::self_lb_en.is_set(call.input)
            && caps.ethernet(ethernet::self_lb_en_modifiable) != 0;
        if modify_tir_in::hash.is_set(call.input) {
            tir.hashing = Hashing::read(context)?;
        }
        if loopback {
            tir.loops = tirc::self_lb_block.get(context);
        }
        Ok(())
    }
}
