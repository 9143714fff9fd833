//! The port's own RSS, which takes the frames that match no rule.
//!
//! The end of the main table has room for two classifiers. A change builds the new one in the free
//! place before it removes the old one, so that no frame is lost.

use std::sync::Arc;

use super::rx_resources::RxResources;
use super::table::FlowTable;
use super::ttc::Ttc;
use crate::error::Result;
use crate::ether::Rss;

pub(super) struct PortRss {
    settings: Rss,
    ttcs: [Ttc; 2],
    /// Which of `ttcs` has the present settings.
    active: usize,
    first_index: u32,
    table: FlowTable,
    rx: Arc<RxResources>,
}

impl PortRss {
    pub const MAX_FTES: u32 = 2 * Ttc::MAX_FTES;

    pub fn create(
        rx: &Arc<RxResources>,
        table: &FlowTable,
        first_index: u32,
        rss: &Rss,
    ) -> Result<PortRss> {
        let settings = rx.expand_rss(rss)?;
        let ttc = Ttc::create(rx, table, first_index, &settings)?;
        Ok(PortRss {
            settings,
            ttcs: [ttc, Ttc::default()],
            active: 0,
            first_index,
            table: table.clone(),
            rx: rx.clone(),
        })
    }

    pub fn settings(&self) -> &Rss {
        &self.settings
    }

    pub fn replace(&mut self, rss: &Rss) -> Result<()> {
        let settings = self.rx.expand_rss(rss)?;
        let (old, new) = (self.active, 1 - self.active);
        // The free place has FTEs only if firmware refused to delete them during the last change.
        self.ttcs[new].destroy()?;
        let first_index = self.first_index + new as u32 * Ttc::MAX_FTES;
        self.ttcs[new] = Ttc::create(&self.rx, &self.table, first_index, &settings)?;
        (self.settings, self.active) = (settings, new);
        self.ttcs[old].destroy()
    }
}
