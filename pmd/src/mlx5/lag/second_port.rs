//! Lets the frames for the bond's addresses in through the second port.
//!
//! A frame has to pass the L2 table and the vport of the port on which it arrives. Linux's bonding
//! driver gives every member the bond's addresses for the same reason.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::Result;
use crate::ether::{MacAddress, RxMode};
use crate::mlx5::backend::{Backend, Object};
use crate::mlx5::l2_table;
use crate::mlx5::refusal::OnRefusal;
use crate::mlx5::vport::VportFilter;

pub(in crate::mlx5) struct SecondPortFilter {
    rx_mode: RxMode,
    /// The L2 table entries, by their index in the table.
    l2_entries: BTreeMap<u32, (MacAddress, Option<Object>)>,
    pub vport: VportFilter,
    backend: Arc<dyn Backend>,
}

impl SecondPortFilter {
    pub fn create(backend: &Arc<dyn Backend>, rx_mode: RxMode) -> Result<SecondPortFilter> {
        let mut filter = SecondPortFilter {
            rx_mode: rx_mode.clone(),
            l2_entries: BTreeMap::new(),
            vport: VportFilter::default(),
            backend: backend.clone(),
        };
        filter.apply(&rx_mode, OnRefusal::Tolerate).map(|()| filter)
    }

    /// Applies `edit` to this port, and then calls `change_first_port`. If either fails, this port
    /// goes back to its previous receive mode.
    pub fn change(
        &mut self,
        edit: impl FnOnce(&mut RxMode),
        change_first_port: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut wanted = self.rx_mode.clone();
        edit(&mut wanted);
        let outcome = self
            .apply(&wanted, OnRefusal::Fail)
            .and_then(|()| change_first_port());
        if outcome.is_ok() {
            self.rx_mode = wanted;
        } else if let Err(error) = self.apply(&self.rx_mode.clone(), OnRefusal::Fail) {
            log_warn!("cannot restore the filters of the bond's second port: {error}");
        }
        outcome
    }

    /// Adds new addresses before it removes old ones, so that no frame for a remaining address is
    /// lost.
    fn apply(&mut self, rx_mode: &RxMode, on_refusal: OnRefusal) -> Result<()> {
        let (backend, unicast) = (&self.backend, rx_mode.unicast());
        for &address in &unicast {
            if !self.l2_entries.values().any(|entry| entry.0 == address) {
                let taken = self.l2_entries.keys().zip(0..);
                let index = taken.take_while(|&(&index, nth)| index == nth).count() as u32;
                let entry = l2_table::add_entry(backend, index, address, on_refusal)?;
                self.l2_entries.insert(index, (address, entry));
            }
        }
        self.vport.update(backend, rx_mode, on_refusal)?;
        let unwanted =
            (self.l2_entries).extract_if(.., |_, (address, _)| !unicast.contains(address));
        let mut l2_entries = unwanted.filter_map(|(_, (_, entry))| entry);
        l2_entries.try_for_each(|mut entry| entry.destroy())
    }
}
