//! A transport domain: the TISes and TIRs that the card treats as one interface when it decides
//! whether a sent frame comes back.

use std::sync::{Arc, Mutex, Weak};

use super::backend::{Backend, Command, Object, allocate};
use super::layout::opcode;
use super::layout::steering::ModifyTirIn;
use super::refusal::tolerate;
use crate::error::Result;
use crate::sync::lock;

pub(super) struct TransportDomain {
    pub object: Arc<Object>,
    /// Its TIRs, each with its `self_lb_block`.
    tirs: Mutex<Vec<(Weak<Object>, u8)>>,
}

impl TransportDomain {
    pub fn allocate(backend: &Arc<dyn Backend>) -> Result<Arc<TransportDomain>> {
        let object = allocate(
            backend,
            opcode::ALLOC_TRANSPORT_DOMAIN,
            opcode::DEALLOC_TRANSPORT_DOMAIN,
        )?;
        let tirs = Mutex::default();
        Ok(Arc::new(TransportDomain { object, tirs }))
    }

    pub fn add_tir(&self, tir: &Arc<Object>, self_lb_block: u8) {
        let mut tirs = lock(&self.tirs);
        tirs.retain(|(tir, _)| tir.strong_count() > 0);
        tirs.push((Arc::downgrade(tir), self_lb_block));
    }

    /// Has to follow the creation of an SQ. Without the capability `tis_tir_td_order`, a TIR's
    /// loopback filter knows only the SQs that existed when it was last set. Linux does this in
    /// `mlx5e_refresh_tirs`, and keeps its new queues if firmware refuses.
    pub fn refresh_tirs(&self, backend: &Arc<dyn Backend>) -> Result<()> {
        let caps = backend.caps();
        if caps.general.tis_tir_td_order || !caps.ethernet.self_lb_en_modifiable {
            return Ok(());
        }
        let tirs = lock(&self.tirs).clone();
        let refreshed = tirs.into_iter().try_for_each(|(tir, self_lb_block)| {
            let Some(tir) = tir.upgrade() else {
                return Ok(());
            };
            let input = ModifyTirIn {
                tirn: tir.number,
                self_lb_en: true,
                self_lb_block,
            };
            backend.run(&Command::new(opcode::MODIFY_TIR, &input))
        });
        tolerate(
            refreshed,
            "the port may receive the new send queue's frames",
        )
        .map(drop)
    }
}
