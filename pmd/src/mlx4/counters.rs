//! Reading a port's counters.

use super::Card;
use super::layout::counters::*;
use super::layout::opcode::DUMP_ETH_STATS;
use crate::error::Result;
use crate::icm::Command;
use crate::layout::Value;
use crate::stats::{HwCounters, Stat};

pub(super) struct Counters {
    seen: Statistics,
    /// Those that the card keeps in 32 bits, in 64.
    widened: HwCounters,
}

impl Counters {
    pub fn new() -> Counters {
        Counters {
            seen: Statistics::ZERO,
            widened: HwCounters::default(),
        }
    }

    pub fn read(&mut self, card: &Card, port: u8) -> Result<HwCounters> {
        let dump = |flags: u32| Command::new(DUMP_ETH_STATS).modifier(flags | u32::from(port));
        let now = Statistics::summed(&card.hca.query_bytes(&dump(0), Statistics::SIZE)?);
        let seen = std::mem::replace(&mut self.seen, now);
        let narrow = |of: fn(&Statistics) -> u32| u64::from(of(&now).wrapping_sub(of(&seen)));
        let wide = |of: fn(&Statistics) -> u64| of(&now).saturating_sub(of(&seen));
        // As in Linux's sum of errors.
        let faults = [
            narrow(|it| it.bad_fcs),
            narrow(|it| it.jabbers),
            narrow(|it| it.runts),
            narrow(|it| it.short),
            wide(|it| it.wrong_length),
            wide(|it| it.impossible_length),
            wide(|it| it.bad_symbols),
        ];
        let damaged = faults.into_iter().fold(0, u64::saturating_add);
        // No source says whether one of each pair includes the other.
        let missed = narrow(|it| it.dropped).max(narrow(|it| it.overflow));
        let too_long = narrow(|it| it.too_long).max(wide(|it| it.giants));
        let mut rise = HwCounters::default();
        rise.extend([
            (Stat::Damaged, damaged),
            (Stat::OutOfBuffer, missed),
            (Stat::TooLong, too_long),
            (Stat::CrcErrors, narrow(|it| it.bad_fcs)),
            (Stat::TxPhyDiscards, narrow(|it| it.send_drops)),
        ]);
        self.widened.add(&rise);

        let mut hw_counters = self.widened;
        hw_counters.extend([
            (Stat::Arrived, now.received),
            (Stat::Departed, now.sent),
            (Stat::RxPhy, now.received),
            (Stat::TxPhy, now.sent),
            (Stat::RxPhyBytes, now.bytes_received),
            (Stat::TxPhyBytes, now.bytes_sent),
            (Stat::InRangeLengthErrors, now.wrong_length),
            (Stat::OutOfRangeLengthErrors, now.impossible_length),
            (Stat::SymbolErrors, now.bad_symbols),
            (Stat::TxPhyErrors, now.giants_sent),
        ]);
        if card.caps.pause_counters {
            let FlowControl { received, sent } = card.hca.query(&dump(FLOW_CONTROL))?;
            hw_counters.extend([(Stat::PausesReceived, received), (Stat::PausesSent, sent)]);
        }
        Ok(hw_counters)
    }
}
