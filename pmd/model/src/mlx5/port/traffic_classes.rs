//! The port's traffic classes and shared buffer, which Linux sets up on a card with the capability
//! `qos`. The settings are checked and stored, and slow no frame.

use crate::mlx5::command::{CommandResult, ensure};
use crate::mlx5::layout::{ets_tcn_config, qetcr, qtct, sbcam};

const PRIORITIES: usize = 8;
/// The unit of buffer sizes, in bytes. Linux assumes this one on a card that does not say.
const CELL_SIZE: u32 = 128;

#[derive(Default)]
pub struct TrafficClasses {
    class_of_priority: [u32; PRIORITIES],
    /// For each class, its group and its share of that group's bandwidth in percent.
    scheduling: [(u32, u32); PRIORITIES],
}

impl TrafficClasses {
    pub fn access_qtct(&mut self, written: Option<&[u8]>, reply: &mut [u8]) -> CommandResult {
        let class = &mut self.class_of_priority[qtct::prio.get(reply) as usize];
        if let Some(register) = written {
            *class = qtct::tclass.get(register);
        }
        qtct::tclass.set(reply, *class);
        Ok(())
    }

    pub fn access_qetcr(&mut self, written: Option<&[u8]>, reply: &mut [u8]) -> CommandResult {
        let classes = qetcr::tc_configuration.bytes_mut(reply);
        let classes = classes.chunks_exact_mut(ets_tcn_config::SIZE);
        for (config, (group, share)) in classes.zip(&mut self.scheduling) {
            // The reply starts as a copy of the request.
            if written.is_some() && ets_tcn_config::g.is_set(config) {
                *group = ets_tcn_config::group.get(config);
            }
            if written.is_some() && ets_tcn_config::b.is_set(config) {
                let percent = ets_tcn_config::bw_allocation.get(config);
                ensure!(
                    percent <= 100,
                    BadParameter,
                    "a traffic class gets {percent}% of the bandwidth"
                );
                *share = percent;
            }
            ets_tcn_config::group.set(config, *group);
            ets_tcn_config::bw_allocation.set(config, *share);
        }
        Ok(())
    }
}

pub fn read_sbcam(reply: &mut [u8]) -> CommandResult {
    sbcam::cap_cell_size.set(reply, CELL_SIZE);
    Ok(())
}
