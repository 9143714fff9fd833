//! The receive queues, as objects that an entry can forward to.

use std::sync::Arc;

use super::FlowLimits;
use crate::error::{Feature, Result};
use crate::ether::flow::Fate;
use crate::ether::{PortConfig, Rss};
use crate::layout::Value;
use crate::mlx5::backend::{Backend, Command};
use crate::mlx5::backend::{Dependencies, Object};
use crate::mlx5::hca::Hca;
use crate::mlx5::layout::opcode;
use crate::mlx5::layout::setup::Number;
use crate::mlx5::layout::steering::*;
use crate::mlx5::rqt::{RqSet, Rqt};

pub(super) struct Tir {
    pub object: Arc<Object>,
    /// The address by which the driver's own entries lead here.
    pub address: u64,
}

pub(super) struct Targets {
    /// How many receive queues the port was started with.
    pub queues: usize,
    rqs: Arc<RqSet>,
    pub limits: FlowLimits,
    /// What every TIR has.
    common: TirContext,
    transport_domain: Arc<Object>,
    pub backend: Arc<dyn Backend>,
}

impl Targets {
    pub fn new(hca: &Hca, rqs: &Arc<RqSet>, config: &PortConfig) -> Targets {
        Targets {
            queues: rqs.queues(),
            rqs: rqs.clone(),
            limits: FlowLimits::of(&hca.backend.caps()),
            common: TirContext {
                disp_type: DISPATCH_INDIRECT,
                transport_domain: hca.transport_domain.number,
                self_lb_block: match config.loopback {
                    true => TirContext::ADMIT_OWN_UNICAST,
                    false => 0,
                },
                ..TirContext::ZERO
            },
            transport_domain: hca.transport_domain.clone(),
            backend: hca.backend.clone(),
        }
    }

    /// Checks `rss` against the port and the card, and writes its table out.
    pub fn fill(&self, rss: &Rss) -> Result<Rss> {
        let (queues, limit) = (self.queues, self.limits.rss_table);
        rss.validate(queues)?;
        let len = match rss.table.len() {
            0 => queues,
            given => given,
        };
        if len > limit {
            return Err(self.backend.unsupported(
                Feature::RssTableLen { max: limit },
                format!("the card's RSS table names at most {limit} receive queues, not {len}"),
            ));
        }
        Ok(rss.filled(queues, limit))
    }

    pub fn fill_fate(&self, fate: Fate) -> Result<Fate> {
        match fate {
            Fate::Spread(rss) => self.fill(&rss).map(Fate::Spread),
            other => Ok(other),
        }
    }

    /// A TIR for the first queue of `table`.
    pub fn direct(&self, table: &[usize]) -> Result<Tir> {
        let rqt = Rqt::create(&self.backend, &self.rqs, table, 1)?;
        let context = TirContext {
            indirect_table: rqt.object.number,
            // Of no field, as in Linux.
            rx_hash_fn: HASH_XOR,
            ..self.common
        };
        self.tir(context, &rqt)
    }

    /// An RQT for a table whose length is a power of two.
    pub fn indirection(&self, table: &[usize]) -> Result<Arc<Rqt>> {
        Rqt::create(&self.backend, &self.rqs, table, table.len())
    }

    /// A TIR that picks from `rqt` by the hash of one kind of packet.
    pub fn hashing(&self, rqt: &Arc<Rqt>, rss: &Rss, hashed: HashFields) -> Result<Tir> {
        let context = TirContext {
            indirect_table: rqt.object.number,
            rx_hash_fn: HASH_TOEPLITZ,
            rx_hash_toeplitz_key: rss.key,
            rx_hash_symmetric: rss.symmetric,
            hashed,
            ..self.common
        };
        self.tir(context, rqt)
    }

    fn tir(&self, ctx: TirContext, rqt: &Arc<Rqt>) -> Result<Tir> {
        let create = Command::new(opcode::CREATE_TIR, &CreateTirIn { ctx });
        let dependencies = Dependencies::objects([rqt]).with_object(self.transport_domain.clone());
        let reply = self.backend.query::<CreateTirOut>(&create);
        let address = reply.as_ref().map_or(0, CreateTirOut::icm_address);
        let created = reply.map(|CreateTirOut { tirn: number, .. }| {
            (
                number,
                Command::new(opcode::DESTROY_TIR, &Number { number }),
            )
        });
        let object = Arc::new(Object::new(&self.backend, created, dependencies)?);
        Ok(Tir { object, address })
    }
}
