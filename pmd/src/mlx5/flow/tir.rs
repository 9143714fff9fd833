//! A transport interface receive (TIR), where steering ends. It hashes a frame and picks an RQ from
//! its RQT by that hash.

use std::sync::Arc;

use crate::error::Result;
use crate::mlx5::backend::{Backend, Command, Dependencies, Object};
use crate::mlx5::layout::opcode;
use crate::mlx5::layout::setup::Number;
use crate::mlx5::layout::steering::{CreateTirIn, CreateTirOut, DISPATCH_INDIRECT, TirContext};
use crate::mlx5::rqt::Rqt;
use crate::mlx5::transport_domain::TransportDomain;

pub(super) struct Tir {
    pub object: Arc<Object>,
    /// The ICM address by which an STE forwards to this TIR. Zero if firmware does not report it.
    pub icm_address: u64,
}

impl Tir {
    /// Creates a TIR with the hash and loopback settings of `context`, and fills in the rest.
    pub fn create(
        backend: &Arc<dyn Backend>,
        transport_domain: &TransportDomain,
        rqt: &Arc<Rqt>,
        context: TirContext,
    ) -> Result<Tir> {
        let ctx = TirContext {
            disp_type: DISPATCH_INDIRECT,
            indirect_table: rqt.object.number,
            transport_domain: transport_domain.object.number,
            ..context
        };
        let reply = backend.query(&Command::new(opcode::CREATE_TIR, &CreateTirIn { ctx }));
        let icm_address = reply.as_ref().map_or(0, CreateTirOut::icm_address);
        let created = reply.map(|CreateTirOut { tirn, .. }| {
            let destroy = Command::new(opcode::DESTROY_TIR, &Number { number: tirn });
            (tirn, destroy)
        });
        let dependencies =
            Dependencies::objects([rqt]).with_object(transport_domain.object.clone());
        let object = Arc::new(Object::new(backend, created, dependencies)?);
        transport_domain.add_tir(&object, ctx.self_lb_block);
        Ok(Tir {
            object,
            icm_address,
        })
    }
}
