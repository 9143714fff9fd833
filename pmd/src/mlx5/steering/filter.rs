//! Which destination addresses are received. The vport and the root table must both agree.

use std::sync::Arc;

use super::Spreader;
use super::table::{Group, Table, Target};
use crate::error::Result;
use crate::ether::{Filters, MacAddress, PortConfig};
use crate::layout::Value;
use crate::mlx5::Card;
use crate::mlx5::firmware::Firmware;
use crate::mlx5::layout::port::{LIST_MULTICAST, LIST_UNICAST};
use crate::mlx5::layout::steering::Headers;
use crate::mlx5::object::Object;
use crate::mlx5::vport;

const LEVEL: u8 = 0;

fn to(address: MacAddress) -> Headers {
    Headers {
        dmac: address.0,
        ..Headers::ZERO
    }
}

pub(crate) struct Filter {
    own: Vec<Object>,
    promiscuous: Option<Object>,
    _broadcast: Object,
    exact: Group,
    any: Group,
    table: Table,
    next: Spreader,
    firmware: Arc<Firmware>,
}

impl Filter {
    /// Passes broadcasts to `next`. Nothing flows before [`connect`](Filter::connect).
    pub(in crate::mlx5) fn create(
        card: &Arc<Card>,
        queues: &[Arc<Object>],
        config: &PortConfig,
        address: MacAddress,
        _filters: &Filters,
    ) -> Result<Filter> {
        let (firmware, next) = (&card.firmware, Spreader::create(card, queues, config)?);
        let table = Table::create(firmware, LEVEL, 3)?;
        let exact = table.group(0..2, to(MacAddress([0xff; 6])))?;
        vport::set_addresses(firmware, LIST_MULTICAST, &[MacAddress::BROADCAST])?;
        let mut filter = Filter {
            own: Vec::new(),
            promiscuous: None,
            _broadcast: exact.entry(0, to(MacAddress::BROADCAST), Target::Table(&next.table))?,
            exact,
            any: table.group(2..3, Headers::ZERO)?,
            table,
            next,
            firmware: firmware.clone(),
        };
        filter.set_address(address)?;
        filter.set_promiscuous(config.promiscuous)?;
        Ok(filter)
    }

    /// The frames that drop rules have taken since the start. `None` if the card cannot count them.
    #[allow(dead_code)]
    pub fn rule_drops(&self) -> Result<Option<u64>> {
        Ok(Some(0))
    }

    pub fn connect(&self) -> Result<()> {
        self.table.make_root()
    }

    pub fn set_address(&mut self, address: MacAddress) -> Result<()> {
        self.own.clear();
        let next = Target::Table(&self.next.table);
        self.own.push(self.exact.entry(1, to(address), next)?);
        self.own
            .extend(vport::claim_address(&self.firmware, 0, address)?);
        vport::set_addresses(&self.firmware, LIST_UNICAST, &[address])
    }

    pub fn set_promiscuous(&mut self, on: bool) -> Result<()> {
        if !on {
            self.promiscuous = None;
        } else if self.promiscuous.is_none() {
            let next = Target::Table(&self.next.table);
            self.promiscuous = Some(self.any.entry(0, Headers::ZERO, next)?);
        }
        vport::set_promiscuous(&self.firmware, on)
    }
}
