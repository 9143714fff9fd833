//! TODO

use super::caps::Caps;
use super::command::{Call, Outcome, ensure};
use super::layout::{create_rqt_in, general, modify_rqt_in, rqtc};
use super::registry::{Kind, Object, Registry};
use super::table::ObjectTable;
use crate::layout::be32;

pub struct Rqt {
    max_size: u32,
    queues: Vec<u32>,
}

/// The RQTs of a function, by RQTN.
pub type RqtTable = ObjectTable<Rqt>;

/// Reads the queue list of CREATE_RQT or MODIFY_RQT.
fn read_queues(call: &Call, max_size: u32) -> Outcome<(Vec<u32>, Vec<Object>)> {
    let size = rqtc::rqt_actual_size.at(create_rqt_in::ctx).get(call.input);
    ensure!(
        size.is_power_of_two() && size <= max_size,
        BadParameter,
        "the size is {size}, not a power of two up to {max_size}"
    );
    let queues: Vec<u32> = call
        .list(create_rqt_in::SIZE, size as usize, 4)?
        .map(|entry| be32(entry, 0))
        .collect();
    let uses = queues.iter().map(|&rqn| (Kind::Rq, rqn)).collect();
    Ok((queues, uses))
}

impl RqtTable {
    pub fn create(&mut self, call: &mut Call, caps: &Caps, registry: &mut Registry) -> Outcome {
        let max_size = rqtc::rqt_max_size.at(create_rqt_in::ctx).get(call.input);
        let limit = 1u32 << caps.general(general::log_max_rqt_size);
        ensure!(
            max_size <= limit,
            BadParameter,
            "the table has room for {max_size} queues, and this card for {limit}"
        );
        let (queues, uses) = read_queues(call, max_size)?;
        let rqtn = registry.create(call, Kind::Rqt, &uses, caps)?;
        self.insert(rqtn, Rqt { max_size, queues });
        Ok(())
    }

    pub fn modify(&mut self, call: &mut Call, registry: &mut Registry) -> Outcome {
        let rqtn = modify_rqt_in::rqtn.get(call.input);
        let rqt = self.named(Kind::Rqt, rqtn)?;
        if modify_rqt_in::rqn_list.is_set(call.input) {
            let (queues, uses) = read_queues(call, rqt.max_size)?;
            registry.relink((Kind::Rqt, rqtn), &uses)?;
            rqt.queues = queues;
        }
        Ok(())
    }
}

impl Rqt {
    /// Returns the RQN that the low bits of an RSS hash select.
    #[inline]
    pub fn rqn_for(&self, hash: u32) -> u32 {
        self.queues[hash as usize & (self.queues.len() - 1)]
    }
}
