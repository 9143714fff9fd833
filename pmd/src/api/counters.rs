//! A port's counters and its account.

use std::sync::MutexGuard;

use super::Port;
use super::port::PortState;
use crate::error::Result;
use crate::stats::{Account, PauseFrames, PortStats};
use crate::sync::lock;

/// Counters run from when the port was taken or they were reset, through stops and starts. Each of
/// these calls asks the firmware, so keep them off the packet path.
///
/// Cards count some drops in 32 bits, which are right if one of these calls is made at least once
/// per four billion of them.
impl Port {
    fn counted(&self) -> Result<MutexGuard<'_, PortState>> {
        let mut state = lock(&self.state);
        state.update_statistics()?;
        Ok(state)
    }

    /// The basic counters.
    pub fn stats(&self) -> Result<PortStats> {
        Ok(self.counted()?.statistics.stats())
    }

    /// Every counter that this port has, under DPDK's names: the basic ones, each queue's, and the
    /// card's.
    pub fn xstats(&self) -> Result<Vec<(String, u64)>> {
        Ok(self.counted()?.statistics.xstats())
    }

    /// The pause frames in each direction. `None` without
    /// [`pause_counters`](crate::Capabilities::pause_counters).
    pub fn pause_frames(&self) -> Result<Option<PauseFrames>> {
        Ok(self.counted()?.statistics.pause_frames())
    }

    /// Where every frame went. Its remainders are exact while no frame is on the move.
    pub fn account(&self) -> Result<Account> {
        Ok(self.counted()?.statistics.account())
    }

    /// Counts from zero in [`stats`](Port::stats), and in the basic and per-queue counters of
    /// [`xstats`](Port::xstats).
    pub fn reset_stats(&self) -> Result<()> {
        self.counted()
            .map(|mut state| state.statistics.reset_stats())
    }

    /// Counts from zero in all of the port's counters and in its account. A queue's own `stats` go on.
    pub fn reset_xstats(&self) -> Result<()> {
        self.counted()
            .map(|mut state| state.statistics.reset_xstats())
    }
}
