//! The two firmware objects that make a bond: the LAG for sending, and the vport LAG for receiving.

use std::sync::Arc;

use crate::error::Result;
use crate::mlx5::backend::{Backend, Command, Dependencies, Object};
use crate::mlx5::layout::lag::{CreateLagIn, LagContext};
use crate::mlx5::layout::opcode;

/// Dropping it ends the bond.
pub(in crate::mlx5) struct Lag {
    /// It has the LAG itself as a dependency, so that is destroyed second.
    _vport_lag: Object,
}

impl Lag {
    /// `backend` is the card's first function.
    pub fn create(backend: &Arc<dyn Backend>, ctx: LagContext) -> Result<Lag> {
        let create = |command: Command, destroy, dependencies| {
            Object::create_with(backend, &command, dependencies, |_| Command::bare(destroy))
        };
        let command = Command::new(opcode::CREATE_LAG, &CreateLagIn { ctx });
        let lag = create(command, opcode::DESTROY_LAG, Dependencies::default())?;
        // The vport LAG sends both ports' frames to the first function. Linux adds a demux table that
        // hands the second port's frames back. Without one they stay with the first function.
        let command = Command::bare(opcode::CREATE_VPORT_LAG);
        let dependencies = Dependencies::default().with_object(lag);
        let _vport_lag = create(command, opcode::DESTROY_VPORT_LAG, dependencies)?;
        Ok(Lag { _vport_lag })
    }
}
